#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <iterator>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include <drover/os/this_process.hpp>
#include <drover/pool/future.hpp>
#include <drover/pool/options.hpp>

namespace drover {

/// Gives futures back in the order in which their tasks end. It is an input range of ready
/// futures, and more may be pushed while it is being read. For one thread at a time.
template <class T>
class completion_queue {
 public:
  class iterator {
   public:
    using value_type = future<T>;
    using difference_type = std::ptrdiff_t;

    explicit iterator(completion_queue& queue) : queue_(&queue) { ++*this; }
    future<T>& operator*() const { return queue_->current_; }
    iterator& operator++() {
      queue_->current_ = queue_->pop().value_or(future<T>());
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return !queue_->current_.valid(); }

   private:
    completion_queue* queue_;
  };

  /// Adds a future, whose task may have ended already. Throws `error` if it is not `valid()`.
  void push(future<T> pending) {
    const auto task = detail::future_access::task_of(pending);
    pending_.emplace(++last_key_, std::move(pending));
    task->when_complete([ended = ended_, key = last_key_] {
      const std::scoped_lock lock(ended->mutex);
      ended->keys.push_back(key);
      ended->changed.notify_one();
    });
  }

  /// Waits for the next task to end. Returns nothing if none is left, or if `limit` passes.
  [[nodiscard]] std::optional<future<T>> pop(std::optional<seconds> limit = {}) {
    if (pending_.empty()) return std::nullopt;
    ended_->home.require("completion queue");
    std::unique_lock lock(ended_->mutex);
    const auto any = [&] { return !ended_->keys.empty(); };
    if (!limit) {
      ended_->changed.wait(lock, any);
    } else if (!ended_->changed.wait_for(lock, std::min(*limit, seconds(1e9)), any)) {
      return std::nullopt;
    }
    auto node = pending_.extract(ended_->keys.front());
    ended_->keys.pop_front();
    return std::move(node.mapped());
  }

  /// Whether every future that was pushed has been given back.
  [[nodiscard]] bool empty() const noexcept { return pending_.empty(); }

  [[nodiscard]] iterator begin() { return iterator(*this); }
  [[nodiscard]] std::default_sentinel_t end() const noexcept { return {}; }

 private:
  struct ended_tasks {
    detail::home_process home;
    std::mutex mutex;
    std::condition_variable changed;
    std::deque<std::uint64_t> keys;
  };

  std::shared_ptr<ended_tasks> ended_ = std::make_shared<ended_tasks>();
  std::map<std::uint64_t, future<T>> pending_;
  std::uint64_t last_key_ = 0;
  future<T> current_;
};

static_assert(std::input_iterator<completion_queue<int>::iterator>);

/// Takes futures, and gives them back in the order in which their tasks end:
///
///     for (auto& done : as_completed(pool.map<train>(configs))) use(done.get());
template <class T>
[[nodiscard]] completion_queue<T> as_completed(std::vector<future<T>>&& futures) {
  // Those that have ended already go in the order in which they did.
  std::vector<std::pair<std::chrono::steady_clock::time_point, std::size_t>> order;
  order.reserve(futures.size());
  for (std::size_t i = 0; i < futures.size(); ++i) {
    order.emplace_back(detail::future_access::task_of(futures[i])->completed_at(), i);
  }
  std::ranges::sort(order);
  completion_queue<T> queue;
  for (const auto& [ended, i] : order) queue.push(std::move(futures[i]));
  return queue;
}

template <class T>
void as_completed(std::vector<future<T>>&) = delete;  // It takes the futures: std::move them.

}  // namespace drover
