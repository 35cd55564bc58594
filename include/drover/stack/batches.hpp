#pragma once

#include <torch/types.h>

namespace drover::stack {

/// A view of an ordinary batch as one that all the members read: [1, samples, ...].
[[nodiscard]] inline torch::Tensor for_all(const torch::Tensor& batch) {
  return batch.unsqueeze(0);
}

/// A view of a batch from `side_by_side` in which each member reads its own source's samples:
/// [members, samples, ...].
[[nodiscard]] inline torch::Tensor per_member(const torch::Tensor& batch) {
  return batch.transpose(0, 1);
}

}  // namespace drover::stack
