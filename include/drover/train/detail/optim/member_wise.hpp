#pragma once

// What a training step needs to know of stacks.

#include <cstddef>
#include <cstdint>
#include <vector>

#include <torch/types.h>

#include <drover/train/detail/optim/device_optimiser.hpp>

namespace drover::detail {

/// An optimiser of a stack, whose parameters have a first dimension that counts its members.
class member_wise_optimiser : public device_optimiser {
 public:
  [[nodiscard]] virtual std::int64_t members() const noexcept = 0;

 protected:
  ~member_wise_optimiser() = default;
};

/// A view of one number for each member that broadcasts over `stacked`.
inline at::Tensor along_members(const at::Tensor& numbers, const at::Tensor& stacked) {
  c10::DimVector sizes(static_cast<std::size_t>(stacked.dim()), 1);
  sizes.front() = -1;
  return numbers.view(sizes);
}

/// Scales each member's share of the gradients down to a norm of `most`, which is a number or has
/// one for each. Returns the norms that they had. There must be some.
template <class Limit>
at::Tensor clip_each_member(const std::vector<at::Tensor>& gradients, const Limit& most) {
  std::vector<at::Tensor> norms;
  norms.reserve(gradients.size());
  for (const at::Tensor& each : gradients) {
    norms.push_back(at::linalg_vector_norm(each.reshape({each.size(0), -1}), 2, 1));
  }
  at::Tensor norm = at::linalg_vector_norm(at::stack(norms, 1), 2, 1);
  const at::Tensor scale = (most / (norm + 1e-6)).clamp_max_(1);
  for (const at::Tensor& each : gradients) each.mul_(along_members(scale, each));
  return norm;
}

}  // namespace drover::detail
