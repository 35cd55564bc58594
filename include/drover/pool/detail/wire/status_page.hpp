#pragma once

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include <drover/os/mapping.hpp>
#include <drover/os/memory_file.hpp>

namespace drover::detail {

/// What a worker and its parent must see without a message: while the worker is busy, inside a
/// signal handler, or after its death. Nobody ever waits for it.
struct worker_status {
  // Written by the parent.
  std::atomic<std::uint64_t> stop_ticket;  ///< the run that is asked to stop

  /// The last run that the worker began, or that the parent revoked. The worker begins a run only
  /// by moving this up by one, so each run is either begun or revoked, never both.
  std::atomic<std::uint64_t> started_ticket;

  // Written by the worker.
  std::atomic<pid_t> pid;                 ///< for when its first message overtakes the server's
  std::atomic<bool> booted;               ///< its framework has started
  std::atomic<bool> no_room_for_message;  ///< which is why it exits
  std::atomic<bool> reports_device_memory;
  std::atomic<std::uint64_t> device_memory_now;
  std::atomic<std::uint64_t> device_memory_peak;

  // Written by the worker's crash handler, and read only once the worker has been reaped.
  int crash_signal;
  int frame_count;
  void* fault_address;
  std::uintptr_t crash_point;  ///< the instruction that the signal interrupted
  std::array<void*, 64> frames;
  std::size_t map_size;
};

static_assert(std::atomic<std::uint64_t>::is_always_lock_free, "a lock cannot be shared");

/// A mapping of a `worker_status`, followed by room for the memory map of a crashed worker.
class status_page {
 public:
  /// A file of zeros, which is a valid `worker_status`. Only touched pages cost memory.
  static unique_fd create() {
    return make_memory_file("drover-status", std::clamp(file_size_limit(), sizeof(worker_status),
                                                        std::size_t{1} << 20U));
  }

  explicit status_page(int fd) : pages_(fd, 0, size_of_file(fd), access::read_write) {}

  worker_status* operator->() const noexcept {
    return reinterpret_cast<worker_status*>(pages_.data());
  }

  [[nodiscard]] std::span<char> map_text() const noexcept {
    return std::span(reinterpret_cast<char*>(pages_.data()), pages_.size())
        .subspan(sizeof(worker_status));
  }

 private:
  static std::size_t size_of_file(int fd) {
    struct stat info{};
    if (::fstat(fd, &info) != 0) fail_errno("open a worker's status page");
    return static_cast<std::size_t>(info.st_size);
  }

  mapping pages_;
};

}  // namespace drover::detail
