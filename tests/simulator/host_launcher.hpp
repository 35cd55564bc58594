#pragma once

// Runs drover's CUDA source on the host. Each thread of a block is a coroutine, which runs from one
// barrier to the next while the others wait, in an order that is shuffled each time. Shared memory
// starts as NaN. So a missing barrier gives wrong results.

#include <string>

#include <drover/kernels/cuda/recurrent.hpp>

namespace simulator {

using drover::detail::kernels::cuda::job;
using drover::detail::kernels::cuda::layer_shape;

/// Launches a grid of `blocks` by `members`. It aborts if a block's threads disagree on a barrier.
using host_kernel = void(const job& work, unsigned blocks, unsigned members);

inline constexpr int barrier_count = 5;

/// Compiles it, or finds it in the build folder. `pass` is "forward" or "backward". With `dropped`,
/// that barrier of the source, from 1, does nothing.
host_kernel* host_kernel_for(const layer_shape& shape, const std::string& pass, int dropped = 0);

}  // namespace simulator
