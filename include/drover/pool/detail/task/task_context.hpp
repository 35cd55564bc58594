#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <optional>

#include <drover/device/gpu.hpp>
#include <drover/os/this_process.hpp>

namespace drover::detail {

/// What `this_task` reports. Any thread of a task may read it, and so may a signal handler.
struct DROVER_VISIBLE task_context {
  std::optional<gpu> device;  ///< set once, before the first task
  std::atomic<pid_t> worker{0};
  std::atomic<bool> running{false};
  std::atomic<bool> terminated{false};
  std::atomic<std::uint64_t> id{0};
  std::atomic<std::uint64_t> attempt{0};
  std::atomic<std::uint64_t> seed{0};
  std::atomic<std::uint64_t> ticket{0};
  /// Where the pool writes the ticket of the run that it asks to stop.
  std::atomic<const std::atomic<std::uint64_t>*> stop_ticket{nullptr};
  /// Stands in for a status page when tasks run in the calling process.
  std::atomic<std::uint64_t> inline_stop_ticket{0};
  /// The CUDA ordinal of such a task's GPU, or -1 for the CPU.
  std::atomic<int> inline_gpu{-1};
  /// How often `this_task::stop_requested` has been true. Code that saw that may have cut its work
  /// short.
  std::atomic<std::uint64_t> stops_seen{0};

  [[nodiscard]] bool stop_is_due() const noexcept {
    const auto* const stop = stop_ticket.load();
    return terminated || (running && stop != nullptr && *stop == ticket);
  }
};

inline task_context& current_task() { return process_wide<task_context>(); }

}  // namespace drover::detail
