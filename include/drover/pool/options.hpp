#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include <drover/arena/arena.hpp>

namespace drover {

/// The type of timeouts and other lengths of time. Any `std::chrono` duration converts to it.
using seconds = std::chrono::duration<double>;

/// How a `process_pool` runs its workers, and the defaults for its tasks.
struct pool_options {
  /// The most tasks that run at once. Zero means one for each CPU that this process may use.
  std::size_t workers = 0;
  /// How many threads each worker should keep busy. Zero divides the CPUs among the workers.
  std::size_t threads_per_worker = 0;
  /// Run each task in a process of its own instead of reusing workers.
  ///
  /// A reused worker restores its working folder, environment, locale, floating-point mode and
  /// `std::cout`'s number format; and LibTorch's default dtype, thread count, modes, and switches
  /// for determinism, precision and back ends. It restores its umask, affinity, signal mask and
  /// handling of SIGTERM and SIGCHLD too, unless the last task took under 20 µs and the next calls
  /// the same function. It does not restore globals, threads, resource limits, timers, other signal
  /// handlers or LibTorch's preferred BLAS. It reaps its tasks' ended children, so start one in the
  /// set-up function if a later task must wait for it.
  bool fresh_workers = false;
  /// "auto", "cpu", "gpu" for every visible GPU, or a list of GPUs such as "0,2" or "GPU-8f3a".
  std::string devices = "auto";
  /// The `task_options::timeout` of tasks that set none. Unset, they have no limit.
  std::optional<seconds> timeout{};
  /// The `task_options::retries` of tasks that set none.
  unsigned retries = 0;
  /// Each task's seed derives from this and the task's id.
  std::uint64_t seed = 0;
  /// `try_submit` refuses a task that would make more than this many wait for a worker.
  std::size_t max_waiting = 64;
  /// If set, each task's output goes to `task-<id>.log` here instead of this process's streams.
  std::filesystem::path log_dir{};
  /// The arena that is charged, and whose cap applies, for what tasks allocate.
  drover::arena arena{};
  /// Whether SIGINT and SIGTERM call `request_stop()`. A handler of yours is never replaced.
  bool handle_signals = true;
  /// How long a task has to end after `request_stop()`, and a worker to exit, before it is killed.
  seconds stop_grace{5};
  /// How long a worker may take to start, its set-up function included.
  seconds start_timeout{300};
};

/// What one task needs, and where it differs from the pool's defaults.
struct task_options {
  /// What messages call the task. The default is the function's name.
  std::string name{};
  /// The longest that each attempt may run, from when a worker is handed it. Time spent suspended
  /// does not count. Unset, it is the pool's.
  std::optional<seconds> timeout{};
  /// How many more times to run the task after it throws, crashes, exits or times out. Unset, it is
  /// the pool's.
  std::optional<unsigned> retries{};
  /// What `this_task::seed` gives. Unset, it derives from the pool's seed and the task's id.
  std::optional<std::uint64_t> seed{};
  /// The bytes of GPU memory that the task's tensors need. Zero lets the pool learn it. Afterwards
  /// the worker frees the allocator's cache, but keeps the booking until it takes another task or
  /// is ended to make room.
  std::uint64_t gpu_memory = 0;
  /// The bytes of RAM that the task needs, apart from shared tensors. Zero books none.
  std::uint64_t host_memory = 0;
  /// A file to which the task's output is appended, in place of the pool's choice.
  std::filesystem::path log{};
};

}  // namespace drover
