#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <mutex>

#include <drover/arena/detail/block.hpp>
#include <drover/os/error.hpp>
#include <drover/os/limits.hpp>
#include <drover/os/memory_file.hpp>
#include <drover/os/this_process.hpp>

namespace drover::detail {

inline constexpr const char* low_memory_remedy =
    "The machine or this cgroup has no more: release tensors, raise the limit, or use arena.map() "
    "for a file that is larger than RAM.";

/// Refuses what would wake the kernel's OOM killer, which gives no error to catch. Thread-safe.
class DROVER_VISIBLE headroom_check {
 public:
  /// Throws `out_of_memory` unless a tensor of `size` bytes, which has `done` already, can have
  /// the rest. The caller is about to take `next` of them.
  void require(std::size_t size, std::size_t done, std::size_t next) {
    const std::scoped_lock lock(mutex_);
    const auto now = std::chrono::steady_clock::now();
    if (size - done > unchecked_ || now > trusted_until_) {
      const std::uint64_t free = gauge_.read().available;
      const std::uint64_t usable = free - std::min(free, margin);
      if (size - done > usable) throw out_of_memory(size, usable + done, low_memory_remedy);
      // Reading the limits costs more than a small allocation, so a reading covers a few.
      unchecked_ = usable / 64;
      trusted_until_ = now + std::chrono::milliseconds(100);
    }
    unchecked_ -= std::min<std::uint64_t>(unchecked_, next);
  }

 private:
  static constexpr std::uint64_t margin = std::uint64_t{16} << 20U;

  std::mutex mutex_;
  memory_gauge gauge_;
  std::uint64_t unchecked_ = 0;
  std::chrono::steady_clock::time_point trusted_until_;
};

/// Gives a block its pages or throws `out_of_memory`. It looks again between steps, because other
/// processes allocate too.
inline void reserve(const block& target) {
  constexpr std::size_t step = std::size_t{16} << 20U;
  for (std::size_t done = 0; done < target.size();) {
    const std::size_t next = std::min(step, target.size() - done);
    process_wide<headroom_check>().require(target.size(), done, next);
    const std::size_t got = reserve_pages(target.home()->fd(), target.offset() + done, next);
    done += got;
    if (got < next) throw out_of_memory(target.size(), done, low_memory_remedy);
  }
}

}  // namespace drover::detail
