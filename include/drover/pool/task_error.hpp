#pragma once

#include <sys/types.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include <drover/os/linkage.hpp>

namespace drover {

/// Why a task has no result.
enum class failure : std::uint8_t {
  exception,      ///< it threw
  signal,         ///< it crashed or was killed
  exit,           ///< it called `exit`
  timeout,        ///< it ran for too long
  out_of_memory,  ///< it does not fit
  cancelled,      ///< by its future, or by the pool's destructor
  interrupted,    ///< by `request_stop()`, SIGINT or SIGTERM
  setup,          ///< no worker could be started for it
};

/// The failure's name, such as "timeout".
constexpr std::string_view to_string(failure kind) {
  constexpr std::array<std::string_view, 8> names{"exception",   "signal",        "exit",
                                                  "timeout",     "out_of_memory", "cancelled",
                                                  "interrupted", "setup"};
  return names.at(static_cast<std::size_t>(kind));
}

namespace detail {

struct failure_record {
  failure kind = failure::exception;
  std::string summary{};  ///< completes "task 3 (train) ..."
  std::string message{};
  std::uint64_t task = 0;
  std::string name{};
  pid_t pid = 0;
  int signal = 0;
  int exit_code = 0;
  std::size_t attempts = 0;
  std::string stack_trace{};
  std::string output{};
};

}  // namespace detail

/// What `future::get` throws for a task that failed. `what()` is a report with all that the other
/// members give.
class DROVER_VISIBLE task_error : public error {
 public:
  /// @private For the pool.
  DROVER_RUNTIME explicit task_error(detail::failure_record record);

  /// Why the task has no result.
  [[nodiscard]] failure kind() const noexcept { return record_->kind; }
  /// As `future::id` gives it.
  [[nodiscard]] std::uint64_t task_id() const noexcept { return record_->task; }
  /// That in its `task_options`, or else its function's.
  [[nodiscard]] const std::string& task_name() const noexcept { return record_->name; }
  /// The worker's process; zero if the task never reached one.
  [[nodiscard]] pid_t pid() const noexcept { return record_->pid; }
  /// The signal that ended the worker, or zero.
  [[nodiscard]] int signal() const noexcept { return record_->signal; }
  /// The status with which the worker exited, or zero if it did not exit.
  [[nodiscard]] int exit_code() const noexcept { return record_->exit_code; }
  /// The original exception's `what()`, or else whatever more is known about the cause.
  [[nodiscard]] const std::string& message() const noexcept { return record_->message; }
  /// One frame a line, innermost first; empty unless the task crashed.
  [[nodiscard]] const std::string& stack_trace() const noexcept { return record_->stack_trace; }
  /// The last few kilobytes that the task printed, on either stream.
  [[nodiscard]] const std::string& output() const noexcept { return record_->output; }

 private:
  DROVER_RUNTIME static std::string report(const detail::failure_record& r);

  std::shared_ptr<const detail::failure_record> record_;
};

/// One run of a task on a worker, as it stood when `future::attempts` was called.
struct attempt {
  /// The worker's process.
  pid_t pid = 0;
  /// "cpu", or "gpu:N" for `process_pool::gpus()[N]`.
  std::string device = "cpu";
  /// When its turn came on the worker.
  std::chrono::system_clock::time_point started{};
  /// When it stopped; empty while it runs. It is `started` plus the time taken, even if the clock
  /// was set meanwhile.
  std::optional<std::chrono::system_clock::time_point> ended{};
  /// Why it gave no result. Empty while it runs and if it succeeded.
  std::optional<failure> failed{};
  /// The most GPU memory seen in use, context included; zero if none or unknown.
  std::uint64_t peak_gpu_memory = 0;
  /// How long it had waited for memory while a worker could otherwise have run it.
  std::chrono::duration<double> held_back{};
};

}  // namespace drover

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/pool/impl/task_error.ipp>
#endif
