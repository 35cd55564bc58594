#pragma once

// One direction of one recurrent layer, as tensors for the kernel.

#include <cstdint>

#include <torch/types.h>

#include <drover/kernels/float_mode.hpp>
#include <drover/kernels/recurrent_job.hpp>
#include <drover/os/this_process.hpp>
#include <drover/torch/nn/detail/kernel_choice.hpp>
#include <drover/torch/nn/detail/kernel_operands.hpp>
#include <drover/torch/nn/detail/tape_memory.hpp>

namespace drover::detail::recurrent {

using kernels::cell;
using namespace kernel_operands;

/// Which rows of a tensor are which steps of which samples. All three are int64, on the CPU.
struct step_layout {
  Tensor lengths{};      ///< undefined if every sample has every step
  Tensor batch_sizes{};  ///< of packed sequences, [rows, features]; else [steps, batch, features]
  Tensor step_starts{};  ///< likewise: each step's first row

  [[nodiscard]] bool packed() const { return batch_sizes.defined(); }
  [[nodiscard]] std::int64_t steps(const Tensor& rows) const {
    return (packed() ? batch_sizes : rows).size(0);
  }
  [[nodiscard]] std::int64_t batch(const Tensor& rows) const {
    return packed() ? lengths.size(0) : rows.size(1);
  }
};

/// A layer's arguments, or their gradients. States are [batch, hidden]. Those and the biases may be
/// undefined.
struct operands {
  Tensor input{};
  Tensor h{};
  Tensor c{};
  Tensor input_weights{};
  Tensor hidden_weights{};
  Tensor input_bias{};
  Tensor hidden_bias{};
};

/// Its results, or their gradients.
struct results {
  Tensor output{};
  Tensor h{};
  Tensor c{};
};

struct direction {
  const kernels::recurrent_form* form = nullptr;
  cell kind = cell::lstm;
  bool reverse = false;
  bool every_step = true;  ///< or else it gives no output, only the final state
  step_layout layout{};
  std::int64_t tapes = 1;  ///< as in `recurrent_shape`
};

template <class Float>
kernels::sequences<Float> sequences_of(const Tensor& rows) {
  if (!rows.defined()) return {};
  return {address<Float>(rows), rows.stride(0), rows.stride(-2)};
}

template <class Float>
kernels::layer_weights<Float> weights_of(const operands& all) {
  return {address<Float>(all.input_weights), address<Float>(all.hidden_weights),
          address<Float>(all.input_bias), address<Float>(all.hidden_bias)};
}

inline Tensor dense_rows(const Tensor& rows) {
  return rows.defined() && rows.stride(-1) == 1 ? resolved(rows) : dense(rows);
}

/// Runs a direction on the kernel, with no regard to autograd.
class kernel_call {
 public:
  kernel_call(const direction& how, const operands& given)
      : how_(how),
        form_(&form_for(*how.form, how.layout.batch(given.input), how.layout.lengths.defined())),
        in_{dense_rows(given.input),
            dense(given.h),
            dense(given.c),
            dense(given.input_weights),
            dense(given.hidden_weights),
            dense(given.input_bias),
            dense(given.hidden_bias)},
        layer_{.shape = {.kind = how.kind,
                         .steps = how.layout.steps(in_.input),
                         .batch = how.layout.batch(in_.input),
                         .inputs = in_.input_weights.size(1),
                         .hidden = in_.hidden_weights.size(1),
                         .tapes = how.tapes},
               .weights = weights_of<const float>(in_),
               .input = sequences_of<const float>(in_.input),
               .reverse = how.reverse,
               .lengths = address<const std::int64_t>(how.layout.lengths),
               .step_starts = address<const std::int64_t>(how.layout.step_starts)},
        plan_(layer_.shape, form_->lanes) {}

  [[nodiscard]] Tensor new_tape() const {
    return process_wide<tape_memory>().new_tape(plan_.tape_floats);
  }

  /// `tape` is undefined if no backward pass will follow.
  [[nodiscard]] results forward(const Tensor& tape = {}) const {
    results out{.output = how_.every_step ? new_rows(layer_.shape.hidden) : Tensor(),
                .h = new_state(),
                .c = how_.kind == cell::lstm ? new_state() : Tensor()};
    const kernels::forward_job job{
        .layer = layer_,
        .initial = {address<const float>(in_.h), address<const float>(in_.c)},
        .output = sequences_of<float>(out.output),
        .final = {address<float>(out.h), address<float>(out.c)},
        .tape = address<float>(tape)};
    share_out(plan_.groups,
              [&](std::int64_t first, std::int64_t last) { form_->forward(job, first, last); });
    return out;
  }

  /// The gradients of the operands. That of the input, or those of the weights, may be left out.
  [[nodiscard]] operands backward(const Tensor& tape, const results& gradients, bool of_input,
                                  bool of_weights) const {
    const results from{dense_rows(gradients.output), dense(gradients.h), dense(gradients.c)};
    const auto like = [](const Tensor& operand, bool wanted) {
      return wanted && operand.defined() ? new_floats(operand.sizes()) : Tensor();
    };
    operands to{of_input ? new_rows(layer_.shape.inputs) : Tensor(),
                like(in_.h, true),
                like(in_.c, true),
                like(in_.input_weights, of_weights),
                like(in_.hidden_weights, of_weights),
                like(in_.input_bias, of_weights),
                like(in_.hidden_bias, of_weights)};
    const kernels::backward_job job{
        .layer = layer_,
        .tape = address<const float>(tape),
        .output = sequences_of<const float>(from.output),
        .final = {address<const float>(from.h), address<const float>(from.c)},
        .input = sequences_of<float>(to.input),
        .initial = {address<float>(to.h), address<float>(to.c)},
        .weights = weights_of<float>(to)};
    const Tensor sums = of_weights ? new_floats({plan_.groups, plan_.partial_floats}) : Tensor();
    auto* const partials = address<float>(sums);
    share_out(plan_.groups, [&](std::int64_t first, std::int64_t last) {
      form_->backward(job, first, last, partials);
    });
    if (of_weights) {
      const kernels::float_mode mode;
      form_->total(job, partials);
    }
    return to;
  }

 private:
  static Tensor new_floats(c10::IntArrayRef sizes) { return at::empty(sizes, at::kFloat); }

  [[nodiscard]] Tensor new_state() const {
    return new_floats({layer_.shape.batch, layer_.shape.hidden});
  }

  /// Laid out like the input's steps, with zeros for padding.
  [[nodiscard]] Tensor new_rows(std::int64_t features) const {
    if (how_.layout.packed()) return new_floats({in_.input.size(0), features});
    const Tensor rows = new_floats({layer_.shape.steps, layer_.shape.batch, features});
    return layer_.lengths != nullptr ? rows.zero_() : rows;
  }

  direction how_;
  const kernels::recurrent_form* form_;
  operands in_;
  kernels::recurrent_layer layer_;
  kernels::work_plan plan_;
};

}  // namespace drover::detail::recurrent
