#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <ctime>
#include <limits>

// Sleeping on a word of shared memory. Nothing is held meanwhile, so a sleeper's death costs
// nothing. `std::atomic::wait` will not do: it wakes only threads of one process.
namespace drover::detail {

using futex_word = std::atomic<std::uint32_t>;

static_assert(futex_word::is_always_lock_free && sizeof(futex_word) == sizeof(std::uint32_t));

/// Sleeps while `word` holds `seen`, for at most `limit`. It may return early.
inline void sleep_on(const futex_word& word, std::uint32_t seen,
                     std::chrono::nanoseconds limit) noexcept {
  const auto whole = std::chrono::floor<std::chrono::seconds>(limit);
  const timespec interval{.tv_sec = whole.count(), .tv_nsec = (limit - whole).count()};
  ::syscall(SYS_futex, &word, FUTEX_WAIT, seen, &interval, nullptr, 0);
}

/// Wakes every thread, of any process, that sleeps on `word`.
inline void wake_sleepers(const futex_word& word) noexcept {
  ::syscall(SYS_futex, &word, FUTEX_WAKE, std::numeric_limits<int>::max(), nullptr, nullptr, 0);
}

}  // namespace drover::detail
