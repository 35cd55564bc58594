#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <c10/util/FunctionRef.h>

#include <drover/os/linkage.hpp>
#include <drover/torch/detail/linkage.hpp>
#include <drover/train/detail/step/stepper.hpp>

namespace drover::detail::stacks {

/// One model among several, with an ordinary step of its own.
struct entrant {
  steps::stepper* step;
  std::uint64_t seed;  ///< of its random numbers
  std::size_t trial;
};

/// What one member is to work on.
struct turn {
  std::size_t member;
  std::vector<at::Tensor> batch;
};

using member_function = c10::function_ref<at::Tensor(std::size_t member, at::TensorList batch)>;

/// Trains several models side by side. On a GPU, those whose calls agree do so as one stack. No
/// member's results depend on the others, but for rounding.
class stacker {
 public:
  virtual ~stacker() = default;

  /// A step of each. Returns their losses as one tensor.
  virtual at::Tensor step(std::span<const turn> turns, member_function loss_of) = 0;
  /// What the function gives for each, with no gradients. `round` decides any random numbers.
  virtual std::vector<at::Tensor> predict(std::span<const turn> turns, member_function function,
                                          std::int64_t round) = 0;
  [[nodiscard]] virtual std::string describe(std::size_t member) const = 0;
};

inline std::int64_t count_writes(const at::Tensor& tensor) {
  return tensor.defined() && !tensor.is_inference() ? tensor._version() : 0;
}

/// It does not wait for the device.
template <class Number>
at::Tensor upload(const std::vector<Number>& values, at::Device device) {
  const at::Tensor host =
      at::empty({std::ssize(values)}, at::dtype<Number>().pinned_memory(device.is_cuda()));
  std::ranges::copy(values, host.mutable_data_ptr<Number>());
  return host.to(device, /*non_blocking=*/true);
}

DROVER_TORCH_RUNTIME std::unique_ptr<stacker> make_stacker(const std::vector<entrant>& members);

}  // namespace drover::detail::stacks
