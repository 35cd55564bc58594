#pragma once

// The user's pool, function and search, with their types erased.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <drover/generator.hpp>
#include <drover/pool/future.hpp>
#include <drover/sweep/detail/store/json.hpp>
#include <drover/sweep/detail/trial/trial_task.hpp>

namespace drover::detail::trials {

/// What a sweep needs of its pool and its training function.
struct pool_adapter {
  std::size_t workers = 1;
  std::size_t threads = 1;
  bool on_gpus = false;
  std::function<future<std::vector<trial_exit>>(const group_order&, const trial_channels&)>
      submit{};
  std::function<bool()> stopping{};
  /// A config's `shape()` as text. It is empty unless the function takes a `trial_group`.
  std::function<std::string(const json&)> shape_of{};
};

/// How a listed population changes as it trains.
struct evolution {
  int interval = 1;
  double replaced_share = 0;
  std::uint64_t seed = 0;
  std::function<json(const json&, generator)> perturb{};
};

/// A search, with its configs as JSON: a list, or else `ask` and `tell`.
struct config_supply {
  std::vector<json> listed{};
  std::optional<trials::evolution> evolution{};
  /// It is given the config's position in the sweep.
  std::function<std::optional<json>(std::size_t)> ask{};
  /// It is given the score, and the epochs of a pruned config.
  std::function<void(const json&, double, std::optional<int>)> tell{};
  /// A search that has this is told of configs that were chosen elsewhere, and is asked only for
  /// new ones. It plans this many. Any other is asked for every position in turn.
  std::function<void(const json&)> adopt{};
  std::size_t planned = 0;
};

}  // namespace drover::detail::trials
