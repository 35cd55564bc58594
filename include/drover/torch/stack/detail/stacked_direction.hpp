#pragma once

// One direction of one recurrent layer, for every member. Each operand and result is as in
// direction.hpp, with a first dimension that counts the members.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include <torch/types.h>

#include <drover/torch/nn/detail/autograd.hpp>
#include <drover/torch/nn/detail/kernel_choice.hpp>
#include <drover/torch/nn/detail/layers.hpp>
#include <drover/torch/stack/detail/dense_chain.hpp>

namespace drover::detail::stacks {

using recurrent::cell;
using recurrent::direction;
using recurrent::operands;
using recurrent::results;

/// Each step is a few operators over all the members, on any device.
inline results step_together(const direction& how, const operands& in) {
  const std::int64_t members = in.input_weights.size(0);
  const std::int64_t steps = in.input.size(1);
  Tensor live;  // [steps, samples, 1]
  if (how.layout.lengths.defined()) {
    live = (at::arange(steps).unsqueeze(1) < how.layout.lengths).unsqueeze(2).to(in.input.device());
  }
  const Tensor input = live.defined() ? at::where(live, in.input, 0) : in.input;
  variable_list rows = run_chain(input, {{in.input_weights, in.input_bias}}).unbind(1);
  const Tensor zeros = input.new_zeros({members, input.size(2), in.hidden_weights.size(2)});
  Tensor h = in.h.defined() ? in.h : zeros;
  Tensor c = in.c.defined() ? in.c : zeros;
  for (std::int64_t turn = 0; turn != steps; ++turn) {
    const std::int64_t t = how.reverse ? steps - 1 - turn : turn;
    Tensor& row = rows[static_cast<std::size_t>(t)];
    const auto unless_padding = [&](const Tensor& next, const auto& otherwise) {
      return live.defined() ? at::where(live[t], next, otherwise) : next;
    };
    const Tensor from_state = run_chain(h, {{in.hidden_weights, in.hidden_bias}});
    if (how.kind == cell::lstm) {
      const Tensor sums = row + from_state;
      const variable_list gates = sums.sigmoid().chunk(4, 2);
      const Tensor next_c = at::addcmul(gates[1] * c, gates[0], sums.chunk(4, 2)[2].tanh());
      h = unless_padding(gates[3] * next_c.tanh(), h);
      c = unless_padding(next_c, c);
    } else {
      const variable_list x = row.chunk(3, 2);
      const variable_list s = from_state.chunk(3, 2);
      const Tensor fresh = at::addcmul(x[2], (x[0] + s[0]).sigmoid(), s[2]).tanh();
      h = unless_padding(at::addcmul(fresh, (x[1] + s[1]).sigmoid(), h - fresh), h);
    }
    if (how.every_step) row = unless_padding(h, 0);
  }
  return {.output = how.every_step ? at::stack(rows, 1) : Tensor(),
          .h = h,
          .c = how.kind == cell::lstm ? c : Tensor()};
}

/// The shapes must have been checked.
inline results run_stacked_direction(const direction& how, const operands& in) {
  const variable_list all = recurrent::as_list(in);
  const kernels::recurrent_shape shape{how.kind, in.input.size(1), in.input.size(2),
                                       in.input.size(3), in.hidden_weights.size(2)};
  const auto takes = [](const Tensor& each) { return !each.defined() || plain(each); };
  if (how.form == nullptr || !std::ranges::all_of(all, takes) ||
      !recurrent::kernel_pays(shape, how.form->lanes)) {
    return step_together(how, in);
  }
  const std::int64_t members = in.input_weights.size(0);
  std::vector<variable_list> shares;
  for (const Tensor& each : all) shares.push_back(shares_of(each, members));
  std::vector<results> found;
  for (std::size_t member = 0; member != shares.front().size(); ++member) {
    variable_list own;
    for (const variable_list& each : shares) own.push_back(each[member]);
    found.push_back(recurrent::run_direction(how, recurrent::as_operands(own)));
  }
  return {.output = recurrent::stacked(found, &results::output),
          .h = recurrent::stacked(found, &results::h),
          .c = recurrent::stacked(found, &results::c)};
}

}  // namespace drover::detail::stacks
