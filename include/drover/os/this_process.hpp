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

/// How many threads this process should keep busy.
inline std::size_t thread_budget() {
  const std::size_t share = process_wide<cpu_share>().threads;
  return share != 0 ? share : cpu_budget();
}

}  // namespace drover::detail
