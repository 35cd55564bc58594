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
#include <variant>
#include <vector>

#include <drover/os/linkage.hpp>
#include <drover/os/this_process.hpp>
#include <drover/pool/detail/task/stack_frame.hpp>
#include <drover/pool/detail/wire/ids.hpp>
#include <drover/pool/detail/wire/signature.hpp>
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
  /// Tasks of one function that differ in this are not expected to need the same memory.
  std::uint16_t size_class = 0;
};

/// What a future shares with the engine. All but `spec` is thread-safe.
class task {
 public:
  DROVER_RUNTIME task(task_spec spec, std::weak_ptr<engine> runner);

  [[nodiscard]] const task_spec& spec() const noexcept { return spec_; }

  /// For the engine, exactly once.
  DROVER_RUNTIME void complete(engine& runner, task_outcome result);

  /// Adds an attempt that starts now, and ends it. Its length is that of a steady clock.
  DROVER_RUNTIME void begin_attempt(attempt where);
  DROVER_RUNTIME void end_attempt(std::optional<failure> failed);

  template <class Edit>
  void edit_attempts(Edit edit) {
    const std::scoped_lock lock(mutex_);
    edit(attempts_);
  }

  [[nodiscard]] DROVER_RUNTIME std::vector<attempt> attempts() const;

  /// When it got its outcome; the end of time if it has none.
  [[nodiscard]] DROVER_RUNTIME std::chrono::steady_clock::time_point completed_at() const;

  /// Throws `error` in a forked child, where an outcome that has yet to come never will.
  DROVER_RUNTIME void require_outcome_can_come() const;

  /// Returns whether there is an outcome.
  DROVER_RUNTIME bool wait(std::optional<seconds> limit) const;

  /// Waits, then hands over the result or throws `task_error`.
  DROVER_RUNTIME parcel take();

  /// Why the task failed; empty if it has succeeded or is unfinished.
  [[nodiscard]] DROVER_RUNTIME std::optional<failure_record> failure_so_far() const;

  /// Calls `observer` now if there is an outcome, and otherwise on the engine's thread, which it
  /// must not block.
  DROVER_RUNTIME void when_complete(std::function<void()> observer);

  DROVER_RUNTIME void cancel(seconds grace) const;

 private:
  /// Waking a thread costs as much as a short task, so whoever awaits a pool's only one stays awake
  /// for a moment. With more tasks the processor has better things to do.
  DROVER_RUNTIME void linger() const;

  task_spec spec_;
  std::weak_ptr<engine> runner_;
  mutable std::mutex mutex_;
  mutable std::condition_variable completed_;
  std::optional<task_outcome> outcome_;
  std::atomic<bool> ended_{false};
  home_process home_;
  std::chrono::steady_clock::time_point last_change_;  // an attempt's start, or the outcome
  std::vector<attempt> attempts_;
  std::vector<std::function<void()>> observers_;
};

/// The record of a task that was stopped from outside.
DROVER_RUNTIME failure_record stopped_record(failure kind);

}  // namespace drover::detail

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/pool/detail/task/impl/task.ipp>
#endif
