#pragma once

#include <sys/types.h>

#include <csignal>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <utility>

#include <drover/pool/detail/parent/worker_process.hpp>
#include <drover/pool/detail/task/crash_report.hpp>
#include <drover/pool/detail/task/execute.hpp>
#include <drover/pool/detail/task/task.hpp>

namespace drover::detail {

/// All that the parent knows of one worker. Others tell it what has happened, and it alone changes
/// that state.
class worker_record {
 public:
  struct run {
    task_id task = 0;
    std::uint64_t ticket = 0;
  };

  /// How a worker ended.
  struct death {
    pending_failure cause;
    std::uint64_t last_begun = 0;  ///< a run's ticket
  };

  /// `oom_kills` is the kernel's count now.
  worker_record(worker_id id, std::size_t place, std::uint64_t oom_kills) noexcept
      : id_(id), place_(place), oom_kills_before_(oom_kills) {}

  [[nodiscard]] worker_id id() const noexcept { return id_; }
  [[nodiscard]] std::size_t place() const noexcept { return place_; }
  [[nodiscard]] pid_t pid() const noexcept { return pid_; }
  [[nodiscard]] std::uint64_t oom_kills_before() const noexcept { return oom_kills_before_; }
  /// Null if it could not be started, and once it has died.
  [[nodiscard]] worker_process* process() noexcept { return process_.get(); }

  // Starting.

  void connect(std::unique_ptr<worker_process> process, int start_up_messages) noexcept {
    process_ = std::move(process);
    unanswered_ = start_up_messages;
  }
  void spawned_as(pid_t pid) noexcept { pid_ = pid; }
  void answered_start_up_message() noexcept { --unanswered_; }
  [[nodiscard]] bool ready() const noexcept { return unanswered_ == 0; }

  // Running.

  /// The task that it is running, and then any that were sent ahead.
  [[nodiscard]] const std::deque<run>& runs() const noexcept { return runs_; }
  /// When the first of them came to the front.
  [[nodiscard]] seconds run_started() const noexcept { return run_started_; }

  void send(const call& work, const protocol::run& order) {
    runs_.push_back({.task = order.task, .ticket = process_->queue_run(work, order)});
  }
  void begin_first_run(seconds now) noexcept { run_started_ = now; }

  task_id finish_first_run() {
    const task_id task = runs_.front().task;
    runs_.pop_front();
    return task;
  }

  /// Drops the last run, if it comes after this ticket.
  std::optional<task_id> drop_run_after(std::uint64_t ticket) {
    if (runs_.empty() || runs_.back().ticket <= ticket) return std::nullopt;
    const task_id task = runs_.back().task;
    runs_.pop_back();
    return task;
  }

  // Ending.

  [[nodiscard]] bool dismissed() const noexcept { return dismissed_; }
  [[nodiscard]] bool killed() const noexcept { return killed_; }
  /// When it is to be killed.
  [[nodiscard]] std::optional<seconds> deadline() const noexcept { return deadline_; }

  void dismiss() {
    dismissed_ = true;
    process_->link().hang_up();
  }

  /// `verdict` is what its task or its start will then be said to have died of. Returns false, and
  /// changes nothing, if it has an earlier deadline or is killed already.
  bool set_deadline(seconds deadline, failure_record verdict) {
    if (killed_ || (deadline_ && *deadline_ <= deadline)) return false;
    deadline_ = deadline;
    verdict_ = std::move(verdict);
    return true;
  }
  void clear_deadline() noexcept { deadline_.reset(); }
  void withdraw_verdict() noexcept { verdict_.reset(); }

  void mark_killed() noexcept {
    deadline_.reset();
    killed_ = true;
  }

  /// For a worker that is gone: delivers what it left, and takes back its loans. The cause is its
  /// own crash report, or else the pool's verdict, or else what was `seen` from outside.
  death bury(failure_record seen) {
    death found{.cause = {.record = std::move(seen)}};
    failure_record& record = found.cause.record;
    if (process_) {
      const bool by_us = std::exchange(killed_, true);  // so that nothing is asked of it
      process_->read_remains();
      crash_report crash = read_crash_report(process_->page());
      if (crash.signal != 0) {
        record = {.kind = failure::signal,
                  .summary = "crashed with " + describe_signal(crash.signal),
                  .message = std::move(crash.explanation),
                  .signal = crash.signal};
        found.cause.frames = std::move(crash.frames);
      } else if (process_->page()->no_room_for_message) {
        record = no_room_for_message();
      } else if (by_us && verdict_ && record.signal == SIGKILL) {
        record = *verdict_;
      }
      killed_ = by_us;
      record.output += process_->output().tail();
      found.last_begun = process_->page()->started_ticket;
      process_.reset();
    }
    record.pid = pid_;
    return found;
  }

 private:
  worker_id id_;
  std::size_t place_;
  std::uint64_t oom_kills_before_;
  pid_t pid_ = 0;
  std::unique_ptr<worker_process> process_;
  int unanswered_ = 1;
  std::deque<run> runs_;
  seconds run_started_{};
  bool dismissed_ = false;
  bool killed_ = false;
  std::optional<seconds> deadline_;
  std::optional<failure_record> verdict_;
};

}  // namespace drover::detail
