#pragma once

#include <cstdint>
#include <mutex>

#include <ATen/Context.h>

#include <drover/os/splitmix.hpp>
#include <drover/os/this_process.hpp>
#include <drover/torch/detail/process_state.hpp>

namespace drover::detail {

inline void seed_generator(c10::Device device, std::uint64_t seed) {
  // The CPU's generator reads only the low 32 bits, so stir all 64 into them.
  at::Generator generator = at::globalContext().defaultGenerator(device);
  const std::scoped_lock lock(generator.mutex());
  generator.set_current_seed(splitmix::next(seed));
}

/// Unlike `torch::manual_seed`, this never counts GPUs, which would start CUDA.
inline void seed_torch(std::uint64_t seed) {
  auto& state = process_wide<torch_process_state>();
  state.seed = seed;
  seed_generator(c10::kCPU, seed);
  if (state.uses_gpu) seed_generator({c10::kCUDA, 0}, seed);
}

}  // namespace drover::detail
