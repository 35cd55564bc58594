#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

#include <drover/arena/arena.hpp>
#include <drover/os/futex.hpp>
#include <drover/os/linkage.hpp>
#include <drover/os/this_process.hpp>
#include <drover/pool/reduction.hpp>

namespace drover::detail {

/// What a rank says that it is doing. Ranks that meet at a step must agree on all of it.
struct collective {
  enum class kind : std::uint8_t { barrier, broadcast, all_reduce };

  kind what = kind::barrier;
  dtype type = dtype::uint8;
  reduction how = reduction::sum;
  std::size_t root = 0;
  std::int64_t elements = 0;

  friend bool operator==(const collective&, const collective&) = default;
};

/// The shared memory in which a gang meets.
///
/// Ranks advance in steps. For each, a rank fills its own slot, publishes the step's number, waits
/// for the others to publish it, and reads their slots. Odd and even steps have separate slots, so
/// a slot is refilled only after every rank has shown, by the step between, that it has read it.
/// All but the bell has one writer, and nothing is ever locked. Every atomic access is
/// sequentially consistent, which the pairing of `step` with `asleep` needs.
class gang_board {
 public:
  /// Small enough to stay in cache, and large enough that a busy machine has few steps to delay.
  static constexpr std::size_t slot_bytes = std::size_t{1} << 20U;

  /// For the parent. Throws `out_of_memory`.
  DROVER_RUNTIME static gang_board create(const arena& memory, std::size_t ranks);

  explicit gang_board(writable_tensor storage)
      : storage_(std::move(storage)),
        head_(reinterpret_cast<header*>(storage_.data())),
        seats_(reinterpret_cast<seat*>(head_ + 1), head_->ranks),
        slots_(storage_.data() + slots_offset(seats_.size())) {}

  [[nodiscard]] const writable_tensor& storage() const noexcept { return storage_; }
  [[nodiscard]] std::size_t ranks() const noexcept { return seats_.size(); }

  /// For the parent, at most once: fails every wait that is not already satisfied.
  DROVER_RUNTIME void report_failure(std::string_view cause) const noexcept;

  /// For the parent: `rank` has returned, and will take no more steps.
  DROVER_RUNTIME void report_return(std::size_t rank) const noexcept;

  /// The step that `rank` takes next. Throws `error` if it gave up waiting at the last one, since
  /// others may then still be reading its slots.
  [[nodiscard]] DROVER_RUNTIME std::uint64_t next_step(std::size_t rank) const;

  [[nodiscard]] std::byte* slot(std::size_t rank, std::uint64_t step) const noexcept {
    return slots_ + (((2 * rank) + (step % 2)) * slot_bytes);
  }
  [[nodiscard]] const collective& call(std::size_t rank, std::uint64_t step) const noexcept {
    return seats_[rank].calls[step % 2];
  }

  /// Publishes a step and returns once every rank has. Throws `error` if one never will, or if
  /// this task is asked to stop meanwhile.
  DROVER_RUNTIME void meet(std::size_t rank, std::uint64_t step, const collective& doing) const;

 private:
  static constexpr std::size_t cache_lines = 128;  // processors fetch them in pairs
  /// About what it costs to sleep and be woken.
  static constexpr std::chrono::microseconds spin_time{100};
  /// A request to stop rings no bell, so sleepers look for one this often.
  static constexpr std::chrono::milliseconds stop_poll{50};

  struct alignas(cache_lines) header {
    std::size_t ranks = 0;
    bool crowded = false;  ///< with more ranks than CPUs, spinning delays the one that is awaited
    futex_word bell{0};
    std::atomic<bool> failed{false};
    std::array<char, 2048> cause{};
  };

  struct alignas(cache_lines) seat {
    std::atomic<std::uint64_t> step{0};
    std::atomic<bool> asleep{false};
    std::atomic<bool> returned{false};  ///< the parent's to write
    bool gave_up = false;
    std::array<collective, 2> calls{};
  };

  DROVER_RUNTIME static std::size_t slots_offset(std::size_t ranks) noexcept;

  DROVER_RUNTIME void ring() const noexcept;

  DROVER_RUNTIME void require_sound() const;

  [[nodiscard]] DROVER_RUNTIME bool all_reached(std::uint64_t step) const noexcept;

  [[nodiscard]] DROVER_RUNTIME bool spin_until(std::uint64_t step) const noexcept;

  DROVER_RUNTIME void sleep_until(seat& own, std::uint64_t step) const;

  home_process home_;
  writable_tensor storage_;
  header* head_;
  std::span<seat> seats_;
  std::byte* slots_;
};

}  // namespace drover::detail

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/pool/detail/gang/impl/gang_board.ipp>
#endif
