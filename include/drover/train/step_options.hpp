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
  /// the loss, and skips a step whose gradients overflow. drover's optimisers decide that on the
  /// GPU; with LibTorch's, the CPU waits at every step. Under bfloat16 on a GPU, LibTorch's LSTM
  /// and GRU run in float16 with no loss scale. drover's stay in float32, except under float16 on a
  /// GPU.
  c10::ScalarType precision = c10::kFloat;
  /// On a GPU, the step is captured in a CUDA graph and replayed. It needs an optimiser of
  /// drover's. Each batch shape has one graph, or up to three with `accumulate`. Allow the memory
  /// of one step for each, and of one more. LibTorch's `MultiheadAttention` and Transformer layers
  /// read a result, and so run without one.
  bool graph = false;
};

}  // namespace drover
