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
#include <drover/pool/detail/wire/framework.hpp>
#include <drover/torch/detail/seed.hpp>

namespace drover::detail {

inline void begin_cuda_task(std::uint64_t cap, std::uint64_t total) {
  at::globalContext().lazyInitDevice(c10::kCUDA);
  const double fraction =
      cap == 0 || total == 0 ? 1.0 : static_cast<double>(cap) / static_cast<double>(total);
  c10::cuda::CUDACachingAllocator::setMemoryFraction(std::min(fraction, 1.0), 0);
  c10::cuda::CUDACachingAllocator::resetPeakStats(0);
  auto& state = process_wide<torch_process_state>();
  if (!state.uses_gpu.exchange(true)) seed_generator({c10::kCUDA, 0}, state.seed);
}

inline void end_cuda_task() {
  if (!process_wide<torch_process_state>().uses_gpu) return;
  at::accelerator::synchronizeDevice(0);
  c10::cuda::CUDACachingAllocator::emptyCache();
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
