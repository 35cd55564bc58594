#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include <drover/arena/tensor_ref.hpp>
#include <drover/io/shape.hpp>
#include <drover/os/error.hpp>
#include <drover/prefetch/detail/gather.hpp>
#include <drover/prefetch/rows.hpp>
#include <drover/prefetch/windows.hpp>

namespace drover::detail {

row_gather sliding(held_tensor series, std::int64_t first, std::int64_t count, std::int64_t stride,
                   std::optional<std::int64_t> length) {
  const tensor_ref all = series.view.slice(0, first, series.view.size(0));
  shape sizes = all.shape();
  std::vector<std::int64_t> strides = all.strides();
  if (length) {
    sizes.insert(sizes.begin() + 1, *length);
    strides.insert(strides.begin() + 1, all.strides()[0]);
  }
  sizes[0] = count;
  if (count > 1) strides[0] *= stride;
  series.view = {all.data(), all.dtype(), std::move(sizes), std::move(strides)};
  return row_gather(std::move(series));
}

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
  return row_source<2>(
      {sliding(std::move(series), 0, count, stride, length),
       sliding(std::move(targets), length - 1 + horizon, count, stride, target_length)},
      (reach - 1) / stride);
}

}  // namespace drover::detail
