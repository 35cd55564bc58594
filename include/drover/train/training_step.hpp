#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <memory>
#include <utility>

#include <torch/optim/optimizer.h>
#include <torch/types.h>

#include <drover/torch/detail/linkage.hpp>
#include <drover/train/detail/step/stepper.hpp>
#include <drover/train/step_options.hpp>

namespace drover::detail::steps {

DROVER_TORCH_RUNTIME std::unique_ptr<stepper> make_stepper(torch::optim::Optimizer& optimiser,
                                                           const step_options& options);

}  // namespace drover::detail::steps

namespace drover {

/// One step of training, on the CPU or a GPU: it clears the gradients, computes the loss, goes
/// backward, clips, and steps the optimiser.
///
///     auto loss = [&](auto x, auto y) { return torch::mse_loss(net(x), y); };
///     drover::training_step step{adam, loss};
///     for (auto [x, y] : batches) step(x, y);
///
/// Give it to a `checkpoint` in place of its optimiser, which must outlive it. Use it on one
/// thread.
template <std::derived_from<torch::optim::Optimizer> Optimiser, class Loss>
class training_step {
 public:
  /// `loss` takes a batch's tensors and returns one number, or with an optimiser of `stack`
  /// one for each member. Throws `error` for bad options.
  training_step(Optimiser& optimiser, Loss loss, const step_options& options = {})
      : optimiser_(&optimiser),
        loss_(std::move(loss)),
        stepper_(detail::steps::make_stepper(optimiser, options)) {}

  /// Trains on a batch and returns its loss, detached, without waiting for the device. With
  /// `graph`, throws `error` for what cannot be captured.
  template <std::convertible_to<torch::Tensor>... Tensors>
  torch::Tensor operator()(const Tensors&... batch) {
    const auto loss_of = [this](at::TensorList given) -> torch::Tensor {
      return [&]<std::size_t... I>(std::index_sequence<I...>) {
        return loss_(given[I]...);
      }(std::index_sequence_for<Tensors...>{});
    };
    return stepper_->step(loss_of, std::array<torch::Tensor, sizeof...(Tensors)>{batch...});
  }

  /// With `accumulate`, steps now by the mean of the batches since the last step, if there are any.
  void flush() { stepper_->flush(); }

  /// With `graph`, call this after changing what the loss does, such as a number that it reads.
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

}  // namespace drover

#ifndef DROVER_SEPARATE_TORCH
#include <drover/train/impl/training_step.ipp>
#endif
