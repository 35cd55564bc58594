#pragma once

#include <sys/types.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <utility>

#include <drover/arena/arena.hpp>
#include <drover/os/futex.hpp>

#if defined(__SANITIZE_THREAD__)
#define DROVER_THREAD_SANITIZER
#elif defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define DROVER_THREAD_SANITIZER
#endif
#endif

namespace drover::detail {

/// Copies whole words while a writer may be changing them. The copy is ordered after the atomic
/// accesses that precede it and before those that follow, so a sequence lock can judge it.
inline void copy_racing(std::byte* to, const std::byte* from, std::size_t bytes) noexcept {
#ifdef DROVER_THREAD_SANITIZER  // which understands neither fences nor a race that is discarded
  for (std::size_t i = 0; i != bytes / sizeof(std::uint64_t); ++i) {
    __atomic_store_n(
        reinterpret_cast<std::uint64_t*>(to) + i,
        __atomic_load_n(reinterpret_cast<const std::uint64_t*>(from) + i, __ATOMIC_ACQUIRE),
        __ATOMIC_RELEASE);
  }
#else
  std::atomic_thread_fence(std::memory_order_release);
  std::memcpy(to, from, bytes);
  std::atomic_thread_fence(std::memory_order_acquire);
#endif
}

/// A lossy store of records in shared memory, for any threads of any processes.
///
/// A record of any size lies in consecutive cells of a ring, and overwrites what was there. Each
/// cell has a sequence lock that nobody waits for: readers miss, and writers give up. A writer that
/// stalls keeps its one cell; one that has died loses it to the next writer.
class cell_cache {
 public:
  static constexpr std::size_t cell_bytes = std::size_t{32} << 10U;

  /// A record's name, and where in the ring it starts.
  struct address {
    std::uint64_t tag = 0;
    std::uint64_t first_cell = 0;
  };

  /// Part of a record. Its offset, size and alignment are multiples of 8.
  struct piece {
    std::size_t offset = 0;
    std::span<std::byte> bytes;
  };

  struct alignas(64) counters {
    std::atomic<std::int64_t> made{0};
    std::atomic<std::int64_t> served{0};
    std::atomic<std::uint64_t> editions{0};
  };

  static constexpr std::size_t smallest() noexcept { return sizeof(counters) + per_cell; }

  /// `bytes` is at least `smallest()`. Throws `out_of_memory`.
  static cell_cache create(const arena& memory, std::size_t bytes) {
    cell_cache fresh(memory.allocate(dtype::uint8, {static_cast<std::int64_t>(bytes)}));
    std::construct_at(fresh.counters_);
    std::ranges::uninitialized_value_construct(fresh.cells_);
    return fresh;
  }

  explicit cell_cache(writable_tensor storage)
      : storage_(std::move(storage)),
        counters_(reinterpret_cast<counters*>(storage_.data())),
        cells_(reinterpret_cast<cell*>(counters_ + 1),
               (storage_.nbytes() - sizeof(counters)) / per_cell),
        contents_(reinterpret_cast<std::byte*>(cells_.data() + cells_.size())) {}

  [[nodiscard]] const writable_tensor& storage() const noexcept { return storage_; }
  [[nodiscard]] std::size_t cells() const noexcept { return cells_.size(); }
  [[nodiscard]] counters& totals() const noexcept { return *counters_; }

  /// A word that goes with a record's first cell and means nothing to the cache.
  [[nodiscard]] futex_word& claim(address at) const noexcept { return cells_[number(at, 0)].claim; }

  /// Whether the record was written and is likely to be whole.
  [[nodiscard]] bool seems_to_hold(address at) const noexcept {
    const cell& first = cells_[number(at, 0)];
    return first.tag == at.tag && writer_of(first.state) == 0;
  }

  /// Stores a record of at most `cells()` cells, whose pieces are in order, or gives up. The first
  /// cell goes last, so a record is found only once it is complete.
  void write(address at, std::span<const piece> pieces) const noexcept {
    const std::uint64_t edition = ++counters_->editions;
    const auto self = static_cast<std::uint64_t>(::getpid());
    const std::size_t end = pieces.back().offset + pieces.back().bytes.size();
    for (std::size_t part = (end + cell_bytes - 1) / cell_bytes; part-- > 0;) {
      const std::size_t n = number(at, part);
      std::uint64_t state = cells_[n].state;
      if (const pid_t writer = writer_of(state); writer != 0 && exists(writer)) return;
      const std::uint64_t next = (state | writer_mask) + 1;
      if (!cells_[n].state.compare_exchange_strong(state, next | self)) return;
      for (const piece& each : pieces) {
        const piece inside = clip(each, part);
        if (inside.bytes.empty()) continue;
        copy_racing(content(n) + inside.offset, inside.bytes.data(), inside.bytes.size());
      }
      cells_[n].tag.store(at.tag + part, std::memory_order_release);
      cells_[n].edition.store(edition, std::memory_order_release);
      cells_[n].state.store(next, std::memory_order_release);  // pairs with `read`'s first load
    }
  }

  /// Fills `wanted`, or returns false and leaves anything in it. `edition` starts at 0, and makes
  /// sure that all the pieces read with it come from one call of `write`.
  [[nodiscard]] bool read(address at, const piece& wanted, std::uint64_t& edition) const noexcept {
    for (std::size_t part = wanted.offset / cell_bytes;; ++part) {
      const piece inside = clip(wanted, part);
      if (inside.bytes.empty()) return true;
      const std::size_t n = number(at, part);
      const std::uint64_t state = cells_[n].state;
      if (writer_of(state) != 0 || cells_[n].tag != at.tag + part) return false;
      if (edition == 0) edition = cells_[n].edition;
      if (cells_[n].edition != edition) return false;
      copy_racing(inside.bytes.data(), content(n) + inside.offset, inside.bytes.size());
      if (cells_[n].state != state) return false;
    }
  }

 private:
  struct alignas(64) cell {
    /// A version, above the pid of the process that is writing, if any.
    std::atomic<std::uint64_t> state{0};
    std::atomic<std::uint64_t> tag{0};
    std::atomic<std::uint64_t> edition{0};
    futex_word claim{0};
  };

  static constexpr std::size_t per_cell = sizeof(cell) + cell_bytes;
  static constexpr std::uint64_t writer_mask = (std::uint64_t{1} << 22U) - 1;  // Linux's pids

  static pid_t writer_of(std::uint64_t state) noexcept {
    return static_cast<pid_t>(state & writer_mask);
  }

  /// A zombie or a reused pid only puts off a cell's recovery.
  static bool exists(pid_t process) noexcept { return ::kill(process, 0) == 0 || errno != ESRCH; }

  /// What lies in a record's cell `part`, with its offset in that cell.
  static piece clip(const piece& whole, std::size_t part) noexcept {
    const std::size_t base = part * cell_bytes;
    const std::size_t begin = std::max(whole.offset, base);
    const std::size_t end = std::min(whole.offset + whole.bytes.size(), base + cell_bytes);
    if (begin >= end) return {};
    return {begin - base, whole.bytes.subspan(begin - whole.offset, end - begin)};
  }

  [[nodiscard]] std::size_t number(address at, std::size_t part) const noexcept {
    return (at.first_cell + part) % cells_.size();
  }
  [[nodiscard]] std::byte* content(std::size_t n) const noexcept {
    return contents_ + (n * cell_bytes);
  }

  writable_tensor storage_;
  counters* counters_;
  std::span<cell> cells_;
  std::byte* contents_;
};

}  // namespace drover::detail

#undef DROVER_THREAD_SANITIZER
