#pragma once

// Work that runs later, in order, on a thread of its own.

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace simulator {

/// A device allocation or a host registration.
struct region {
  std::byte* start = nullptr;
  std::size_t size = 0;
  std::atomic<int> in_flight{0};
};

/// How far a stream has got. It outlives the stream.
struct progress {
  std::mutex mutex;
  std::condition_variable advanced;
  std::uint64_t done = 0;
};

/// A point in a stream's work. The default one has been reached.
struct point {
  std::shared_ptr<progress> of{};
  std::uint64_t ticket = 0;

  [[nodiscard]] bool reached() const {
    if (!of) return true;
    const std::scoped_lock lock(of->mutex);
    return of->done >= ticket;
  }

  void wait() const {
    if (!of) return;
    std::unique_lock lock(of->mutex);
    of->advanced.wait(lock, [&] { return of->done >= ticket; });
  }
};

struct operation {
  std::vector<point> after{};
  std::chrono::microseconds delay{0};
  std::function<void()> body{};
  std::vector<std::shared_ptr<region>> uses{};
  bool may_block = false;  ///< so `abandon` does not wait for it
};

class stream {
 public:
  /// A `blocking` stream takes turns with the default stream.
  explicit stream(bool blocking) : blocking_(blocking) {}
  stream(const stream&) = delete;
  stream& operator=(const stream&) = delete;
  ~stream() {
    {
      const std::scoped_lock lock(progress_->mutex);
      closing_ = true;
    }
    arrived_.notify_one();
    if (thread_.joinable()) thread_.join();
  }

  [[nodiscard]] bool blocking() const noexcept { return blocking_; }

  void push(operation next) {
    for (const auto& used : next.uses) ++used->in_flight;
    {
      const std::scoped_lock lock(progress_->mutex);
      queue_.push_back(std::move(next));
      ++queued_;
      if (!thread_.joinable()) start();
    }
    arrived_.notify_one();
  }

  /// After all that has been pushed.
  [[nodiscard]] point end() const {
    const std::scoped_lock lock(progress_->mutex);
    return {progress_, queued_};
  }

  /// Once this returns, no body starts, and none runs but one that may block.
  void abandon() {
    const std::scoped_lock lock(running_);
    abandoned_ = true;
  }

 private:
  // Signals are for the program's own threads.
  void start() {
    sigset_t all{};
    sigset_t before{};
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_SETMASK, &all, &before);
    thread_ = std::thread([this] { run(); });
    ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }

  void run() {
    std::unique_lock lock(progress_->mutex);
    for (;;) {
      arrived_.wait(lock, [&] { return closing_ || !queue_.empty(); });
      if (queue_.empty()) return;
      operation next = std::move(queue_.front());
      queue_.pop_front();
      lock.unlock();
      perform(std::move(next));
      lock.lock();
      ++progress_->done;
      progress_->advanced.notify_all();
    }
  }

  // By value, so that what the body captured is gone before the operation counts as done.
  void perform(operation next) {  // NOLINT(performance-unnecessary-value-param)
    for (const point& earlier : next.after) earlier.wait();
    std::this_thread::sleep_for(next.delay);
    if (next.body) {
      std::unique_lock lock(running_);
      const bool wanted = !abandoned_;
      if (next.may_block) lock.unlock();
      if (wanted) next.body();
    }
    for (const auto& used : next.uses) --used->in_flight;
  }

  bool blocking_;
  std::shared_ptr<progress> progress_ = std::make_shared<progress>();
  std::condition_variable arrived_;  // this and the next three are under the progress's mutex
  std::deque<operation> queue_;
  std::uint64_t queued_ = 0;
  bool closing_ = false;
  std::mutex running_;
  bool abandoned_ = false;
  std::thread thread_;
};

}  // namespace simulator
