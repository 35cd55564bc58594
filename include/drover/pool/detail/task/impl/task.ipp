#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <variant>
#include <vector>

#include <drover/pool/detail/task/crash_report.hpp>
#include <drover/pool/detail/task/task.hpp>
#include <drover/pool/options.hpp>
#include <drover/pool/task_error.hpp>

namespace drover::detail {

task::task(task_spec spec, std::weak_ptr<engine> runner)
    : spec_(std::move(spec)), runner_(std::move(runner)) {}

void task::complete(engine& runner, task_outcome result) {
  spec_.work.arguments = {};
  std::unique_lock lock(mutex_);
  if (auto* failed = std::get_if<pending_failure>(&result)) {
    failed->record.task = spec_.id;
    failed->record.name = spec_.options.name;
    failed->record.attempts = attempts_.size();
  }
  outcome_ = std::move(result);
  last_change_ = std::chrono::steady_clock::now();
  ended_.store(true, std::memory_order_relaxed);  // a hint; the mutex orders the outcome
  // Under the lock, so that whoever sees one of the two changes can count on the other.
  if (--runner.unfinished() == 0) runner.unfinished().notify_all();
  const auto observers = std::exchange(observers_, {});
  lock.unlock();
  completed_.notify_all();
  for (const auto& observer : observers) observer();
}

void task::begin_attempt(attempt where) {
  const std::scoped_lock lock(mutex_);
  where.started = std::chrono::system_clock::now();
  last_change_ = std::chrono::steady_clock::now();
  attempts_.push_back(std::move(where));
}

void task::end_attempt(std::optional<failure> failed) {
  const std::scoped_lock lock(mutex_);
  attempt& last = attempts_.back();
  last.ended = last.started + std::chrono::duration_cast<std::chrono::system_clock::duration>(
                                  std::chrono::steady_clock::now() - last_change_);
  last.failed = failed;
}

std::chrono::steady_clock::time_point task::completed_at() const {
  const std::scoped_lock lock(mutex_);
  return outcome_ ? last_change_ : std::chrono::steady_clock::time_point::max();
}

void task::require_outcome_can_come() const {
  if (!ended_.load(std::memory_order_relaxed)) home_.require("pool");
}

std::vector<attempt> task::attempts() const {
  const std::scoped_lock lock(mutex_);
  return attempts_;
}

bool task::wait(std::optional<seconds> limit) const {  // NOLINT(modernize-use-nodiscard)
  require_outcome_can_come();
  std::unique_lock lock(mutex_);
  const auto done = [&] { return outcome_.has_value(); };
  if (!limit) completed_.wait(lock, done);
  return done() || (*limit > seconds::zero() &&
                    completed_.wait_for(lock, std::min(*limit, seconds(1e9)), done));
}

parcel task::take() {
  require_outcome_can_come();
  linger();
  std::unique_lock lock(mutex_);
  completed_.wait(lock, [&] { return outcome_.has_value(); });
  if (auto* result = std::get_if<parcel>(&*outcome_)) return std::move(*result);
  pending_failure failed = std::get<pending_failure>(*outcome_);
  lock.unlock();
  failed.record.stack_trace = format_stack_trace(failed.frames);
  throw task_error(std::move(failed.record));
}

std::optional<failure_record> task::failure_so_far() const {
  const std::scoped_lock lock(mutex_);
  const auto* failed = outcome_ ? std::get_if<pending_failure>(&*outcome_) : nullptr;
  return failed != nullptr ? std::optional(failed->record) : std::nullopt;
}

void task::when_complete(std::function<void()> observer) {
  require_outcome_can_come();
  std::unique_lock lock(mutex_);
  if (!outcome_) return observers_.push_back(std::move(observer));
  lock.unlock();
  observer();
}

void task::cancel(seconds grace) const {
  if (!home_.is_here()) return;  // a destructor may ask, and the task is not the child's to end
  if (const auto runner = runner_.lock()) runner->cancel(spec_.id, grace);
}

void task::linger() const {
  const auto ended = [this] { return ended_.load(std::memory_order_relaxed); };
  if (ended()) return;
  if (const auto runner = runner_.lock(); !runner || runner->unfinished() > 1) return;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(60);
  while (!ended() && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
}

failure_record stopped_record(failure kind) {
  return {.kind = kind,
          .summary = kind == failure::cancelled ? "was cancelled" : "was interrupted"};
}

}  // namespace drover::detail
