#pragma once

#include <cstddef>
#include <functional>

#include <ATen/DeviceAccelerator.h>
#include <ATen/Parallel.h>
#include <c10/util/Exception.h>

#include <drover/pool/detail/wire/framework.hpp>
#include <drover/torch/detail/classify.hpp>
#include <drover/torch/detail/cuda_hooks.hpp>
#include <drover/torch/detail/seed.hpp>
#include <drover/torch/detail/settings.hpp>

namespace drover::detail {

inline void start_torch_worker(std::size_t threads) {
  at::set_num_threads(static_cast<int>(threads));
  try {
    at::set_num_interop_threads(static_cast<int>(threads));
  } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch)
    // It can be set only once, and the program chose before `init`.
  }
  // Setting a count may be lazy; asking for it is not, so OpenMP has started after this.
  static_cast<void>(at::get_num_threads());
}

inline bool install_torch_hooks() noexcept {
  framework_hooks& hooks = framework();
  hooks.start_worker = start_torch_worker;
  hooks.keep_settings = []() -> std::function<void()> { return torch_settings(); };
  hooks.seed = seed_torch;
  hooks.classify = classify_torch_error;
  hooks.refused_bytes = refused_torch_bytes;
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
