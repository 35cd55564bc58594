#pragma once

// The only code that needs a CUDA build of LibTorch. A worker sees one GPU, so it is device 0.

#ifdef DROVER_TORCH_CUDA

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>

#include <ATen/Context.h>
#include <ATen/DeviceAccelerator.h>
#include <c10/cuda/CUDACachingAllocator.h>

#include <drover/os/this_process.hpp>
#include <drover/pool/detail/task/task_context.hpp>
#include <drover/pool/detail/wire/framework.hpp>
#include <drover/torch/detail/process_state.hpp>

namespace drover::detail {

/// cuBLAS keeps up to 33 MiB for each thread and stream that uses it: the forward and the backward
/// pass, on the default stream and on a graph's. The allocator also rounds its blocks up to 20 MiB.
inline constexpr std::uint64_t cuda_workspaces = std::uint64_t{160} << 20U;

inline void limit_cuda_allocator(double fraction) {
  namespace allocator = c10::cuda::CUDACachingAllocator;
  if (allocator::getMemoryFraction(0) != fraction) allocator::setMemoryFraction(fraction, 0);
}

inline void begin_cuda_task(std::uint64_t cap) {
  at::globalContext().lazyInitDevice(c10::kCUDA);
  auto& state = process_wide<torch_process_state>();
  state.own_memory_fraction = c10::cuda::CUDACachingAllocator::getMemoryFraction(0);
  if (cap != 0) {
    std::size_t available = 0;
    std::size_t total = 0;  // less than NVML's, and known for unified memory too
    C10_CUDA_CHECK(cudaMemGetInfo(&available, &total));
    limit_cuda_allocator(
        std::min(state.own_memory_fraction, static_cast<double>(cap) / static_cast<double>(total)));
  }
  c10::cuda::CUDACachingAllocator::resetPeakStats(0);
  if (!state.uses_gpu.exchange(true)) seed_generator({c10::kCUDA, 0}, state.seed);
}

inline void end_cuda_task() {
  const auto& state = process_wide<torch_process_state>();
  if (!state.uses_gpu) return;
  at::accelerator::synchronizeDevice(0);
  if (state.capture_broke) return;  // the worker is about to go
  c10::cuda::CUDACachingAllocator::emptyCache();
  // A limit that the set-up function chose stands.
  if (current_task().id != 0) limit_cuda_allocator(state.own_memory_fraction);
}

inline allocator_use cuda_allocator_use() noexcept {
  if (!process_wide<torch_process_state>().uses_gpu) return {};
  try {
    const auto stats = c10::cuda::CUDACachingAllocator::getDeviceStats(0);
    const auto& reserved =
        stats.reserved_bytes[static_cast<std::size_t>(c10::CachingAllocator::StatType::AGGREGATE)];
    return {.now = static_cast<std::uint64_t>(reserved.current),
            .peak = static_cast<std::uint64_t>(reserved.peak)};
  } catch (const std::exception&) {
    return {};  // the task itself meets whatever broke the device
  }
}

}  // namespace drover::detail

#endif
