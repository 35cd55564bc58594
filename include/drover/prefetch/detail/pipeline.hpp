#pragma once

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
#include <vector>

#include <drover/os/linkage.hpp>
#include <drover/os/this_process.hpp>
#include <drover/prefetch/detail/data_waits.hpp>
#include <drover/prefetch/detail/recipe.hpp>
#include <drover/prefetch/detail/ring.hpp>
#include <drover/prefetch/queue_types.hpp>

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
  DROVER_RUNTIME pipeline(recipe steps, bool consumer_helps);
  pipeline(const pipeline&) = delete;
  pipeline& operator=(const pipeline&) = delete;

  DROVER_RUNTIME ~pipeline();

  /// True in a child that was forked after the threads had started, where they are missing.
  [[nodiscard]] bool is_inherited() const noexcept {
    return threads_in_ && !threads_in_->is_here();
  }

  [[nodiscard]] const recipe& steps() const noexcept { return recipe_; }
  [[nodiscard]] const std::shared_ptr<slot_ring>& ring() const noexcept { return ring_; }

  /// What a device keeps from one pass to the next.
  [[nodiscard]] const std::shared_ptr<void>& attachment() const noexcept { return attachment_; }
  DROVER_RUNTIME void attach(std::shared_ptr<void> attachment, std::size_t pinned_bytes);

  [[nodiscard]] DROVER_RUNTIME queue_stats stats() const;

  /// For the consumer's thread.
  [[nodiscard]] std::function<void()>& between_batches() noexcept { return between_batches_; }
  /// How many have started.
  [[nodiscard]] std::int64_t passes() const noexcept { return passes_; }
  /// Called when a pass is about to skip the batches that a `seek` counted.
  [[nodiscard]] std::function<void()>& before_resuming() noexcept { return before_resuming_; }

  [[nodiscard]] DROVER_RUNTIME queue_position position() const;

  /// Whether a loop over batches is in progress.
  [[nodiscard]] DROVER_RUNTIME bool in_pass() const;

  DROVER_RUNTIME void seek(queue_position to);

  /// The batch with which a pass would start.
  [[nodiscard]] DROVER_RUNTIME std::int64_t first_batch(const epoch_plan& plan) const noexcept;

  DROVER_RUNTIME void start(const pass& plan);

  /// Ends the pass, unless another has.
  DROVER_RUNTIME void stop(const pass& plan) noexcept;

  /// Whether the pass has a next batch that `take` would not have to wait for.
  [[nodiscard]] DROVER_RUNTIME bool has_ready(const pass& plan);

  /// The pass's next batch, which must exist. Taking it does not move the position.
  [[nodiscard]] DROVER_RUNTIME batch_outcome take(const pass& plan);

  /// Records that the consumer has been handed batch `index`.
  DROVER_RUNTIME void hand_over(const pass& plan, std::int64_t index);

 private:
  using clock = std::chrono::steady_clock;

  [[nodiscard]] DROVER_RUNTIME std::int64_t depth_for(const epoch_plan& plan) const;

  DROVER_RUNTIME void require_threads() const;

  // The rest need the mutex, but for `produce`.

  DROVER_RUNTIME void require_current(const pass& plan) const;

  std::optional<batch_outcome>& cell(std::int64_t index) noexcept {
    return ready_[static_cast<std::size_t>(index) % ready_.size()];
  }

  [[nodiscard]] bool has_more() const noexcept { return pass_ && claimed_ != pass_->batches; }

  [[nodiscard]] bool has_work() const noexcept {
    return has_more() && claimed_ - taken_ + abandoned_ < std::ssize(ready_);
  }

  DROVER_RUNTIME void abandon() noexcept;

  DROVER_RUNTIME void produce();

  /// Makes the next batch, with the mutex released meanwhile.
  DROVER_RUNTIME void make_next(std::unique_lock<std::mutex>& lock, recipe::reader& reader);

  const recipe recipe_;
  const bool consumer_helps_;
  data_waits* waits_ = &process_wide<data_waits>();

  // The consumer's alone.
  std::vector<std::thread> producers_;
  recipe::reader own_reader_;
  std::shared_ptr<void> attachment_;
  bool resuming_ = false;
  std::int64_t passes_ = 0;
  std::function<void()> between_batches_;
  std::function<void()> before_resuming_;
  std::optional<home_process> threads_in_;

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

DROVER_RUNTIME std::shared_ptr<pipeline> make_pipeline(recipe steps, bool consumer_helps);

}  // namespace drover::detail

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/prefetch/detail/impl/pipeline.ipp>
#endif
