#pragma once

// When drover's kernel runs, and when LibTorch's code does.

#include <cstdint>

#include <drover/kernels/forms.hpp>
#include <drover/kernels/recurrent_job.hpp>

namespace drover::detail::recurrent {

/// Tests and benchmarks change it, to try each form on any shape.
struct kernel_choice {
  const kernels::recurrent_form* form = nullptr;  ///< null if there is none worth running
  bool even_if_slower = false;
};

inline kernel_choice& chosen_kernel() {
  static kernel_choice choice{.form = kernels::fastest_form()};
  return choice;
}

/// While a step is being recorded on this thread, the layers call ATen's operators, which it sees.
struct deferral {
  bool is_on = false;
  /// Whether the next such call would have gone to the kernel, as it must if it runs after all.
  bool owes_kernel = false;
};

DROVER_VISIBLE inline deferral& deferred_calls() noexcept {
  thread_local deferral state;
  return state;
}

/// A wider block is faster, but leaves fewer to share among threads, runs for as long as its
/// longest sample, and pays for more empty lanes.
inline const kernels::recurrent_form* form_for(const kernels::recurrent_form* chosen,
                                               std::int64_t batch, bool ragged) noexcept {
  const kernels::recurrent_form* const wide = kernels::widened(chosen);
  const std::int64_t paid_for = kernels::work_plan::divide_up(batch, wide->lanes) * wide->lanes;
  return batch >= 128 && !ragged && 10 * paid_for <= 11 * batch ? wide : chosen;
}

/// Whether the kernel is the faster on a layer. The bounds come from timing both on an AVX2 core,
/// with 1 to 64 steps, batches of 1 to 1,024, 4 to 512 inputs and 4 to 256 units. The two round
/// differently, so the answer depends on nothing but the shape and the instruction set: no clock,
/// and no count of threads.
inline bool kernel_pays(const kernels::recurrent_shape& shape, std::int64_t lanes) noexcept {
  // The weights of one gate. The portable form is slower by about this factor.
  const std::int64_t size = shape.hidden * (shape.hidden + shape.inputs) * (lanes < 8 ? 4 : 1);
  // The kernel's copy of the weights is made anew for each call.
  if (shape.steps < 4 && size > 1200) return false;
  // LibTorch multiplies the inputs of all steps at once.
  if (shape.inputs > 128 && size > 2304) return false;
  // Its GRU spends most of a small batch's time between operators.
  if (shape.kind == kernels::cell::gru) {
    return size <= 4608 || (size <= 20'000 && size * shape.batch <= 2'100'000);
  }
  // An empty lane costs as much as a full one.
  const std::int64_t paid_for = kernels::work_plan::divide_up(shape.batch, lanes) * lanes;
  return size * paid_for <= 9216 * shape.batch;
}

/// Whether a layer on a CPU goes to the chosen kernel, of which there must be one.
inline bool runs_on_cpu_kernel(const kernels::recurrent_shape& shape) {
  return chosen_kernel().even_if_slower || kernel_pays(shape, chosen_kernel().form->lanes);
}

}  // namespace drover::detail::recurrent
