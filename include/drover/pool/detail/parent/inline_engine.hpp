#pragma once

#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include <drover/pool/detail/task/execute.hpp>
#include <drover/pool/detail/task/pool_config.hpp>
#include <drover/pool/detail/task/task.hpp>
#include <drover/pool/detail/task/task_context.hpp>

namespace drover::detail {

/// Runs tasks one at a time on a thread of this process, where a debugger or a sanitizer sees
/// them. Arguments and results are serialised as usual. Nothing can be killed, so there are no
/// timeouts, and a crash ends the program.
class inline_engine final : public engine {
 public:
  explicit inline_engine(std::shared_ptr<const pool_config> config)
      : config_(std::move(config)), thread_([this] { serve(); }) {}

  void submit(std::vector<std::shared_ptr<task>> tasks) override {
    const std::scoped_lock lock(mutex_);
    for (auto& fresh : tasks) waiting_.push_back(std::move(fresh));
    changed_.notify_one();
  }

  void cancel(task_id id, seconds /*grace*/) override {
    const std::scoped_lock lock(mutex_);
    if (running_ == id) return stop_running(failure::cancelled);
    const auto found = std::ranges::find(waiting_, id, [](const auto& t) { return t->spec().id; });
    if (found == waiting_.end()) return;
    (*found)->complete(*this, pending_failure{stopped_record(failure::cancelled)});
    waiting_.erase(found);
  }

  void request_stop() override {
    const std::scoped_lock lock(mutex_);
    stop_requested_ = true;
    stop_running(failure::interrupted);
  }

  [[nodiscard]] bool stop_requested() const noexcept override { return stop_requested_; }

  void shut_down() noexcept override {
    std::unique_lock lock(mutex_);
    closing_ = true;
    stop_running(failure::cancelled);
    changed_.notify_one();
    lock.unlock();
    thread_.join();
  }

 private:
  void stop_running(failure kind) {
    if (running_ == 0 || stopped_) return;
    stopped_ = kind;
    current_task().inline_stop_ticket = running_;
  }

  void serve() {
    std::unique_lock lock(mutex_);
    for (;;) {
      changed_.wait(lock, [this] { return closing_ || !waiting_.empty(); });
      if (waiting_.empty()) break;
      const std::shared_ptr<task> next = std::move(waiting_.front());
      waiting_.pop_front();
      if (closing_ || stop_requested_) {
        next->complete(*this, pending_failure{stopped_record(
                                  stop_requested_ ? failure::interrupted : failure::cancelled)});
        continue;
      }
      running_ = next->spec().id;
      current_task().inline_stop_ticket = 0;
      task_outcome result;
      std::uint64_t attempt = 0;
      do {
        lock.unlock();
        result = run(*next, ++attempt);
        lock.lock();
      } while (result.index() != 0 && !stopped_ &&
               attempt <= next->spec().options.retries.value_or(0));
      if (stopped_ && result.index() != 0) result = pending_failure{stopped_record(*stopped_)};
      running_ = 0;
      stopped_.reset();
      next->complete(*this, std::move(result));
    }
    state_.reset();
  }

  task_outcome run(task& current, std::uint64_t number) {
    const task_spec& spec = current.spec();
    current.begin_attempt({.pid = ::getpid()});
    if (config_->options.fresh_workers) state_.reset();
    task_outcome result;
    if (config_->setup && !state_)
      result = invoke(*config_->setup, 0, 1, derive_seed(config_->options.seed, 0));
    auto* failed = std::get_if<pending_failure>(&result);
    if (failed != nullptr) {
      failed->record.kind = failure::setup;
    } else {
      result = invoke(spec.work, spec.id, number, spec.options.seed.value_or(0));
      failed = std::get_if<pending_failure>(&result);
    }
    current.end_attempt(failed != nullptr ? std::optional(failed->record.kind) : std::nullopt);
    return result;
  }

  task_outcome invoke(const call& work, task_id id, std::uint64_t number, std::uint64_t seed) {
    task_context& context = current_task();
    context.stop_ticket = &context.inline_stop_ticket;
    context.ticket = id != 0 ? id : UINT64_MAX;
    const auto& gpus = config_->devices.positions;
    context.inline_gpu = gpus.empty() ? -1 : static_cast<int>(gpus.front());
    context.id = id;
    context.attempt = number;
    context.seed = seed;
    context.running = true;
    parcel result;
    const auto thrown = guarded([&] {
      if (framework().seed != nullptr) framework().seed(seed);
      result = work.entry(work.arguments, state_);
    });
    exit_if_forked(home_, thrown);
    context.running = false;
    if (!thrown) return result;
    pending_failure failed{.record = record_of(*thrown)};
    failed.record.pid = ::getpid();
    return failed;
  }

  std::shared_ptr<const pool_config> config_;
  home_process home_;
  std::shared_ptr<void> state_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::shared_ptr<task>> waiting_;
  task_id running_ = 0;
  std::optional<failure> stopped_;  // why the running task was asked to stop
  bool closing_ = false;
  std::atomic<bool> stop_requested_{false};
  std::thread thread_;
};

}  // namespace drover::detail
