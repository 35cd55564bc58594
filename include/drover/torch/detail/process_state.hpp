#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <utility>
#include <vector>

#include <ATen/Context.h>
#include <ATen/core/Tensor.h>

#include <drover/os/splitmix.hpp>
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

/// Puts LibTorch's default generators back as they were.
class kept_generators {
 public:
  explicit kept_generators(bool wanted = true) {
    if (wanted) keep(c10::kCPU);
    if (wanted && process_wide<torch_process_state>().uses_gpu) keep({c10::kCUDA, 0});
  }
  kept_generators(const kept_generators&) = delete;
  kept_generators& operator=(const kept_generators&) = delete;
  ~kept_generators() {
    for (auto& [generator, state] : all_) {
      const std::scoped_lock lock(generator.mutex());
      generator.set_state(state);
    }
  }

 private:
  void keep(c10::Device device) {
    at::Generator generator = at::globalContext().defaultGenerator(device);
    const std::scoped_lock lock(generator.mutex());
    all_.emplace_back(generator, generator.get_state());
  }

  std::vector<std::pair<at::Generator, at::Tensor>> all_;
};

}  // namespace drover::detail
