#pragma once

// One direction of one recurrent layer, as tensors for the kernel. In a stack, every operand and
// result has a further first dimension, which counts the members.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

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

/// Where a member's part of a tensor starts. A layer that is not stacked is member 0.
template <class Float>
Float* share_of(const Tensor& tensor, std::int64_t member) {
  return tensor.defined() ? address<Float>(tensor) + (member * tensor.stride(0)) : nullptr;
}

template <class Float>
kernels::sequences<Float> sequences_of(const Tensor& rows, std::int64_t member) {
  if (!rows.defined()) return {};
  return {share_of<Float>(rows, member), rows.stride(rows.dim() == 4 ? 1 : 0), rows.stride(-2)};
}

template <class Float>
kernels::states<Float> states_of(const auto& all, std::int64_t member) {
  return {share_of<Float>(all.h, member), share_of<Float>(all.c, member)};
}

template <class Float>
kernels::layer_weights<Float> weights_of(const operands& all, std::int64_t member) {
  return {share_of<Float>(all.input_weights, member), share_of<Float>(all.hidden_weights, member),
          share_of<Float>(all.input_bias, member), share_of<Float>(all.hidden_bias, member)};
}

inline Tensor dense_rows(const Tensor& rows) {
  return rows.defined() && rows.stride(-1) == 1 ? resolved(rows) : dense(rows);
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
               .hidden = in_.hidden_weights.size(-1),
               .members = stacked() ? in_.input_weights.size(0) : 1},
        plan_(shape_, form_->lanes) {}

  [[nodiscard]] Tensor new_tape() const {
    const std::int64_t floats = shape_.members * plan_.tape_floats;
    // A tape of states alone is small beside the work, and would only pin the heap.
    return plan_.keeps_records ? process_wide<tape_memory>().new_tape(floats)
                               : at::empty({floats}, at::kFloat);
  }

  /// `tape` is undefined if no backward pass will follow.
  [[nodiscard]] results forward(const Tensor& tape = {}) const {
    results out{
        .output = how_.every_step ? new_rows(shape_.hidden) : Tensor(),
        .h = new_floats({shape_.batch, shape_.hidden}),
        .c = how_.kind == cell::lstm ? new_floats({shape_.batch, shape_.hidden}) : Tensor()};
    std::vector<kernels::forward_job> jobs;
    for (std::int64_t m = 0; m != shape_.members; ++m) {
      jobs.push_back(
          {.layer = layer_of(m),
           .initial = states_of<const float>(in_, m),
           .output = sequences_of<float>(out.output, m),
           .final = states_of<float>(out, m),
           .tape = tape.defined() ? address<float>(tape) + (m * plan_.tape_floats) : nullptr});
    }
    share_groups([&](std::size_t member, std::int64_t first, std::int64_t last) {
      form_->forward(jobs[member], first, last);
    });
    return out;
  }

  /// The gradients of the operands. That of the input, or those of the weights, may be left out.
  [[nodiscard]] operands backward(const Tensor& tape, const results& gradients, bool of_input,
                                  bool of_weights) const {
    const results from{dense_rows(gradients.output), dense(gradients.h), dense(gradients.c)};
    const auto like = [](const Tensor& operand, bool wanted) {
      return wanted && operand.defined() ? at::empty(operand.sizes(), at::kFloat) : Tensor();
    };
    operands to{of_input ? new_rows(shape_.inputs) : Tensor(),
                like(in_.h, true),
                like(in_.c, true),
                like(in_.input_weights, of_weights),
                like(in_.hidden_weights, of_weights),
                like(in_.input_bias, of_weights),
                like(in_.hidden_bias, of_weights)};
    const Tensor sums = of_weights ? new_floats({plan_.groups, plan_.partial_floats}) : Tensor();
    // From the last member, whose tape is the likeliest to be in the cache.
    std::vector<std::pair<kernels::backward_job, float*>> jobs;
    for (std::int64_t m = shape_.members - 1; m >= 0; --m) {
      jobs.emplace_back(
          kernels::backward_job{.layer = layer_of(m),
                                .tape = address<const float>(tape) + (m * plan_.tape_floats),
                                .output = sequences_of<const float>(from.output, m),
                                .final = states_of<const float>(from, m),
                                .input = sequences_of<float>(to.input, m),
                                .initial = states_of<float>(to, m),
                                .weights = weights_of<float>(to, m)},
          share_of<float>(sums, m));
    }
    share_groups([&](std::size_t job, std::int64_t first, std::int64_t last) {
      form_->backward(jobs[job].first, first, last, jobs[job].second);
    });
    if (of_weights) {
      const kernels::float_mode mode;
      for (const auto& [job, partials] : jobs) form_->total(job, partials);
    }
    return to;
  }

 private:
  [[nodiscard]] bool stacked() const { return in_.input_weights.dim() == 3; }

  [[nodiscard]] kernels::recurrent_layer layer_of(std::int64_t member) const {
    return {.shape = shape_,
            .weights = weights_of<const float>(in_, member),
            .input = sequences_of<const float>(in_.input, member),
            .reverse = how_.reverse,
            .lengths = address<const std::int64_t>(how_.layout.lengths),
            .step_starts = address<const std::int64_t>(how_.layout.step_starts)};
  }

  /// Calls `work(job, first, last)` for ranges of the groups of each member's job.
  void share_groups(c10::function_ref<void(std::size_t, std::int64_t, std::int64_t)> work) const {
    const std::int64_t groups = plan_.groups;
    share_out(shape_.members * groups, [&](std::int64_t first, std::int64_t last) {
      for (std::int64_t start = first - (first % groups); start < last; start += groups) {
        work(static_cast<std::size_t>(start / groups), std::max(first, start) - start,
             std::min(last - start, groups));
      }
    });
  }

  /// With those sizes for each member.
  [[nodiscard]] Tensor new_floats(c10::DimVector sizes) const {
    if (stacked()) sizes.insert(sizes.begin(), shape_.members);
    return at::empty(sizes, at::kFloat);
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
