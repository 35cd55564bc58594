#pragma once

#include <cstdint>
#include <optional>

#include <drover/device/gpu.hpp>
#include <drover/os/error.hpp>
#include <drover/pool/detail/task/task_context.hpp>

namespace drover::detail {

inline const task_context& running_task() {
  if (!current_task().running) {
    fail(
        "this_task is known only inside a task. If the task is in a library loaded with dlopen, "
        "link the program with -rdynamic.");
  }
  return current_task();
}

}  // namespace drover::detail

/// The task that this process is running. Any of its threads may ask.
namespace drover::this_task {

/// The task's number, from 1 in order of submission; a set-up function sees 0. Throws `error`
/// outside a task.
inline std::uint64_t id() { return detail::running_task().id; }

/// Which run of the task this is, from 1. Throws `error` outside a task.
inline std::uint64_t attempt() { return detail::running_task().attempt; }

/// For the task's random numbers. It is the same on every attempt and whichever worker runs it.
/// Throws `error` outside a task.
inline std::uint64_t seed() { return detail::running_task().seed; }

/// True once the task should save what it must and end. Cheap enough to ask at every step.
inline bool stop_requested() {
  detail::task_context& task = detail::current_task();
  if (!task.stop_is_due()) return false;
  ++task.stops_seen;
  return true;
}

/// The worker's GPU, which is CUDA device 0 in it. Empty in any other process.
inline const std::optional<drover::gpu>& gpu() { return detail::current_task().device; }

}  // namespace drover::this_task
