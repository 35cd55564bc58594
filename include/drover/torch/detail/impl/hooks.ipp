#pragma once

#include <cstddef>
#include <functional>

#include <ATen/Parallel.h>
#include <c10/util/Exception.h>

#include <drover/torch/detail/classify.hpp>
#include <drover/torch/detail/hooks.hpp>
#include <drover/torch/detail/process_state.hpp>
#include <drover/torch/detail/settings.hpp>

namespace drover::detail {

inline void start_torch_worker(std::size_t threads) {
  at::globalContext().setAllowTF32CuDNN(false);  // so that float32 means the same on every device
  at::set_num_threads(static_cast<int>(threads));
  try {
    at::set_num_interop_threads(static_cast<int>(threads));
  } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch)
    // It can be set only once, and the program chose before `init`.
  }
  // Setting a count may be lazy; asking for it is not, so OpenMP has started after this.
  static_cast<void>(at::get_num_threads());
}

void set_common_torch_hooks(framework_hooks& hooks) noexcept {
  hooks.start_worker = start_torch_worker;
  hooks.keep_settings = []() -> std::function<void()> { return torch_settings(); };
  hooks.seed = seed_torch;
  hooks.classify = classify_torch_error;
  hooks.refused_bytes = refused_torch_bytes;
}

}  // namespace drover::detail
