#pragma once

#include <pthread.h>

#include <atomic>
#include <cstddef>
#include <cstdint>

#include <drover/os/error.hpp>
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

/// How many forks lie between this process and the program's first.
struct DROVER_VISIBLE fork_depth {
  fork_depth() noexcept {
    ::pthread_atfork(nullptr, nullptr, [] { ++process_wide<fork_depth>().value; });
  }

  std::atomic<std::uint32_t> value{0};
};

/// The process in which an object was made. A forked child has a copy of the object, but not the
/// threads that serve it, and what lies behind its descriptors is still the parent's.
class home_process {
 public:
  [[nodiscard]] bool is_here() const noexcept { return depth_ == process_wide<fork_depth>().value; }

  /// Throws `error` in a forked child.
  void require(const char* what) const {
    if (is_here()) return;
    fail("a forked child cannot use its parent's ", what,
         ". Make one of its own, or call only exec or _exit after fork");
  }

  /// Makes this process the home of all that `earlier`'s process made.
  static void inherit_from(home_process earlier) noexcept {
    process_wide<fork_depth>().value = earlier.depth_;
  }

 private:
  std::uint32_t depth_ = process_wide<fork_depth>().value;
};

}  // namespace drover::detail
