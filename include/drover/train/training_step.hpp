#pragma once

#include <array>
#include <concepts>
#include <memory>
#include <string>
#include <utility>

#include <torch/optim/optimizer.h>
#include <torch/types.h>

#include <drover/torch/detail/linkage.hpp>
#include <drover/train/detail/step/stepper.hpp>
#include <drover/train/step_options.hpp>

namespace drover::detail::steps {

DROVER_TORCH_RUNTIME std::unique_ptr<stepper> make_stepper(torch::optim::Optimizer& optimiser,
                                                           const step_options& options);
DROVER_TORCH_RUNTIME std::unique_ptr<predictor> make_predictor();

}  // namespace drover::detail::steps

namespace drover {

/// One step of training, on the CPU or a GPU: it clears the gradients, computes the loss, goes
/// backward, clips, and steps the optimiser. On the CPU it does all that as one compiled program if
/// it can.
///
///     auto loss = [&](auto x, auto y) { return torch::mse_loss(net(x), y); };
///     drover::training_step step{adam, loss};
///     for (auto [x, y] : batches) step(x, y);
///
/// Give it to a `checkpoint` in place of its optimiser, which must outlive it. Use it on one
/// thread.
///
/// A step runs on LibTorch if its loss freezes or changes a tensor that it has used, uses an
/// undetached result from outside, runs another step, or turns on autocast, inference mode or
/// anomaly detection. So do very long steps, wide layers in batches of over 512, and wide layers or
/// long samples in batches of under 5. Each new shape, branch or slice bound needs another program,
/// and beyond 128 in 16,384 steps LibTorch runs the rest.
template <std::derived_from<torch::optim::Optimizer> Optimiser, class Loss>
class training_step {
 public:
  /// `loss` takes a batch's tensors and returns one number. Throws `error` for bad options.
  training_step(Optimiser& optimiser, Loss loss, const step_options& options = {})
      : optimiser_(&optimiser),
        loss_(std::move(loss)),
        stepper_(detail::steps::make_stepper(optimiser, options)) {}

  /// Trains on a batch and returns its loss, detached, without waiting for the device. With
  /// `graph`, throws `error` for what cannot be captured.
  template <std::convertible_to<torch::Tensor>... Tensors>
  torch::Tensor operator()(const Tensors&... batch) {
    return stepper_->step(detail::steps::unpacking<sizeof...(Tensors)>(loss_),
                          std::array<torch::Tensor, sizeof...(Tensors)>{batch...});
  }

  /// The same for a loss that takes its tensors as one list.
  torch::Tensor operator()(torch::TensorList batch) { return stepper_->step(loss_, batch); }

  /// With `accumulate`, steps now by the mean of the batches since the last step, if there are any.
  void flush() { stepper_->flush(); }

  /// Says in a sentence how the latest step ran, and what kept it from being compiled or replayed.
  [[nodiscard]] std::string describe() const { return stepper_->describe(); }

  /// From now on, compiles nothing. A step then has the same random numbers as a loop by hand.
  void use_libtorch() { stepper_->use_libtorch(); }

  /// With `graph`, frees the graphs that it has captured.
  void recapture() { stepper_->drop_graphs(); }

  /// What float16's loss is multiplied by, and otherwise 1. It waits for the device.
  [[nodiscard]] double loss_scale() const { return stepper_->loss_scale(); }

  /// The one that it steps.
  [[nodiscard]] Optimiser& optimiser() const noexcept { return *optimiser_; }

 private:
  friend detail::steps::stepper& resumable_step(training_step& step) noexcept {
    return *step.stepper_;
  }

  Optimiser* optimiser_;
  Loss loss_;
  std::unique_ptr<detail::steps::stepper> stepper_;
};

/// A function of tensors that is run without gradients, to validate or predict. On the CPU it is
/// compiled as a `training_step` is. It leaves the model's mode as it is.
///
///     drover::prediction_step predict{[&](auto x) { return net(x); }};
///     net->eval();
///     torch::Tensor predictions = predict(x);
template <class Function>
class prediction_step {
 public:
  /// `function` returns one tensor.
  explicit prediction_step(Function function)
      : function_(std::move(function)), predictor_(detail::steps::make_predictor()) {}

  /// What the function gives for these tensors.
  template <std::convertible_to<torch::Tensor>... Tensors>
  torch::Tensor operator()(const Tensors&... batch) {
    return predictor_->predict(detail::steps::unpacking<sizeof...(Tensors)>(function_),
                               std::array<torch::Tensor, sizeof...(Tensors)>{batch...});
  }

  /// The same for a function that takes its tensors as one list.
  torch::Tensor operator()(torch::TensorList batch) {
    return predictor_->predict(function_, batch);
  }

  /// As `training_step::describe`.
  [[nodiscard]] std::string describe() const { return predictor_->describe(); }

 private:
  Function function_;
  std::unique_ptr<detail::steps::predictor> predictor_;
};

}  // namespace drover

#ifndef DROVER_SEPARATE_TORCH
#include <drover/train/impl/training_step.ipp>
#endif
