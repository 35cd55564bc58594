#pragma once

#include <atomic>
#include <cstddef>

#include <drover/os/linkage.hpp>

namespace drover::detail {

/// The one `T` of this process. It is never destroyed, so static destructors may still use it.
template <class T>
DROVER_VISIBLE T& process_wide() {
  static T* const instance = new T();
  return *instance;
}

/// A worker's part of its pool's CPU budget; zero in any other process.
struct DROVER_VISIBLE cpu_share {
  std::atomic<std::size_t> threads{0};
};

}  // namespace drover::detail
