#pragma once

// One piece of a stream's work, and what it must wait for.

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

namespace simulator {

/// A device allocation or a host registration.
struct region {
  std::byte* start = nullptr;
  std::size_t size = 0;
  std::atomic<int> in_flight{0};
};

/// How far a stream has got. It outlives the stream.
struct progress {
  std::mutex mutex;
  std::condition_variable advanced;
  std::uint64_t done = 0;
  std::function<void()> help{};  ///< for a stream with no thread: runs one operation of any stream
};

/// A point in a stream's work. The default one has been reached.
struct point {
  std::shared_ptr<progress> of{};
  std::uint64_t ticket = 0;

  [[nodiscard]] bool reached() const {
    if (!of) return true;
    const std::scoped_lock lock(of->mutex);
    return of->done >= ticket;
  }

  /// Whoever asks often enough gets a yes.
  [[nodiscard]] bool poll() const {
    if (!reached() && of->help) of->help();
    return reached();
  }

  void wait() const {
    if (!of) return;
    while (of->help && !poll()) {
    }
    std::unique_lock lock(of->mutex);
    of->advanced.wait(lock, [&] { return of->done >= ticket; });
  }
};

struct operation {
  std::vector<point> after{};
  std::chrono::microseconds delay{0};
  std::function<void()> body{};
  std::vector<std::shared_ptr<region>> uses{};
  bool may_block = false;  ///< so `abandon` does not wait for it
};

}  // namespace simulator
