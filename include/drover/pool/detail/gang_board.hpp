#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <drover/arena/arena.hpp>
#include <drover/os/futex.hpp>
#include <drover/os/limits.hpp>
#include <drover/pool/reduction.hpp>
#include <drover/pool/this_task.hpp>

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
  static gang_board create(const arena& memory, std::size_t ranks) {
    const std::size_t bytes = slots_offset(ranks) + (2 * ranks * slot_bytes);
    writable_tensor storage = memory.allocate(dtype::uint8, {static_cast<std::int64_t>(bytes)});
    auto* const head = std::construct_at(reinterpret_cast<header*>(storage.data()));
    head->ranks = ranks;
    head->crowded = ranks > cpu_budget();
    std::uninitialized_value_construct_n(reinterpret_cast<seat*>(head + 1), ranks);
    return gang_board(std::move(storage));
  }

  explicit gang_board(writable_tensor storage)
      : storage_(std::move(storage)),
        head_(reinterpret_cast<header*>(storage_.data())),
        seats_(reinterpret_cast<seat*>(head_ + 1), head_->ranks),
        slots_(storage_.data() + slots_offset(seats_.size())) {}

  [[nodiscard]] const writable_tensor& storage() const noexcept { return storage_; }
  [[nodiscard]] std::size_t ranks() const noexcept { return seats_.size(); }

  /// For the parent, at most once: fails every wait that is not already satisfied.
  void report_failure(std::string_view cause) const noexcept {
    cause.copy(head_->cause.data(), head_->cause.size() - 1);
    head_->failed = true;
    ring();
  }

  /// For the parent: `rank` has returned, and will take no more steps.
  void report_return(std::size_t rank) const noexcept {
    seats_[rank].returned = true;
    ring();
  }

  /// The step that `rank` takes next. Throws `error` if it gave up waiting at the last one, since
  /// others may then still be reading its slots.
  [[nodiscard]] std::uint64_t next_step(std::size_t rank) const {
    if (seats_[rank].gave_up) {
      require_sound();
      fail("this rank cannot use its gang again, because an earlier collective was cut short");
    }
    return seats_[rank].step + 1;
  }

  [[nodiscard]] std::byte* slot(std::size_t rank, std::uint64_t step) const noexcept {
    return slots_ + (((2 * rank) + (step % 2)) * slot_bytes);
  }
  [[nodiscard]] const collective& call(std::size_t rank, std::uint64_t step) const noexcept {
    return seats_[rank].calls[step % 2];
  }

  /// Publishes a step and returns once every rank has. Throws `error` if one never will, or if
  /// this task is asked to stop meanwhile.
  void meet(std::size_t rank, std::uint64_t step, const collective& doing) const {
    seat& own = seats_[rank];
    own.calls[step % 2] = doing;
    own.step = step;
    if (all_reached(step)) {
      // Of the last ranks to arrive at least one gets here, and sees whoever saw it missing.
      if (std::ranges::any_of(seats_, [](const seat& s) { return s.asleep.load(); })) ring();
    } else if (head_->crowded || !spin_until(step)) {
      own.gave_up = true;
      sleep_until(own, step);
      own.gave_up = false;
    }
  }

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

  static std::size_t slots_offset(std::size_t ranks) noexcept {
    return round_up(sizeof(header) + (ranks * sizeof(seat)), page_size());
  }

  void ring() const noexcept {
    ++head_->bell;
    wake_sleepers(head_->bell);
  }

  void require_sound() const {
    if (head_->failed) fail("the gang has failed: ", head_->cause.data());
  }

  [[nodiscard]] bool all_reached(std::uint64_t step) const noexcept {
    return std::ranges::all_of(seats_, [step](const seat& s) { return s.step >= step; });
  }

  [[nodiscard]] bool spin_until(std::uint64_t step) const noexcept {
    const auto deadline = std::chrono::steady_clock::now() + spin_time;
    while (std::chrono::steady_clock::now() < deadline) {
#ifdef __x86_64__
      __builtin_ia32_pause();
#endif
      if (all_reached(step)) return true;
    }
    return false;
  }

  void sleep_until(seat& own, std::uint64_t step) const {
    own.asleep = true;
    for (std::uint32_t bell = head_->bell; !all_reached(step); bell = head_->bell) {
      // A failure also stops the other ranks, so this is read first and reported last.
      const bool stop = this_task::stop_requested();
      require_sound();
      for (std::size_t r = 0; r != ranks(); ++r) {
        if (seats_[r].returned && seats_[r].step < step) {
          fail("rank ", r, " returned while others wait for it in a collective; every rank must ",
               "make the same calls");
        }
      }
      if (stop) fail("asked to stop while waiting for the other ranks");
      sleep_on(head_->bell, bell, stop_poll);
    }
    own.asleep = false;
  }

  writable_tensor storage_;
  header* head_;
  std::span<seat> seats_;
  std::byte* slots_;
};

}  // namespace drover::detail
