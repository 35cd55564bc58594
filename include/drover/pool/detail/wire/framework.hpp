#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>

#include <drover/os/this_process.hpp>

namespace drover::detail {

/// What a framework makes of an exception that ended a task.
enum class fault : std::uint8_t {
  none,                    ///< an ordinary error
  host_memory,             ///< RAM was refused
  device_memory,           ///< the allocator, or the creation of a context, ran out of GPU memory
  probable_device_memory,  ///< a library failed in a way that usually means the same
  device,                  ///< the GPU's context may be unusable from now on
};

/// GPU memory that the framework's allocator has reserved; the context is not part of it.
struct allocator_use {
  std::uint64_t now = 0;
  std::uint64_t peak = 0;  ///< since `begin_device_task`
};

/// All that the pool needs from a tensor framework. Any member may be null.
struct DROVER_VISIBLE framework_hooks {
  /// Whether the framework was built for CUDA. Called in the parent, so it must not start CUDA.
  bool (*built_for_cuda)() = nullptr;
  /// Once in each worker, before anything else: sizes and starts the framework's thread pool.
  void (*start_worker)(std::size_t threads) = nullptr;
  /// Returns a function that gives the framework's settings the values that they have now. If that
  /// throws, the worker is replaced.
  std::function<void()> (*keep_settings)() = nullptr;
  /// Before each task.
  void (*seed)(std::uint64_t seed) = nullptr;
  fault (*classify)(const std::exception& thrown) = nullptr;
  /// The size of the allocation that failed, or zero if the exception does not say.
  std::uint64_t (*refused_bytes)(const std::exception& thrown) = nullptr;
  /// What the framework's libraries take from its allocator, beyond a task's tensors.
  std::uint64_t device_margin = 0;

  // The rest are called only in workers that have a GPU.

  /// Before each task: limits the allocator to `cap` bytes, unless that is zero, and resets its
  /// peak.
  void (*begin_device_task)(std::uint64_t cap) = nullptr;
  /// After each task: waits for the GPU, throwing what it reports, and frees cached memory.
  void (*end_device_task)() = nullptr;
  /// From another thread while a task runs. Must not throw or start CUDA.
  allocator_use (*device_memory)() = nullptr;
};

inline framework_hooks& framework() { return process_wide<framework_hooks>(); }

}  // namespace drover::detail
