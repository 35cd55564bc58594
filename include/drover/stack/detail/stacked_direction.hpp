#pragma once

// One direction of one recurrent layer, for every member. Each operand and result is as in
// direction.hpp, with a first dimension that counts the members.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <tuple>
#include <utility>
#include <vector>

#include <torch/types.h>

#include <drover/model/detail/recurrent/autograd.hpp>
#include <drover/model/detail/recurrent/kernel_choice.hpp>
#include <drover/model/detail/recurrent/layers.hpp>
#include <drover/stack/detail/dense_chain.hpp>

namespace drover::detail::stacks {

using recurrent::cell;
using recurrent::direction;
using recurrent::operands;
using recurrent::results;

/// The next state, from the last and from the gates' sums over the input and over that state.
inline results next_state(cell kind, const Tensor& from_input, const Tensor& from_state,
                          const results& last) {
  if (kind == cell::lstm) {
    const Tensor sums = from_input + from_state;
    const variable_list gates = sums.sigmoid().chunk(4, 2);
    const Tensor c = at::addcmul(gates[1] * last.c, gates[0], sums.chunk(4, 2)[2].tanh());
    return {.h = gates[3] * c.tanh(), .c = c};
  }
  const variable_list x = from_input.chunk(3, 2);
  const variable_list s = from_state.chunk(3, 2);
  const Tensor fresh = at::addcmul(x[2], (x[0] + s[0]).sigmoid(), s[2]).tanh();
  return {.h = at::addcmul(fresh, (x[1] + s[1]).sigmoid(), last.h - fresh)};
}

/// The same as one kernel each way, which LibTorch has only for CUDA. There a step's time is mostly
/// the count of its kernels.
inline results next_state_fused(cell kind, const Tensor& from_input, const Tensor& from_state,
                                const results& last) {
  const Tensor x = from_input.flatten(0, 1);
  const Tensor s = from_state.flatten(0, 1);
  if (kind == cell::gru) {
    return {.h = std::get<0>(at::_thnn_fused_gru_cell(x, s, last.h.flatten(0, 1))).view_as(last.h)};
  }
  const auto [h, c, gates] = at::_thnn_fused_lstm_cell(x, s, last.c.flatten(0, 1));
  return {.h = h.view_as(last.h), .c = c.view_as(last.h)};
}

/// Each step is a few operators over all the members, on any device.
inline results step_together(const direction& how, const operands& in) {
  const std::int64_t steps = in.input.size(1);
  Tensor live;  // [steps, samples, 1]
  if (how.layout.lengths.defined()) {
    live = (at::arange(steps).unsqueeze(1) < how.layout.lengths).unsqueeze(2).to(in.input.device());
  }
  const Tensor input = live.defined() ? at::where(live, in.input, 0) : in.input;
  link from_input{in.input_weights, in.input_bias};
  link from_state{in.hidden_weights, in.hidden_bias};
  if (how.kind == cell::lstm && from_state.bias.defined()) {
    from_input.bias = from_input.bias + std::exchange(from_state.bias, {});
  }
  const Tensor by_step = run_chain(input, {from_input}).transpose(0, 1);
  variable_list rows = (input.is_cuda() ? by_step.contiguous() : by_step).unbind();
  const auto advance = input.is_cuda() ? next_state_fused : next_state;

  const Tensor zeros = input.new_zeros({by_step.size(1), input.size(2), in.hidden_weights.size(2)});
  results now{.h = in.h.defined() ? in.h : zeros};
  if (how.kind == cell::lstm) now.c = in.c.defined() ? in.c : zeros;
  for (std::int64_t turn = 0; turn != steps; ++turn) {
    const std::int64_t t = how.reverse ? steps - 1 - turn : turn;
    Tensor& row = rows[static_cast<std::size_t>(t)];
    const auto unless_padding = [&](const Tensor& next, const auto& otherwise) {
      return live.defined() && next.defined() ? at::where(live[t], next, otherwise) : next;
    };
    const results next = advance(how.kind, row, run_chain(now.h, {from_state}), now);
    now = {.h = unless_padding(next.h, now.h), .c = unless_padding(next.c, now.c)};
    if (how.every_step) row = unless_padding(now.h, 0);
  }
  if (how.every_step) now.output = at::stack(rows, 1);
  return now;
}

inline kernels::recurrent_shape shape_of(const direction& how, const operands& in) {
  return {how.kind, in.input.size(1), in.input.size(2), in.input.size(3),
          in.hidden_weights.size(2)};
}

inline bool suits_kernel(const direction& how, const operands& in) {
  const auto takes = [](const Tensor& each) { return !each.defined() || plain(each); };
  return how.form != nullptr && std::ranges::all_of(recurrent::as_list(in), takes) &&
         recurrent::kernel_pays(shape_of(how, in), how.form->lanes);
}

/// The size of the kernel's records for one member, if it makes any.
inline std::size_t tape_bytes(const direction& how, const operands& in) {
  if (!recurrent::needs_tape(in) || !suits_kernel(how, in)) return 0;
  const kernels::work_plan plan(shape_of(how, in), how.form->lanes);
  return static_cast<std::size_t>(plan.record_floats) * sizeof(float);
}

/// The shapes must have been checked.
inline results run_stacked_direction(const direction& how, operands in) {
  if (!suits_kernel(how, in)) return step_together(how, in);
  const std::int64_t members = in.input_weights.size(0);
  if (in.input.size(0) != members) in.input = in.input.expand({members, -1, -1, -1});
  return recurrent::run_direction(how, in, step_together);
}

}  // namespace drover::detail::stacks
