#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include <drover/pool/channel.hpp>
#include <drover/pool/future.hpp>
#include <drover/pool/options.hpp>

namespace drover::detail {

/// Lets one thread sleep until any of several tasks ends or a channel gets a message. The first
/// wait does not sleep.
class event_waiter {
 public:
  template <class T>
  void watch(const future<T>& pending) const {
    future_access::task_of(pending)->when_complete(waker());
  }

  /// A message of a channel that this process made, if it has one. If not, the next ends a wait.
  template <class T>
  [[nodiscard]] std::optional<T> take(const channel<T>& line) const {
    channel_queue& queue = *line.port_->queue();
    parcel message;
    if (queue.receive(message, seconds::zero()) != protocol::answer::done) {
      queue.on_next_change(state_.get(), waker());
      // One may have come in between.
      if (queue.receive(message, seconds::zero()) != protocol::answer::done) return std::nullopt;
    }
    return unpack<T>(message);
  }

  /// Returns at once if something has happened since the last wait.
  void wait(seconds limit) const {
    std::unique_lock lock(state_->mutex);
    state_->changed.wait_for(lock, limit, [&] { return state_->happened; });
    state_->happened = false;
  }

 private:
  struct state {
    std::mutex mutex;
    std::condition_variable changed;
    bool happened = true;
  };

  [[nodiscard]] std::function<void()> waker() const {
    return [shared = state_] {
      {
        const std::scoped_lock lock(shared->mutex);
        shared->happened = true;
      }
      shared->changed.notify_one();
    };
  }

  std::shared_ptr<state> state_ = std::make_shared<state>();
};

}  // namespace drover::detail
