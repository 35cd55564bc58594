#pragma once

#include <sys/types.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include <drover/arena/arena.hpp>
#include <drover/os/futex.hpp>
#include <drover/os/linkage.hpp>

namespace drover::detail {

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
  DROVER_RUNTIME static cell_cache create(const arena& memory, std::size_t bytes);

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
  [[nodiscard]] DROVER_RUNTIME bool seems_to_hold(address at) const noexcept;

  /// Stores a record of at most `cells()` cells, whose pieces are in order, or gives up. The first
  /// cell goes last, so a record is found only once it is complete.
  DROVER_RUNTIME void write(address at, std::span<const piece> pieces) const noexcept;

  /// Fills `wanted`, or returns false and leaves anything in it. `edition` starts at 0, and makes
  /// sure that all the pieces read with it come from one call of `write`.
  [[nodiscard]] DROVER_RUNTIME bool read(address at, const piece& wanted,
                                         std::uint64_t& edition) const noexcept;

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
  DROVER_RUNTIME static piece clip(const piece& whole, std::size_t part) noexcept;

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

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/prefetch/detail/impl/cell_cache.ipp>
#endif
