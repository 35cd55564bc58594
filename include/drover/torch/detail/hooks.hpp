#pragma once

#include <ATen/DeviceAccelerator.h>

#include <drover/pool/detail/wire/framework.hpp>
#include <drover/torch/detail/cuda_hooks.hpp>
#include <drover/torch/detail/linkage.hpp>

namespace drover::detail {

/// Those that are the same with and without CUDA.
DROVER_TORCH_RUNTIME void set_common_torch_hooks(framework_hooks& hooks) noexcept;

inline bool install_torch_hooks() noexcept {
  framework_hooks& hooks = framework();
  set_common_torch_hooks(hooks);
#ifdef DROVER_TORCH_CUDA
  // This is false if the linker dropped LibTorch's CUDA library. It does not touch the driver.
  hooks.built_for_cuda = [] { return at::getAccelerator() == c10::kCUDA; };
  hooks.device_margin = cuda_workspaces;
  hooks.begin_device_task = begin_cuda_task;
  hooks.end_device_task = end_cuda_task;
  hooks.device_memory = cuda_allocator_use;
#else
  hooks.built_for_cuda = [] { return false; };
#endif
  return true;
}

/// Runs before `main`, so that the parent and its workers both have the hooks.
inline const bool torch_hooks_installed = install_torch_hooks();

}  // namespace drover::detail

#ifndef DROVER_SEPARATE_TORCH
#include <drover/torch/detail/impl/hooks.ipp>
#endif
