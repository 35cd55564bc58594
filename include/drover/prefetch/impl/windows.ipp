#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include <drover/os/error.hpp>
#include <drover/prefetch/detail/gather.hpp>
#include <drover/prefetch/rows.hpp>
#include <drover/prefetch/windows.hpp>

namespace drover::detail {

row_source<2> make_windows(held_tensor series, held_tensor targets, const window_options& options) {
  const auto& [length, horizon, stride, target_length] = options;
  const std::int64_t target_steps = target_length.value_or(1);
  if (length < 1 || horizon < 0 || stride < 1 || target_steps < 1) {
    fail("windows need a length, stride and target_length of 1 or more and a horizon of 0 or more",
         ", not ", length, ", ", stride, ", ", target_steps, " and ", horizon);
  }
  const std::int64_t steps = series.view.size(0);
  if (targets.view.size(0) != steps) {
    fail("windows need one target for each step, but the series has ", steps,
         " steps and the targets have ", targets.view.size(0));
  }
  if (std::max({length, horizon, target_steps}) > steps ||
      length + horizon + target_steps - 1 > steps) {
    fail("a series of ", steps, " steps is too short for a window of ", length,
         " with a target of ", target_steps, " at horizon ", horizon, ": shorten the window");
  }
  const std::int64_t reach = length + horizon + target_steps - 1;
  const std::int64_t count = ((steps - reach) / stride) + 1;
  return row_source<2>(column_set(
      {row_gather(std::move(series), sliding{0, count, stride, length}),
       row_gather(std::move(targets), sliding{length - 1 + horizon, count, stride, target_length})},
      (reach - 1) / stride));
}

}  // namespace drover::detail
