#pragma once

#include <atomic>
#include <cstdint>

#include <drover/os/this_process.hpp>

namespace drover::detail {

struct DROVER_VISIBLE torch_process_state {
  std::atomic<std::uint64_t> seed{0};
  /// Whether the pool has started CUDA here. Asking LibTorch would start it.
  std::atomic<bool> uses_gpu{false};
  /// CUDA gave up a capture, which leaves LibTorch's allocator and generator in the middle of one.
  std::atomic<bool> capture_broke{false};
  double own_memory_fraction = 1;  ///< the program's limit, while a task has the pool's
};

}  // namespace drover::detail
