#pragma once

#include <algorithm>
#include <cmath>
#include <typeinfo>
#include <unordered_set>
#include <vector>

#include <torch/optim/optimizer.h>
#include <torch/types.h>

#include <drover/os/error.hpp>
#include <drover/torch/autocast.hpp>
#include <drover/train/detail/optim/device_optimiser.hpp>
#include <drover/train/detail/step/stepper.hpp>
#include <drover/train/optimisers.hpp>
#include <drover/train/step_options.hpp>

namespace drover::detail::steps {

/// Keeps small float16 gradients from becoming zero, by the rule of Python's `GradScaler`. Its
/// state is on the loss's device, so that only `state` waits.
class loss_scaler {
 public:
  explicit loss_scaler(const progress& from = {})
      : start_{.scale = from.scale, .good_steps = from.good_steps} {}

  [[nodiscard]] progress state() const {
    if (!scale_.defined()) return start_;
    return {.scale = scale_.item<double>(), .good_steps = good_steps_.item<int>()};
  }

  [[nodiscard]] at::Tensor scaled(const at::Tensor& loss) {
    move_to(loss.device());
    return loss.to(at::promote_types(loss.scalar_type(), at::kFloat)) * scale_;
  }

  /// Returns 1 if any of them is not finite, and otherwise 0. There must be some.
  [[nodiscard]] at::Tensor unscale(const std::vector<at::Tensor>& gradients) {
    if (std::ranges::count(gradients, at::kHalf, &at::Tensor::scalar_type) != 0) {
      fail("a training step in float16 needs weights in float32; do not convert the model");
    }
    move_to(gradients.front().device());
    at::Tensor overflow = at::zeros_like(scale_);
    at::_amp_foreach_non_finite_check_and_unscale_(gradients, overflow, scale_.reciprocal());
    at::_amp_update_scale_(scale_, good_steps_, overflow, /*scale_growth_factor=*/2,
                           /*scale_backoff_factor=*/0.5, /*growth_interval=*/2000);
    return overflow;
  }

 private:
  void move_to(at::Device device) {
    if (scale_.defined() && scale_.device() == device) return;
    start_ = state();
    scale_ = at::full({}, start_.scale, at::device(device).dtype(at::kFloat));
    good_steps_ = at::full({}, start_.good_steps, at::device(device).dtype(at::kInt));
  }

  progress start_;
  at::Tensor scale_;
  at::Tensor good_steps_;
};

using at::Tensor;

/// The stages of a step, which are the same code whether they run or are captured.
class step_stages {
 public:
  /// Throws `error` for options that make no sense.
  step_stages(torch::optim::Optimizer& optimiser, const step_options& options)
      : optimiser_(&optimiser), fused_(as_fused(optimiser)), options_(options) {
    require_precision(options.precision);
    if (!std::isfinite(options.clip_norm) || options.clip_norm < 0) {
      fail("clip_norm must be above 0, or 0 for no clipping, not ", options.clip_norm);
    }
    if (options.accumulate < 1) fail("accumulate must be 1 or more, not ", options.accumulate);
    if (options.graph && fused_ == nullptr) {
      fail("a training step with .graph = true needs drover::optim::Adam, AdamW or SGD. A graph ",
           "would replay one rate and step count of LibTorch's optimisers for ever, and skip the ",
           "step() of a class that you derive");
    }
  }

  [[nodiscard]] const step_options& options() const noexcept { return options_; }
  [[nodiscard]] bool scales() const noexcept { return options_.precision == at::kHalf; }
  [[nodiscard]] torch::optim::Optimizer& optimiser() const noexcept { return *optimiser_; }
  /// Only with `graph`.
  [[nodiscard]] device_optimiser& fused() const noexcept { return *fused_; }

  [[nodiscard]] std::vector<Tensor> parameters() const {
    std::vector<Tensor> all;
    for (const auto& group : optimiser_->param_groups()) {
      all.insert(all.end(), group.params().begin(), group.params().end());
    }
    return all;
  }

  /// The dense elements of each gradient, once.
  [[nodiscard]] std::vector<Tensor> gradients() const {
    std::vector<Tensor> all;
    std::unordered_set<const void*> seen;
    for (const Tensor& parameter : parameters()) {
      Tensor& gradient = parameter.mutable_grad();
      if (!gradient.defined() || !seen.insert(parameter.unsafeGetTensorImpl()).second) continue;
      if (gradient.is_sparse()) gradient = gradient.coalesce();
      all.push_back(gradient.is_sparse() ? gradient._values() : gradient);
    }
    return all;
  }

  [[nodiscard]] Tensor forward(loss_function loss_of, at::TensorList batch) const {
    const autocast lowered(options_.precision);
    Tensor loss = loss_of(batch);
    if (!loss.defined() || loss.numel() != 1) {
      fail("a training step's loss must be one number, but it has ",
           loss.defined() ? loss.numel() : 0, " elements; return their mean");
    }
    return loss;
  }

  void backward(Tensor loss) {
    if (scales()) loss = scaler.scaled(loss);
    if (options_.accumulate > 1) loss = loss / options_.accumulate;
    loss.backward();
  }

  void update() {
    const Tensor overflow = condition_gradients();
    if (overflow.defined() && !overflow.is_cpu() && fused_ != nullptr && fused_->is_steady()) {
      const parameter_flags stepped = with_gradients(*optimiser_);
      fused_->launch(stepped, overflow);
      fused_->count(stepped);
    } else if (!overflow.defined() || overflow.item<float>() == 0) {
      optimiser_->step();
    }
  }

  /// As `update`, for a steady optimiser, but leaves the counting to the caller.
  void launch_update() { fused_->launch(with_gradients(*optimiser_), condition_gradients()); }

  loss_scaler scaler;

 private:
  /// A derived class may do more in its `step`, so that must be called.
  static device_optimiser* as_fused(torch::optim::Optimizer& given) {
    const std::type_info& type = typeid(given);
    const bool ours =
        type == typeid(optim::Adam) || type == typeid(optim::AdamW) || type == typeid(optim::SGD);
    return ours ? dynamic_cast<device_optimiser*>(&given) : nullptr;
  }

  /// Unscales and clips them. Returns whether they overflowed, if they were scaled.
  Tensor condition_gradients() {
    if (!scales() && options_.clip_norm == 0) return {};
    const std::vector<Tensor> all = gradients();
    if (all.empty()) return {};
    Tensor overflow = scales() ? scaler.unscale(all) : Tensor();
    if (options_.clip_norm > 0) {
      const Tensor norm = at::linalg_vector_norm(at::stack(at::_foreach_norm(all)));
      at::_foreach_mul_(all, (options_.clip_norm / (norm + 1e-6)).clamp_max_(1));
    }
    return overflow;
  }

  torch::optim::Optimizer* optimiser_;
  device_optimiser* fused_;  // the same, if it is drover's
  step_options options_;
};

}  // namespace drover::detail::steps
