#pragma once

// A compiled step beside autograd.

#include <algorithm>
#include <cstddef>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include <c10/util/ScopeExit.h>
#include <torch/torch.h>

#include <drover/kernels/forms.hpp>
#include <drover/nn.hpp>

#include "support/catch_after_torch.hpp"

namespace compiled {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;
using torch::Tensor;
using tensors = std::vector<Tensor>;
using loss_function = std::function<Tensor()>;
using any_step = drover::training_step<torch::optim::Optimizer, loss_function>;

inline Tensor weight(torch::IntArrayRef sizes) {
  return (torch::randn(sizes) * 0.7).requires_grad_();
}

/// To 1e-4 of the largest element, with NaNs and infinities in the same places.
inline bool is_close(const Tensor& got, const Tensor& wanted, double floor = 1e-6) {
  if (!got.defined() || !wanted.defined()) return got.defined() == wanted.defined();
  const auto size = wanted.nan_to_num(0, 0, 0).abs().max().item<double>();
  return got.sizes() == wanted.sizes() &&
         torch::allclose(got, wanted, 1e-4, (1e-4 * size) + floor, true);
}

/// A step that changes no weight.
struct idle_step {
  idle_step(tensors all, loss_function loss)
      : weights(std::move(all)), step(sgd, std::move(loss)) {}

  /// Takes a step. Returns whether it has the gradients that autograd finds for `same`, and
  /// requires that it has the loss.
  [[nodiscard]] bool is_like(const loss_function& same) {
    const Tensor got = step();
    tensors gradients;
    for (const Tensor& each : weights) gradients.push_back(std::exchange(each.mutable_grad(), {}));
    const Tensor wanted = same();
    wanted.backward();
    CAPTURE(got, wanted, step.describe());
    REQUIRE(is_close(got, wanted));
    // A gradient that ought to be zero is the rounding error of the others.
    double largest = 1;
    for (const Tensor& each : weights) {
      if (each.grad().defined())
        largest = std::max(largest, each.grad().nan_to_num(0, 0, 0).abs().max().item<double>());
    }
    return std::ranges::equal(gradients, weights, [&](const Tensor& gradient, const Tensor& each) {
      return is_close(gradient, each.grad(), 1e-5 * largest);
    });
  }

  [[nodiscard]] bool is_compiled() const { return step.describe().starts_with("It is compiled"); }

  /// Even a rate of 0 would spread a NaN.
  struct resting : torch::optim::SGD {
    using SGD::SGD;
    Tensor step(LossClosure /*closure*/) override { return {}; }
  };

  tensors weights;
  resting sgd{weights, 0.0};
  any_step step;
};

/// Runs `test` on each instruction set.
inline void on_each_form(const std::function<void()>& test) {
  auto& chosen = drover::detail::kernels::chosen_program_form();
  const auto restore = c10::make_scope_exit([&, before = chosen] { chosen = before; });
  for (const auto* const form : drover::detail::kernels::supported_program_forms()) {
    INFO(form->name);
    chosen = form;
    test();
  }
}

}  // namespace compiled
