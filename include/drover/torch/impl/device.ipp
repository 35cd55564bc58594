#pragma once

#include <ATen/Context.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <drover/os/this_process.hpp>
#include <drover/pool/this_task.hpp>
#include <drover/torch/device.hpp>

namespace drover {

torch::Device torch_device() {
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
