#pragma once

#include <optional>
#include <vector>

#include <drover/train/optimisers.hpp>

#ifdef DROVER_SEPARATE_TORCH
namespace drover::detail::fused {
template class optimiser<torch::optim::SGD, torch::optim::SGDOptions>;
template class optimiser<torch::optim::Adam, torch::optim::AdamOptions>;
template class optimiser<torch::optim::AdamW, torch::optim::AdamWOptions>;
template class adam<torch::optim::Adam, torch::optim::AdamOptions, torch::optim::AdamParamState,
                    false>;
template class adam<torch::optim::AdamW, torch::optim::AdamWOptions, torch::optim::AdamWParamState,
                    true>;
}  // namespace drover::detail::fused
#endif

namespace drover::optim {

torch::Tensor& SGD::momentum_of(const torch::Tensor& parameter) {
  return detail::fused::state_for<torch::optim::SGDParamState>(*this, parameter).momentum_buffer();
}

bool SGD::starts(const torch::optim::SGDOptions& options, const torch::Tensor& parameter) {
  return options.momentum() != 0 && !momentum_of(parameter).defined();
}

void SGD::add_state(const torch::optim::SGDOptions& options, const torch::Tensor& parameter,
                    detail::fused::call& to) {
  if (options.momentum() == 0) return;
  detail::fused::add_moment(to.moments[0], parameter, momentum_of(parameter));
}

std::vector<double> SGD::constants(const torch::optim::SGDOptions& options) const {
  return {options.weight_decay(), options.momentum(), options.dampening(),
          options.nesterov() ? 1.0 : 0.0};
}

void SGD::update(const torch::optim::SGDOptions& options, const detail::fused::call& with,
                 const std::optional<torch::Tensor>& skip) {
  at::_fused_sgd_(with.parameters, with.gradients, with.moments[0], options.weight_decay(),
                  options.momentum(), with.rate, options.dampening(), options.nesterov(),
                  /*maximize=*/false, with.first_step, /*grad_scale=*/std::nullopt, skip);
}

}  // namespace drover::optim
