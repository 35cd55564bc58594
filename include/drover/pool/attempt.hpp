#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include <drover/pool/task_error.hpp>

namespace drover {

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
