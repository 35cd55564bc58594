#pragma once

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include <drover/os/error.hpp>
#include <drover/os/this_process.hpp>
#include <drover/prefetch/detail/data_waits.hpp>
#include <drover/prefetch/detail/recipe.hpp>
#include <drover/prefetch/detail/ring.hpp>
#include <drover/prefetch/queue_position.hpp>
#include <drover/prefetch/queue_stats.hpp>

namespace drover::detail {

/// A batch, or the reason that there is none.
struct batch_outcome {
  host_batch batch;
  std::exception_ptr failure;
};

/// The batches that the consumer's side holds at most: three that a device may be copying, and one
/// on its way there.
inline constexpr std::int64_t consumer_slots = 4;

/// Runs a recipe on producer threads and hands the batches to one consumer, in order. A pass is
/// known by its plan, and starting one ends the one before. Producers sleep when there is nothing
/// to do, and never wait for a slot. `position` and `stats` are for any thread.
class pipeline {
 public:
  using pass = std::shared_ptr<const epoch_plan>;

  /// With `consumer_helps`, a consumer whose batch is not ready makes one itself, if any is left.
  pipeline(recipe steps, bool consumer_helps)
      : recipe_(std::move(steps)), consumer_helps_(consumer_helps) {
    const queue_options& options = recipe_.options();
    if (options.threads.value_or(0) < 0 || options.depth.value_or(1) < 1) {
      fail("a queue needs threads of 0 or more and a depth of 1 or more; leave them unset for the ",
           "defaults");
    }
    // The consumer is one of the threads in the budget.
    constexpr std::size_t most_by_default = 4;
    stats_.threads = options.threads
                         ? *options.threads
                         : static_cast<int>(std::min(usable_cpus() - 1, most_by_default));
  }
  pipeline(const pipeline&) = delete;
  pipeline& operator=(const pipeline&) = delete;

  ~pipeline() {
    {
      const std::scoped_lock lock(mutex_);
      closing_ = true;
    }
    room_.notify_all();
    for (std::thread& producer : producers_) producer.join();
  }

  [[nodiscard]] const recipe& steps() const noexcept { return recipe_; }
  [[nodiscard]] const std::shared_ptr<slot_ring>& ring() const noexcept { return ring_; }

  /// What a device keeps from one pass to the next.
  [[nodiscard]] const std::shared_ptr<void>& attachment() const noexcept { return attachment_; }
  void attach(std::shared_ptr<void> attachment, std::size_t pinned_bytes) {
    attachment_ = std::move(attachment);
    const std::scoped_lock lock(mutex_);
    stats_.pinned_bytes = pinned_bytes;
  }

  [[nodiscard]] queue_stats stats() const {
    const std::scoped_lock lock(mutex_);
    return stats_;
  }

  /// For the consumer's thread.
  [[nodiscard]] std::function<void()>& between_batches() noexcept { return between_batches_; }

  [[nodiscard]] queue_position position() const {
    const std::scoped_lock lock(mutex_);
    return position_;
  }

  void seek(queue_position to) {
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

  /// The batch with which a pass would start.
  [[nodiscard]] std::int64_t first_batch(const epoch_plan& plan) const noexcept {
    return resuming_ && position_.epoch == plan.epoch ? std::min(position_.batches, plan.batches)
                                                      : 0;
  }

  void start(const pass& plan) {
    const std::int64_t first = first_batch(*plan);
    const std::int64_t depth = std::clamp<std::int64_t>(plan->batches, 1, depth_for(*plan));
    const auto slots = static_cast<std::size_t>(depth + consumer_slots);
    std::shared_ptr<slot_ring> ring = ring_;
    if (!ring || ring->slots() < slots || ring->slot_bytes() < plan->offsets.back()) {
      attach(nullptr, 0);
      ring = std::make_shared<slot_ring>(slots, plan->offsets.back());
    }
    while (std::ssize(producers_) < stats_.threads) producers_.emplace_back([this] { produce(); });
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
    room_.notify_one();
  }

  /// Ends the pass, unless another has.
  void stop(const pass& plan) noexcept {
    const std::scoped_lock lock(mutex_);
    if (pass_ == plan) abandon();
  }

  /// Whether the pass has a next batch that `take` would not have to wait for.
  [[nodiscard]] bool has_ready(const pass& plan) {
    const std::scoped_lock lock(mutex_);
    return pass_ == plan && taken_ != plan->batches && (producers_.empty() || cell(taken_));
  }

  /// The pass's next batch, which must exist. Taking it does not move the position.
  [[nodiscard]] batch_outcome take(const pass& plan) {
    std::unique_lock lock(mutex_);
    require_current(plan);
    if (!cell(taken_)) {
      const clock::time_point since = clock::now();
      // Sleeping and being woken can cost more than a small batch.
      while ((consumer_helps_ || producers_.empty()) && !cell(taken_) && has_work())
        make_next(lock, own_reader_);
      arrived_.wait(lock, [this] { return cell(taken_).has_value(); });
      charge(stats_.consumer_wait, waits_->consumer_nanoseconds, since);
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

  /// Records that the consumer has been handed batch `index`.
  void hand_over(const pass& plan, std::int64_t index) {
    const std::scoped_lock lock(mutex_);
    require_current(plan);
    position_.batches = index + 1;
    ++stats_.batches;
  }

 private:
  using clock = std::chrono::steady_clock;

  [[nodiscard]] std::int64_t depth_for(const epoch_plan& plan) const {
    if (stats_.threads == 0) return 1;
    constexpr std::size_t small_ring = std::size_t{2} << 20U;
    const std::size_t fitting = small_ring / std::max(plan.offsets.back(), small_ring / 16);
    return recipe_.options().depth.value_or(
        std::max(2 * (stats_.threads + 1), static_cast<int>(fitting)));
  }

  // The rest need the mutex, but for `produce`.

  void require_current(const pass& plan) const {
    if (pass_ != plan) {
      fail("this pass over epoch ", plan->epoch, " was ended by a later pass or a seek(): a queue ",
           "serves one loop at a time, so give a nested loop its own queue");
    }
  }

  std::optional<batch_outcome>& cell(std::int64_t index) noexcept {
    return ready_[static_cast<std::size_t>(index) % ready_.size()];
  }

  [[nodiscard]] bool has_more() const noexcept { return pass_ && claimed_ != pass_->batches; }

  [[nodiscard]] bool has_work() const noexcept {
    return has_more() && claimed_ - taken_ + abandoned_ < std::ssize(ready_);
  }

  void abandon() noexcept {
    pass_ = nullptr;
    for (auto& outcome : ready_) outcome.reset();
    abandoned_ += std::exchange(making_, 0);
  }

  static void charge(std::chrono::nanoseconds& own, std::atomic<std::int64_t>& process,
                     clock::time_point since) noexcept {
    const std::chrono::nanoseconds waited = clock::now() - since;
    own += waited;
    process += waited.count();
  }

  void produce() {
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
      if (pass_ && held_up.lock() == pass_) {
        charge(stats_.producer_wait, waits_->producer_nanoseconds, since);
      }
    }
  }

  /// Makes the next batch, with the mutex released meanwhile.
  void make_next(std::unique_lock<std::mutex>& lock, recipe::reader& reader) {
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

  const recipe recipe_;
  const bool consumer_helps_;
  data_waits* waits_ = &process_wide<data_waits>();

  // The consumer's alone.
  std::vector<std::thread> producers_;
  recipe::reader own_reader_;
  std::shared_ptr<void> attachment_;
  bool resuming_ = false;
  std::function<void()> between_batches_;

  mutable std::mutex mutex_;
  std::condition_variable room_;     // for producers
  std::condition_variable arrived_;  // for the consumer
  pass pass_;
  std::shared_ptr<slot_ring> ring_;
  std::vector<std::optional<batch_outcome>> ready_;  // as long as the depth
  std::int64_t claimed_ = 0;                         // the next batch to make
  std::int64_t taken_ = 0;                           // the next batch to take
  std::int64_t making_ = 0;                          // batches being made for this pass
  std::int64_t abandoned_ = 0;                       // and for earlier ones: they hold slots too
  bool closing_ = false;
  queue_position position_;
  queue_stats stats_;
};

}  // namespace drover::detail
