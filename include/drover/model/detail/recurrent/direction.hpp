#pragma once

// One direction of one recurrent layer, as tensors for the kernel on the CPU.

#include <cstdint>

#include <torch/types.h>

#include <drover/kernels/float_mode.hpp>
#include <drover/kernels/recurrent_job.hpp>
#include <drover/model/detail/recurrent/kernel_choice.hpp>
#include <drover/model/detail/recurrent/kernel_operands.hpp>
#include <drover/model/detail/recurrent/operands.hpp>
#include <drover/model/detail/recurrent/tape_memory.hpp>
#include <drover/os/this_process.hpp>

namespace drover::detail::recurrent {

using namespace kernel_operands;

template <class Float>
kernels::sequences<Float> sequences_of(const Tensor& rows) {
  if (!rows.defined()) return {};
  return {address<Float>(rows), rows.stride(0), rows.stride(-2)};
}

template <class Float>
kernels::states<Float> states_of(const auto& all) {
  return {address<Float>(all.h), address<Float>(all.c)};
}

template <class Float>
kernels::layer_weights<Float> weights_of(const operands& all) {
  return {address<Float>(all.input_weights), address<Float>(all.hidden_weights),
          address<Float>(all.input_bias), address<Float>(all.hidden_bias)};
}

/// Runs a direction on the kernel, with no regard to autograd.
class kernel_call {
 public:
  kernel_call(const direction& how, const operands& given)
      : how_(how),
        form_(form_for(how.form, how.layout.batch(given.input), how.layout.lengths.defined())),
        in_{dense_rows(given.input),
            dense(given.h),
            dense(given.c),
            dense(given.input_weights),
            dense(given.hidden_weights),
            dense(given.input_bias),
            dense(given.hidden_bias)},
        shape_{.kind = how.kind,
               .steps = how.layout.steps(in_.input),
               .batch = how.layout.batch(in_.input),
               .inputs = in_.input_weights.size(-1),
               .hidden = in_.hidden_weights.size(-1)},
        plan_(shape_, form_->lanes) {}

  /// With `kept`, it adds there what the backward pass needs.
  [[nodiscard]] results forward(variable_list* kept) const {
    results out{
        .output = how_.every_step ? new_rows(shape_.hidden) : Tensor(),
        .h = new_floats({shape_.batch, shape_.hidden}),
        .c = how_.kind == cell::lstm ? new_floats({shape_.batch, shape_.hidden}) : Tensor()};
    const kernels::forward_job job{
        .layer = layer(),
        .initial = states_of<const float>(in_),
        .output = sequences_of<float>(out.output),
        .final = states_of<float>(out),
        .tape = kept != nullptr ? address<float>(kept->emplace_back(new_tape())) : nullptr};
    share_out(plan_.groups,
              [&](std::int64_t first, std::int64_t last) { form_->forward(job, first, last); });
    return out;
  }

  /// The gradients of the operands. That of the input, or those of the weights, may be left out.
  [[nodiscard]] operands backward(at::TensorList kept, const results& gradients, bool of_input,
                                  bool of_weights) const {
    const results from{dense_rows(gradients.output), dense(gradients.h), dense(gradients.c)};
    const auto like = [](const Tensor& operand, bool wanted) {
      return wanted && operand.defined() ? new_floats(operand.sizes()) : Tensor();
    };
    operands to{of_input ? new_rows(shape_.inputs) : Tensor(),
                like(in_.h, true),
                like(in_.c, true),
                like(in_.input_weights, of_weights),
                like(in_.hidden_weights, of_weights),
                like(in_.input_bias, of_weights),
                like(in_.hidden_bias, of_weights)};
    const Tensor sums = of_weights ? new_floats({plan_.groups, plan_.partial_floats}) : Tensor();
    const kernels::backward_job job{.layer = layer(),
                                    .tape = address<const float>(kept.front()),
                                    .output = sequences_of<const float>(from.output),
                                    .final = states_of<const float>(from),
                                    .input = sequences_of<float>(to.input),
                                    .initial = states_of<float>(to),
                                    .weights = weights_of<float>(to)};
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
  [[nodiscard]] kernels::recurrent_layer layer() const {
    return {.shape = shape_,
            .weights = weights_of<const float>(in_),
            .input = sequences_of<const float>(in_.input),
            .reverse = how_.reverse,
            .lengths = address<const std::int64_t>(how_.layout.lengths),
            .step_starts = address<const std::int64_t>(how_.layout.step_starts)};
  }

  [[nodiscard]] static Tensor new_floats(at::IntArrayRef sizes) {
    return at::empty(sizes, at::kFloat);
  }

  /// A tape of states alone is small beside the work, and would only pin the heap.
  [[nodiscard]] Tensor new_tape() const {
    return plan_.keeps_records ? process_wide<tape_memory>().new_tape(plan_.tape_floats)
                               : new_floats({plan_.tape_floats});
  }

  /// Laid out like the input's steps, with zeros for padding.
  [[nodiscard]] Tensor new_rows(std::int64_t features) const {
    if (how_.layout.packed()) return new_floats({in_.input.size(0), features});
    const Tensor rows = new_floats({shape_.steps, shape_.batch, features});
    return how_.layout.lengths.defined() ? rows.zero_() : rows;
  }

  direction how_;
  const kernels::recurrent_form* form_;
  operands in_;
  kernels::recurrent_shape shape_;
  kernels::work_plan plan_;
};

}  // namespace drover::detail::recurrent
