#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <functional>
#include <mutex>
#include <optional>
#include <utility>

#include <drover/pool/detail/task/channel_queue.hpp>
#include <drover/pool/detail/wire/ids.hpp>
#include <drover/pool/detail/wire/parcel.hpp>
#include <drover/pool/options.hpp>
#include <drover/pool/this_task.hpp>

namespace drover::detail {

template <class Ready>
protocol::answer channel_queue::wait(std::unique_lock<std::mutex>& lock,
                                     std::optional<seconds> timeout, Ready ready) {
  using clock = std::chrono::steady_clock;
  const auto start = clock::now();
  while (!closed_ && !ready()) {
    const seconds left = timeout ? *timeout - seconds(clock::now() - start) : seconds(3600);
    if (left <= seconds::zero()) return protocol::answer::timed_out;
    // A task that waits on a queue in its own process hears of a stop only by asking.
    if (current_task().stop_is_due()) return protocol::answer::stopped;
    changed_.wait_for(lock, std::min(left, seconds(current_task().running ? 0.1 : 3600)));
  }
  return protocol::answer::done;
}

channel_queue::channel_queue(std::size_t capacity) : capacity_(capacity) {}

protocol::answer channel_queue::send(parcel& message, std::optional<seconds> timeout) {
  home_.require("channel");
  std::unique_lock lock(mutex_);
  const auto waited = wait(lock, timeout, [&] { return messages_.size() < capacity_; });
  if (closed_) return protocol::answer::closed;
  if (waited != protocol::answer::done) return waited;
  messages_.push_back(std::move(message));
  announce(lock);
  return protocol::answer::done;
}

protocol::answer channel_queue::receive(parcel& message, std::optional<seconds> timeout) {
  home_.require("channel");
  std::unique_lock lock(mutex_);
  const auto waited = wait(lock, timeout, [&] { return !messages_.empty(); });
  if (messages_.empty()) return closed_ ? protocol::answer::closed : waited;
  message = std::move(messages_.front());
  messages_.pop_front();
  announce(lock);
  return protocol::answer::done;
}

void channel_queue::close() {
  if (!home_.is_here()) return;  // a destructor may ask, and it is not the child's to close
  std::unique_lock lock(mutex_);
  closed_ = true;
  announce(lock);
}

void channel_queue::on_next_change(const void* key, std::function<void()> observer) {
  const std::scoped_lock lock(mutex_);
  auto place = std::ranges::find(observers_, key, &watcher::first);
  if (place == observers_.end()) place = observers_.insert(place, {key, nullptr});
  place->second = std::move(observer);
}

void channel_queue::announce(std::unique_lock<std::mutex>& lock) {
  const auto observers = std::exchange(observers_, {});
  changed_.notify_all();
  lock.unlock();
  for (const auto& [key, observer] : observers) observer();
}

}  // namespace drover::detail
