#pragma once

#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <vector>

#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>
#include <torch/types.h>

#include <drover/os/error.hpp>
#include <drover/stack/detail/stacked_optimiser.hpp>
#include <drover/train/detail/optim/member_wise.hpp>
#include <drover/train/detail/optim/update_rule.hpp>

namespace drover::detail::stacks {

/// A `stacked_optimiser` with the rules of LibTorch's optimiser `Stock`.
template <class Stock, class Options>
class optimiser : public stacked_optimiser {
  static constexpr bool is_sgd = std::same_as<Stock, torch::optim::SGD>;

 public:
  /// With options for each member. Throws `error` for `amsgrad`, or unless the first dimension of
  /// every parameter counts them.
  template <std::same_as<Options> Given>  // so that numbers in braces are rates
  optimiser(const std::vector<torch::Tensor>& parameters, const std::vector<Given>& options)
      : stacked_optimiser(parameters, options, !is_sgd) {
    for (const Options& each : options) {
      const Stock checks_them(std::vector<torch::Tensor>(), each);
      static_cast<void>(optimiser::rule_for(each, 1));
    }
  }

  /// With a learning rate for each member, and LibTorch's defaults for the rest.
  optimiser(const std::vector<torch::Tensor>& parameters, const std::vector<double>& rates)
      : optimiser(parameters, std::vector<Options>(rates.begin(), rates.end())) {}

 private:
  [[nodiscard]] update_rule rule_for(const torch::optim::OptimizerOptions& given,
                                     std::int64_t step) const final {
    const auto& own = static_cast<const Options&>(given);
    if constexpr (!is_sgd) {
      if (own.amsgrad()) fail("the optimisers of a stack have no amsgrad: leave it off");
    }
    return rule_of(own, step);
  }
};

}  // namespace drover::detail::stacks

namespace drover::stack {

/// Steps each member as `torch::optim::SGD` would step it alone. It is made from the stack's
/// parameters and a `std::vector` with a rate, or LibTorch's options, for each member. Throws
/// `error` unless the first dimension of every parameter counts those.
///
/// `param_groups()[i].options()` are those of member `i`, so a schedule scales each one's own rate.
class SGD final : public detail::stacks::optimiser<torch::optim::SGD, torch::optim::SGDOptions> {
 public:
  using optimiser::optimiser;
};

/// As `SGD`, for `torch::optim::Adam`. Throws `error` for `amsgrad`.
class Adam final : public detail::stacks::optimiser<torch::optim::Adam, torch::optim::AdamOptions> {
 public:
  using optimiser::optimiser;
};

/// As `SGD`, for `torch::optim::AdamW`. Throws `error` for `amsgrad`.
class AdamW final
    : public detail::stacks::optimiser<torch::optim::AdamW, torch::optim::AdamWOptions> {
 public:
  using optimiser::optimiser;
};

/// Scales each member's gradients down to its own greatest norm, taken over all of them. Returns
/// the norms that they had, [members]. Throws `error` unless each member has a limit above 0.
inline torch::Tensor clip_grad_norm_(const std::vector<torch::Tensor>& parameters,
                                     const std::vector<double>& limits) {
  for (const double limit : limits) {
    if (limit > 0) continue;
    detail::fail("a limit to a norm must be above 0, not ", limit, "; infinity is no limit");
  }
  std::vector<torch::Tensor> gradients;
  for (const torch::Tensor& each : parameters) {
    if (each.dim() == 0 || each.size(0) != std::ssize(limits)) {
      detail::fail("cannot clip a parameter of ", c10::str(each.sizes()), " for ", limits.size(),
                   " member(s): give one limit for each");
    }
    if (each.grad().defined()) gradients.push_back(each.grad());
  }
  if (gradients.empty()) return torch::zeros(std::ssize(limits));
  const torch::NoGradGuard no_grad;
  return detail::clip_each_member(gradients, torch::tensor(limits, gradients.front().options()));
}

/// The same with one limit for all.
inline torch::Tensor clip_grad_norm_(const std::vector<torch::Tensor>& parameters, double limit) {
  const std::int64_t count = parameters.empty() ? 0 : parameters.front().size(0);
  return clip_grad_norm_(parameters, std::vector(static_cast<std::size_t>(count), limit));
}

}  // namespace drover::stack
