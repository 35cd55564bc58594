#pragma once

// The user's pool, function and search, with their types erased.

#include <cstddef>
#include <functional>
#include <optional>
#include <vector>

#include <drover/pool/future.hpp>
#include <drover/sweep/detail/store/json.hpp>
#include <drover/sweep/detail/trial/trial_task.hpp>

namespace drover::detail::trials {

/// What a sweep needs of its pool and its training function.
struct pool_adapter {
  std::size_t workers = 1;
  std::size_t threads = 1;
  std::function<future<trial_exit>(const trial_order&, const trial_channels&)> submit{};
  std::function<bool()> stopping{};
};

/// A search, with its configs as JSON: a list, or else `ask` and `tell`.
struct config_supply {
  std::vector<json> listed{};
  std::function<std::optional<json>()> ask{};
  std::function<void(const json&, double)> tell{};
};

}  // namespace drover::detail::trials
