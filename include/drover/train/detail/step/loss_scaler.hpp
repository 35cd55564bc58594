#pragma once

#include <algorithm>
#include <vector>

#include <torch/types.h>

#include <drover/os/error.hpp>
#include <drover/train/detail/step/stepper.hpp>

namespace drover::detail::steps {

/// Keeps small float16 gradients from becoming zero, by the rule of Python's `GradScaler`. Its
/// state is on the loss's device, so that only `state` waits.
class loss_scaler {
 public:
  explicit loss_scaler(const progress& from = {}) : start_(from) {}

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

}  // namespace drover::detail::steps
