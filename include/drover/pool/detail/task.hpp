#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <variant>
#include <vector>

#include <drover/pool/attempt.hpp>
#include <drover/pool/detail/crash_report.hpp>
#include <drover/pool/detail/protocol.hpp>
#include <drover/pool/detail/signature.hpp>
#include <drover/pool/options.hpp>
#include <drover/pool/task_error.hpp>

namespace drover::detail {

class task;

/// Runs a pool's tasks: in worker processes, or for debugging in this one. Thread-safe.
class DROVER_VISIBLE engine {
 public:
  engine() = default;
  engine(const engine&) = delete;
  engine& operator=(const engine&) = delete;
  virtual ~engine() = default;

  /// The tasks enter the queue together.
  virtual void submit(std::vector<std::shared_ptr<task>> tasks) = 0;
  virtual void cancel(task_id id, seconds grace) = 0;
  virtual void request_stop() = 0;
  [[nodiscard]] virtual bool stop_requested() const noexcept = 0;
  /// Gives every task an outcome and ends every worker. Called once, last.
  virtual void shut_down() noexcept = 0;

  /// How many tasks have no outcome yet.
  [[nodiscard]] std::atomic<std::size_t>& unfinished() noexcept { return unfinished_; }

 private:
  std::atomic<std::size_t> unfinished_{0};
};

/// A failure whose stack is not yet symbolised. That is slow, so whoever asks for it pays.
struct pending_failure {
  failure_record record;
  std::vector<stack_frame> frames{};
};

using task_outcome = std::variant<parcel, pending_failure>;

/// What is fixed when a task is submitted. Every option has been given its value.
struct task_spec {
  task_id id = 0;
  call work{};
  task_options options{};
  task_id gang = 0;  ///< the first of the tasks that must start together
  bool own_gpu = false;
};

/// What a future shares with the engine. All but `spec` is thread-safe.
class task {
 public:
  task(task_spec spec, std::weak_ptr<engine> runner)
      : spec_(std::move(spec)), runner_(std::move(runner)) {}

  [[nodiscard]] const task_spec& spec() const noexcept { return spec_; }

  /// For the engine, exactly once.
  void complete(engine& runner, task_outcome result) {
    spec_.work.arguments = {};
    std::unique_lock lock(mutex_);
    if (auto* failed = std::get_if<pending_failure>(&result)) {
      failed->record.task = spec_.id;
      failed->record.name = spec_.options.name;
      failed->record.attempts = attempts_.size();
    }
    outcome_ = std::move(result);
    ended_.store(true, std::memory_order_relaxed);  // a hint; the mutex orders the outcome
    // Under the lock, so that whoever sees one of the two changes can count on the other.
    if (--runner.unfinished() == 0) runner.unfinished().notify_all();
    const auto observers = std::exchange(observers_, {});
    lock.unlock();
    completed_.notify_all();
    for (const auto& observer : observers) observer();
  }

  template <class Edit>
  void edit_attempts(Edit edit) {
    const std::scoped_lock lock(mutex_);
    edit(attempts_);
  }

  [[nodiscard]] std::vector<attempt> attempts() const {
    const std::scoped_lock lock(mutex_);
    return attempts_;
  }

  /// Returns whether there is an outcome.
  bool wait(std::optional<seconds> limit) const {  // NOLINT(modernize-use-nodiscard)
    std::unique_lock lock(mutex_);
    const auto done = [&] { return outcome_.has_value(); };
    if (!limit) completed_.wait(lock, done);
    return done() || (*limit > seconds::zero() &&
                      completed_.wait_for(lock, std::min(*limit, seconds(1e9)), done));
  }

  /// Waits, then hands over the result or throws `task_error`.
  parcel take() {
    linger();
    std::unique_lock lock(mutex_);
    completed_.wait(lock, [&] { return outcome_.has_value(); });
    if (auto* result = std::get_if<parcel>(&*outcome_)) return std::move(*result);
    pending_failure failed = std::get<pending_failure>(*outcome_);
    lock.unlock();
    failed.record.stack_trace = format_stack_trace(failed.frames);
    throw task_error(std::move(failed.record));
  }

  /// Why the task failed; empty if it has succeeded or is unfinished.
  [[nodiscard]] std::optional<failure_record> failure_so_far() const {
    const std::scoped_lock lock(mutex_);
    const auto* failed = outcome_ ? std::get_if<pending_failure>(&*outcome_) : nullptr;
    return failed != nullptr ? std::optional(failed->record) : std::nullopt;
  }

  /// Calls `observer` now if there is an outcome, and otherwise on the engine's thread, which it
  /// must not block.
  void when_complete(std::function<void()> observer) {
    std::unique_lock lock(mutex_);
    if (!outcome_) return observers_.push_back(std::move(observer));
    lock.unlock();
    observer();
  }

  void cancel(seconds grace) const {
    if (const auto runner = runner_.lock()) runner->cancel(spec_.id, grace);
  }

 private:
  /// Waking a thread costs as much as a short task, so whoever awaits a pool's only one stays awake
  /// for a moment. With more tasks the processor has better things to do.
  void linger() const {
    const auto ended = [this] { return ended_.load(std::memory_order_relaxed); };
    if (ended()) return;
    if (const auto runner = runner_.lock(); !runner || runner->unfinished() > 1) return;
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(60);
    while (!ended() && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
  }

  task_spec spec_;
  std::weak_ptr<engine> runner_;
  mutable std::mutex mutex_;
  mutable std::condition_variable completed_;
  std::optional<task_outcome> outcome_;
  std::atomic<bool> ended_{false};
  std::vector<attempt> attempts_;
  std::vector<std::function<void()>> observers_;
};

/// The record of a task that was stopped from outside.
inline failure_record stopped_record(failure kind) {
  return {.kind = kind,
          .summary = kind == failure::cancelled ? "was cancelled" : "was interrupted"};
}

}  // namespace drover::detail
