#pragma once

// Work that runs later, in order.

#include <pthread.h>

#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "simulator/backlog.hpp"
#include "simulator/operation.hpp"

namespace simulator {

class stream {
 public:
  /// A `blocking` stream takes turns with the default stream. Its work is left to `lazy`, or with
  /// none runs on a thread of its own.
  stream(bool blocking, backlog* lazy) : blocking_(blocking), lazy_(lazy) {
    if (lazy != nullptr) progress_->help = [lazy] { lazy->run_one(); };
  }
  stream(const stream&) = delete;
  stream& operator=(const stream&) = delete;
  ~stream() {
    end().wait();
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
    if (lazy_ != nullptr) return defer(std::move(next));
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
  void defer(operation next) {
    {
      const std::scoped_lock lock(progress_->mutex);
      ++queued_;
    }
    std::vector<point> after = std::exchange(next.after, {});
    next.delay = {};
    lazy_->add(this, std::move(after), [this, next = std::move(next)]() mutable {
      perform(std::move(next));
      const std::scoped_lock lock(progress_->mutex);
      ++progress_->done;
    });
  }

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
  backlog* lazy_;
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
