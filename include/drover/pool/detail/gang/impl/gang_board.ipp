#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>

#include <drover/arena/arena.hpp>
#include <drover/os/futex.hpp>
#include <drover/os/limits.hpp>
#include <drover/os/mapping.hpp>
#include <drover/pool/detail/gang/gang_board.hpp>
#include <drover/pool/this_task.hpp>

namespace drover::detail {

std::size_t gang_board::slots_offset(std::size_t ranks) noexcept {
  return round_up(sizeof(header) + (ranks * sizeof(seat)), page_size());
}

gang_board gang_board::create(const arena& memory, std::size_t ranks) {
  const std::size_t bytes = slots_offset(ranks) + (2 * ranks * slot_bytes);
  writable_tensor storage = memory.allocate(dtype::uint8, {static_cast<std::int64_t>(bytes)});
  auto* const head = std::construct_at(reinterpret_cast<header*>(storage.data()));
  head->ranks = ranks;
  head->crowded = ranks > cpu_budget();
  std::uninitialized_value_construct_n(reinterpret_cast<seat*>(head + 1), ranks);
  return gang_board(std::move(storage));
}

void gang_board::report_failure(std::string_view cause) const noexcept {
  cause.copy(head_->cause.data(), head_->cause.size() - 1);
  head_->failed = true;
  ring();
}

void gang_board::report_return(std::size_t rank) const noexcept {
  seats_[rank].returned = true;
  ring();
}

std::uint64_t gang_board::next_step(std::size_t rank) const {
  home_.require("gang");
  if (seats_[rank].gave_up) {
    require_sound();
    fail("this rank cannot use its gang again, because an earlier collective was cut short");
  }
  return seats_[rank].step + 1;
}

void gang_board::meet(std::size_t rank, std::uint64_t step, const collective& doing) const {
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

void gang_board::ring() const noexcept {
  ++head_->bell;
  wake_sleepers(head_->bell);
}

void gang_board::require_sound() const {
  if (head_->failed) fail("the gang has failed: ", head_->cause.data());
}

bool gang_board::all_reached(std::uint64_t step) const noexcept {
  return std::ranges::all_of(seats_, [step](const seat& s) { return s.step >= step; });
}

bool gang_board::spin_until(std::uint64_t step) const noexcept {
  const auto deadline = std::chrono::steady_clock::now() + spin_time;
  while (std::chrono::steady_clock::now() < deadline) {
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
    if (all_reached(step)) return true;
  }
  return false;
}

void gang_board::sleep_until(seat& own, std::uint64_t step) const {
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

}  // namespace drover::detail
