#pragma once

#include <optional>
#include <vector>

#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>
#include <torch/types.h>

#include <drover/torch/detail/linkage.hpp>
#include <drover/train/detail/optim/fused_step.hpp>

#ifdef DROVER_SEPARATE_TORCH
namespace drover::detail::fused {
extern template class optimiser<torch::optim::SGD, torch::optim::SGDOptions>;
extern template class optimiser<torch::optim::Adam, torch::optim::AdamOptions>;
extern template class optimiser<torch::optim::AdamW, torch::optim::AdamWOptions>;
extern template class adam<torch::optim::Adam, torch::optim::AdamOptions,
                           torch::optim::AdamParamState, false>;
extern template class adam<torch::optim::AdamW, torch::optim::AdamWOptions,
                           torch::optim::AdamWParamState, true>;
}  // namespace drover::detail::fused
#endif

namespace drover::optim {

/// A `torch::optim::Adam` whose step updates all of a group's parameters in one call.
///
/// It derives from LibTorch's, and has its constructors, members, options and state, so the two
/// continue each other's checkpoints. A sparse gradient is made dense, and a complex parameter is
/// updated as in Python. If one has gaps or is listed twice, the step is LibTorch's own.
class Adam : public detail::fused::adam<torch::optim::Adam, torch::optim::AdamOptions,
                                        torch::optim::AdamParamState, false> {
 public:
  using adam::adam;
};

/// A `torch::optim::AdamW` whose step updates all of a group's parameters in one call. It stands to
/// LibTorch's as `Adam` does.
class AdamW : public detail::fused::adam<torch::optim::AdamW, torch::optim::AdamWOptions,
                                         torch::optim::AdamWParamState, true> {
 public:
  using adam::adam;
};

/// A `torch::optim::SGD` whose step updates all of a group's parameters in one call. It stands to
/// LibTorch's as `Adam` does, and also takes LibTorch's step for sparse gradients, and for 16-bit
/// parameters on the CPU.
class SGD : public detail::fused::optimiser<torch::optim::SGD, torch::optim::SGDOptions> {
 public:
  using optimiser::optimiser;

 private:
  DROVER_TORCH_RUNTIME torch::Tensor& momentum_of(const torch::Tensor& parameter);

  DROVER_TORCH_RUNTIME bool starts(const torch::optim::SGDOptions& options,
                                   const torch::Tensor& parameter) override;

  DROVER_TORCH_RUNTIME void add_state(const torch::optim::SGDOptions& options,
                                      const torch::Tensor& parameter,
                                      detail::fused::call& to) override;

  [[nodiscard]] DROVER_TORCH_RUNTIME std::vector<double> constants(
      const torch::optim::SGDOptions& options) const override;

  DROVER_TORCH_RUNTIME void update(const torch::optim::SGDOptions& options,
                                   const detail::fused::call& with,
                                   const std::optional<torch::Tensor>& skip) override;
};

}  // namespace drover::optim

#ifndef DROVER_SEPARATE_TORCH
#include <drover/train/impl/optimisers.ipp>
#endif
