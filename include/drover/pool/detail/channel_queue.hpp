#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include <drover/pool/detail/parcel.hpp>
#include <drover/pool/detail/protocol.hpp>
#include <drover/pool/options.hpp>
#include <drover/pool/this_task.hpp>

namespace drover::detail {

class channel_queue;

/// A channel as one process sees it: the queue itself, or in a worker the way to the parent's.
class DROVER_VISIBLE channel_port {
 public:
  channel_port() = default;
  channel_port(const channel_port&) = delete;
  channel_port& operator=(const channel_port&) = delete;
  virtual ~channel_port() = default;

  /// Takes `message` only if the answer is `done`.
  virtual protocol::answer send(parcel& message, std::optional<seconds> timeout) = 0;
  virtual protocol::answer receive(parcel& message, std::optional<seconds> timeout) = 0;
  virtual void close() = 0;
  /// The queue, if it is in this process.
  virtual channel_queue* queue() noexcept { return nullptr; }
};

/// A bounded queue of parcels. Its lock never leaves this process. Thread-safe.
class channel_queue final : public channel_port {
 public:
  explicit channel_queue(std::size_t capacity) : capacity_(capacity) {}

  protocol::answer send(parcel& message, std::optional<seconds> timeout) override {
    std::unique_lock lock(mutex_);
    const auto waited = wait(lock, timeout, [&] { return messages_.size() < capacity_; });
    if (closed_) return protocol::answer::closed;
    if (waited != protocol::answer::done) return waited;
    messages_.push_back(std::move(message));
    announce(lock);
    return protocol::answer::done;
  }

  protocol::answer receive(parcel& message, std::optional<seconds> timeout) override {
    std::unique_lock lock(mutex_);
    const auto waited = wait(lock, timeout, [&] { return !messages_.empty(); });
    if (messages_.empty()) return closed_ ? protocol::answer::closed : waited;
    message = std::move(messages_.front());
    messages_.pop_front();
    announce(lock);
    return protocol::answer::done;
  }

  void close() override {
    std::unique_lock lock(mutex_);
    closed_ = true;
    announce(lock);
  }

  channel_queue* queue() noexcept override { return this; }

  /// Calls `observer` once, after the next change, in place of any that `key` gave before.
  /// Observers are called oldest first, so workers that wait are served in turn.
  void on_next_change(const void* key, std::function<void()> observer) {
    const std::scoped_lock lock(mutex_);
    auto place = std::ranges::find(observers_, key, &watcher::first);
    if (place == observers_.end()) place = observers_.insert(place, {key, nullptr});
    place->second = std::move(observer);
  }

 private:
  using watcher = std::pair<const void*, std::function<void()>>;

  template <class Ready>
  protocol::answer wait(std::unique_lock<std::mutex>& lock, std::optional<seconds> timeout,
                        Ready ready) {
    using clock = std::chrono::steady_clock;
    const auto start = clock::now();
    while (!closed_ && !ready()) {
      const seconds left = timeout ? *timeout - seconds(clock::now() - start) : seconds(3600);
      if (left <= seconds::zero()) return protocol::answer::timed_out;
      // A task that waits on a queue in its own process hears of a stop only by asking.
      if (this_task::stop_requested()) return protocol::answer::stopped;
      changed_.wait_for(lock, std::min(left, seconds(current_task().running ? 0.1 : 3600)));
    }
    return protocol::answer::done;
  }

  void announce(std::unique_lock<std::mutex>& lock) {
    const auto observers = std::exchange(observers_, {});
    changed_.notify_all();
    lock.unlock();
    for (const auto& [key, observer] : observers) observer();
  }

  std::size_t capacity_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<parcel> messages_;
  std::vector<watcher> observers_;
  bool closed_ = false;
};

}  // namespace drover::detail
