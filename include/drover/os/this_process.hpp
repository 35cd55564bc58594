#pragma once

#include <atomic>
#include <cstddef>
#include <memory>

#include <drover/os/error.hpp>
#include <drover/os/limits.hpp>

namespace drover::detail {

/// The one `T` of this process. It is never destroyed, so static destructors may still use it.
template <class T>
DROVER_VISIBLE T& process_wide() {
  static T* const instance = std::make_unique<T>().release();
  return *instance;
}

/// A worker's part of its pool's CPU budget; zero in any other process.
struct DROVER_VISIBLE cpu_share {
  std::atomic<std::size_t> threads{0};
};

}  // namespace drover::detail

namespace drover {

/// How many threads this process should keep busy. In a worker that is its `threads_per_worker`,
/// and elsewhere the least that affinity, cgroup quotas and Slurm allow. Thread-safe while no other
/// thread changes the environment.
[[nodiscard]] inline std::size_t usable_cpus() {
  const std::size_t share = detail::process_wide<detail::cpu_share>().threads;
  return share != 0 ? share : detail::cpu_budget();
}

}  // namespace drover
