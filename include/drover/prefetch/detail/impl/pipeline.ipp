#pragma once

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include <drover/cpus.hpp>
#include <drover/os/affinity.hpp>
#include <drover/os/error.hpp>
#include <drover/prefetch/detail/pipeline.hpp>
#include <drover/prefetch/detail/recipe.hpp>
#include <drover/prefetch/detail/ring.hpp>
#include <drover/prefetch/queue_types.hpp>

namespace drover::detail {

pipeline::pipeline(recipe steps, bool consumer_helps)
    : recipe_(std::move(steps)), consumer_helps_(consumer_helps) {
  const queue_options& options = recipe_.options();
  if (options.threads.value_or(0) < 0 || options.depth.value_or(1) < 1) {
    fail("a queue needs threads of 0 or more and a depth of 1 or more; leave them unset for the ",
         "defaults");
  }
  // The consumer is one of the threads in the budget.
  constexpr std::size_t most_by_default = 4;
  stats_.threads = options.threads ? *options.threads
                                   : static_cast<int>(std::min(usable_cpus() - 1, most_by_default));
}

pipeline::~pipeline() {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
  }
  room_.notify_all();
  for (std::thread& producer : producers_) producer.join();
}

void pipeline::attach(std::shared_ptr<void> attachment, std::size_t pinned_bytes) {
  attachment_ = std::move(attachment);
  const std::scoped_lock lock(mutex_);
  stats_.pinned_bytes = pinned_bytes;
}

queue_stats pipeline::stats() const {
  const std::scoped_lock lock(mutex_);
  return stats_;
}

queue_position pipeline::position() const {
  const std::scoped_lock lock(mutex_);
  return position_;
}

bool pipeline::in_pass() const {
  const std::scoped_lock lock(mutex_);
  return pass_ != nullptr;
}

void pipeline::seek(queue_position to) {
  require_threads();
  const std::int64_t batches = recipe_.plan(to.epoch).batches;
  if (to.batches < 0 || to.batches > batches) {
    fail("cannot resume after ", to.batches, " batches of epoch ", to.epoch, ", which has ",
         batches, ": use the data, order and batch_size that the position was saved with");
  }
  const std::scoped_lock lock(mutex_);
  abandon();
  position_ = to;
  resuming_ = true;
}

std::int64_t pipeline::first_batch(const epoch_plan& plan) const noexcept {
  return resuming_ && position_.epoch == plan.epoch ? std::min(position_.batches, plan.batches) : 0;
}

void pipeline::start(const pass& plan) {
  require_threads();
  const std::int64_t first = first_batch(*plan);
  if (first > 0 && before_resuming_) before_resuming_();
  const std::int64_t depth = std::clamp<std::int64_t>(plan->batches, 1, depth_for(*plan));
  const auto slots = static_cast<std::size_t>(depth + consumer_slots);
  std::shared_ptr<slot_ring> ring = ring_;
  if (!ring || ring->slots() < slots || ring->slot_bytes() < plan->offsets.back()) {
    attach(nullptr, 0);
    ring = std::make_shared<slot_ring>(slots, plan->offsets.back());
  }
  while (std::ssize(producers_) < stats_.threads) {
    const unbound_thread anywhere;
    threads_in_.emplace();
    producers_.emplace_back([this] { produce(); });
  }
  {
    const std::scoped_lock lock(mutex_);
    abandon();
    ready_.resize(static_cast<std::size_t>(depth));
    ring_ = std::move(ring);
    stats_.ring_bytes = ring_->memory().size();
    pass_ = plan;
    claimed_ = taken_ = first;
    position_ = {.epoch = plan->epoch, .batches = first};
    resuming_ = false;
  }
  ++passes_;
  room_.notify_one();
}

void pipeline::stop(const pass& plan) noexcept {
  if (is_inherited()) return;
  const std::scoped_lock lock(mutex_);
  if (pass_ == plan) abandon();
}

bool pipeline::has_ready(const pass& plan) {
  require_threads();
  const std::scoped_lock lock(mutex_);
  return pass_ == plan && taken_ != plan->batches && (producers_.empty() || cell(taken_));
}

batch_outcome pipeline::take(const pass& plan) {
  require_threads();
  std::unique_lock lock(mutex_);
  require_current(plan);
  if (!cell(taken_)) {
    const clock::time_point since = clock::now();
    // Sleeping and being woken can cost more than a small batch.
    while ((consumer_helps_ || producers_.empty()) && !cell(taken_) && has_work())
      make_next(lock, own_reader_);
    arrived_.wait(lock, [this] { return cell(taken_).has_value(); });
    const std::chrono::nanoseconds waited = clock::now() - since;
    stats_.consumer_wait += waited;
    waits_->nanoseconds += waited.count();
  }
  batch_outcome outcome = *std::exchange(cell(taken_++), std::nullopt);
  // A wake-up can cost more than a small batch, so producers sleep until there is room for
  // several, as long as that leaves one batch in hand for each of them.
  const bool wake =
      has_work() && claimed_ - taken_ <= std::max(std::ssize(producers_), std::ssize(ready_) / 2);
  lock.unlock();
  if (wake) room_.notify_one();
  return outcome;
}

void pipeline::hand_over(const pass& plan, std::int64_t index) {
  const std::scoped_lock lock(mutex_);
  require_current(plan);
  position_.batches = index + 1;
  ++stats_.batches;
}

std::int64_t pipeline::depth_for(const epoch_plan& plan) const {
  if (stats_.threads == 0) return 1;
  constexpr std::size_t small_ring = std::size_t{2} << 20U;
  const std::size_t fitting = small_ring / std::max(plan.offsets.back(), small_ring / 16);
  return recipe_.options().depth.value_or(
      std::max(2 * (stats_.threads + 1), static_cast<int>(fitting)));
}

void pipeline::require_threads() const {
  if (threads_in_) threads_in_->require("prefetch queue");
}

void pipeline::require_current(const pass& plan) const {
  if (pass_ != plan) {
    fail("this pass over epoch ", plan->epoch, " was ended by a later pass or a seek(): a queue ",
         "serves one loop at a time, so give a nested loop its own queue");
  }
}

void pipeline::abandon() noexcept {
  pass_ = nullptr;
  for (auto& outcome : ready_) outcome.reset();
  abandoned_ += std::exchange(making_, 0);
}

void pipeline::produce() {
  ::pthread_setname_np(::pthread_self(), "drover-prefetch");
  recipe::reader reader;
  std::unique_lock lock(mutex_);
  while (!closing_) {
    if (has_work()) {
      make_next(lock, reader);
      continue;
    }
    const std::weak_ptr<const epoch_plan> held_up = has_more() ? pass_ : nullptr;
    const clock::time_point since = clock::now();
    room_.wait(lock);
    if (pass_ && held_up.lock() == pass_) stats_.producer_wait += clock::now() - since;
  }
}

void pipeline::make_next(std::unique_lock<std::mutex>& lock, recipe::reader& reader) {
  const pass plan = pass_;
  const std::shared_ptr<slot_ring> ring = ring_;
  const std::int64_t index = claimed_++;
  ++making_;
  const bool more = has_work();
  lock.unlock();
  if (more) room_.notify_one();

  batch_outcome outcome;
  bool extra = false;
  try {
    std::shared_ptr<std::byte> slot = ring->try_acquire();
    extra = !slot;
    if (extra) slot = allocate_pages(plan->offsets.back());
    outcome.batch = recipe_.make(*plan, index, slot, reader);
  } catch (...) {
    outcome.failure = std::current_exception();
  }

  lock.lock();
  stats_.extra_batches += extra ? 1 : 0;
  if (pass_ != plan) {
    --abandoned_;
    return;
  }
  --making_;
  cell(index) = std::move(outcome);
  if (index == taken_) {
    lock.unlock();  // or the consumer would wake only to wait for the mutex
    arrived_.notify_one();
    lock.lock();
  }
}

std::shared_ptr<pipeline> make_pipeline(recipe steps, bool consumer_helps) {
  return {new pipeline(std::move(steps), consumer_helps), [](pipeline* line) {
            if (!line->is_inherited()) delete line;
          }};
}

}  // namespace drover::detail
