#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "simulator/operation.hpp"

namespace simulator {

/// Runs the work of all of a process's streams in the least convenient order that CUDA allows: as
/// late as possible, and the newest first. So a missing wait spoils a result every time, and not
/// now and then. Thread-safe.
class backlog {
 public:
  void add(const void* stream, std::vector<point> after, std::function<void()> run) {
    const std::scoped_lock lock(mutex_);
    queues_[stream].push_back({++added_, std::move(after), std::move(run)});
    if (++size_ > capacity) run_newest();
  }

  void run_one() {
    const std::scoped_lock lock(mutex_);
    run_newest();
  }

 private:
  static constexpr std::size_t capacity = 1024;  // a real launch blocks when its queue is full

  struct entry {
    std::uint64_t number;
    std::vector<point> after;
    std::function<void()> run;
  };

  void run_newest() {
    auto newest = queues_.end();
    for (auto each = queues_.begin(); each != queues_.end(); ++each) {
      const entry& head = each->second.front();
      if (!std::ranges::all_of(head.after, &point::reached)) continue;
      if (newest == queues_.end() || head.number > newest->second.front().number) newest = each;
    }
    if (newest == queues_.end()) return;
    const entry next = std::move(newest->second.front());
    newest->second.pop_front();
    if (newest->second.empty()) queues_.erase(newest);
    --size_;
    next.run();
  }

  std::mutex mutex_;
  std::map<const void*, std::deque<entry>> queues_;  // none is empty
  std::uint64_t added_ = 0;
  std::size_t size_ = 0;
};

}  // namespace simulator
