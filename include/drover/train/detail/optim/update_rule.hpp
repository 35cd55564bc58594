#pragma once

// LibTorch's optimisers as rules for drover's kernel, at a parameter's step of some number from 1.

#include <cmath>
#include <concepts>
#include <cstdint>

#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>

#include <drover/kernels/update_job.hpp>

namespace drover::detail {

inline kernels::update_rule rule_of(const torch::optim::SGDOptions& own, std::int64_t step) {
  const bool continues = own.momentum() != 0 && step > 1;
  return {.decay = own.weight_decay(),
          .first_keep = continues ? own.momentum() : 0,
          .first_add = continues ? 1 - own.dampening() : 1,
          .rate = own.lr() * (own.nesterov() ? own.momentum() : 1),
          .gradient_rate = own.nesterov() ? own.lr() : 0};
}

/// For Adam and AdamW, without amsgrad.
template <class Options>
kernels::update_rule rule_of(const Options& own, std::int64_t step) {
  constexpr bool decoupled = std::same_as<Options, torch::optim::AdamWOptions>;
  const auto [beta1, beta2] = own.betas();
  return {.decay = decoupled ? 0 : own.weight_decay(),
          .first_keep = beta1,
          .first_add = 1 - beta1,
          .rate = own.lr() / (1 - std::pow(beta1, step)),
          .second_keep = beta2,
          .second_add = 1 - beta2,
          .shrink = decoupled ? 1 - (own.lr() * own.weight_decay()) : 1,
          .root_scale = 1 / std::sqrt(1 - std::pow(beta2, step)),
          .eps = own.eps()};
}

}  // namespace drover::detail
