#pragma once

// What passes between a typed sweep and its conductor.

#include <cstddef>
#include <functional>
#include <string>

#include <drover/pool/future.hpp>
#include <drover/sweep/detail/history.hpp>
#include <drover/sweep/detail/trial_task.hpp>

namespace drover::detail::trials {

/// What a sweep needs of its pool and its training function.
struct stage {
  std::size_t workers = 1;
  std::size_t threads = 1;
  std::function<future<trial_exit>(const trial_order&, const trial_channels&)> submit{};
  std::function<bool()> stopping{};
};

/// What is known at the end of a run.
struct account {
  history known;
  std::string summary;
};

}  // namespace drover::detail::trials
