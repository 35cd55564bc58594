#pragma once

#include <c10/core/ScalarType.h>

namespace drover {

/// How a `training_step` trains.
struct step_options {
  /// The gradients are scaled down to this norm, taken over all of them. Zero is no limit.
  double clip_norm = 0;
  /// The weights change after this many batches, by the mean of their gradients.
  int accumulate = 1;
  /// The loss runs under `autocast` with `torch::kBFloat16` or `kFloat16`. The latter also scales
  /// the loss, and skips a step whose gradients overflow.
  c10::ScalarType precision = c10::kFloat;
  /// On a GPU, the step is captured in a CUDA graph and replayed. It needs an optimiser of
  /// drover's.
  bool graph = false;
};

}  // namespace drover
