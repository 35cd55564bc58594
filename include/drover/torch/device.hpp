#pragma once

#include <c10/core/Device.h>
#include <torch/types.h>

#include <drover/pool/this_task.hpp>
#include <drover/torch/detail/hooks.hpp>
#include <drover/torch/detail/linkage.hpp>

namespace drover {

/// Where this process should put its models and batches. In a worker that is the GPU that the pool
/// gave it, or else the CPU. Anywhere else it is LibTorch's current CUDA device if there is one,
/// and asking starts the CUDA driver. Thread-safe.
[[nodiscard]] DROVER_TORCH_RUNTIME torch::Device torch_device();

}  // namespace drover

#ifndef DROVER_SEPARATE_TORCH
#include <drover/torch/impl/device.ipp>
#endif
