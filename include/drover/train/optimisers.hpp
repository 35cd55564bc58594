#pragma once

#include <optional>
#include <vector>

#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>
#include <torch/types.h>

#include <drover/train/detail/optim/fused_step.hpp>

namespace drover::optim {

/// A `torch::optim::Adam` whose step updates all of a group's parameters in one call.
///
/// It derives from LibTorch's, and has its constructors, members, options and state, so the two
/// continue each other's checkpoints. With a sparse gradient, or a parameter that is complex, has
/// gaps or is listed twice, the step is LibTorch's own.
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
/// LibTorch's as `Adam` does, and also takes LibTorch's step for 16-bit parameters on the CPU.
class SGD : public detail::fused::optimiser<torch::optim::SGD, torch::optim::SGDOptions> {
 public:
  using optimiser::optimiser;

 private:
  torch::Tensor& momentum_of(const torch::Tensor& parameter) {
    return detail::fused::state_for<torch::optim::SGDParamState>(*this, parameter)
        .momentum_buffer();
  }

  bool starts(const torch::optim::SGDOptions& options, const torch::Tensor& parameter) override {
    return options.momentum() != 0 && !momentum_of(parameter).defined();
  }

  void add_state(const torch::optim::SGDOptions& options, const torch::Tensor& parameter,
                 detail::fused::call& to) override {
    if (options.momentum() == 0) return;
    detail::fused::add_moment(to.moments[0], parameter, momentum_of(parameter));
  }

  [[nodiscard]] std::vector<double> constants(
      const torch::optim::SGDOptions& options) const override {
    return {options.weight_decay(), options.momentum(), options.dampening(),
            options.nesterov() ? 1.0 : 0.0};
  }

  void update(const torch::optim::SGDOptions& options, const detail::fused::call& with,
              const std::optional<torch::Tensor>& skip) override {
    at::_fused_sgd_(with.parameters, with.gradients, with.moments[0], options.weight_decay(),
                    options.momentum(), with.rate, options.dampening(), options.nesterov(),
                    /*maximize=*/false, with.first_step, /*grad_scale=*/std::nullopt, skip);
  }
};

}  // namespace drover::optim
