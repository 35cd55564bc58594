#pragma once

#include <ATen/Context.h>
#include <c10/core/Device.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/types.h>

#include <drover/os/this_process.hpp>
#include <drover/pool/this_task.hpp>
#include <drover/torch/detail/hooks.hpp>

namespace drover {

/// Where this process should put its models and batches. In a worker that is the GPU that the pool
/// gave it, or else the CPU. Anywhere else it is LibTorch's current CUDA device if there is one,
/// and asking starts the CUDA driver. Thread-safe.
[[nodiscard]] inline torch::Device torch_device() {
  if (this_task::gpu()) return {torch::kCUDA, 0};
  const bool in_worker = detail::process_wide<detail::cpu_share>().threads != 0;
  if (const auto& task = detail::current_task(); !in_worker && task.running) {  // DROVER_INLINE
    const int ordinal = task.inline_gpu;
    return ordinal < 0 ? torch::kCPU
                       : torch::Device(torch::kCUDA, static_cast<c10::DeviceIndex>(ordinal));
  }
  if (in_worker || !at::hasCUDA()) return torch::kCPU;
  return c10::impl::VirtualGuardImpl(torch::kCUDA).getDevice();
}

}  // namespace drover
