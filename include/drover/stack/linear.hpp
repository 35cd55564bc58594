#pragma once

#include <cstdint>
#include <typeinfo>
#include <utility>
#include <vector>

#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/pimpl.h>

#include <drover/stack/detail/dense_chain.hpp>
#include <drover/stack/detail/ordinary_modules.hpp>
#include <drover/stack/detail/stacked_module.hpp>
#include <drover/stack/members.hpp>

namespace drover::stack {

/// A `torch::nn::Linear` for each member. Small float32 layers on the CPU run on drover's kernel.
class LinearImpl : public detail::stacks::stacked_module {
 public:
  /// With LibTorch's options.
  LinearImpl(const members& all, const torch::nn::LinearOptions& options) : stacked_module(all) {
    stack_from<torch::nn::LinearImpl>(all, options);
    weight = tensor_named("weight");
    bias = tensor_named("bias");
  }
  /// With a bias.
  LinearImpl(const members& all, std::int64_t inputs, std::int64_t outputs)
      : LinearImpl(all, torch::nn::LinearOptions(inputs, outputs)) {}

  /// From [members or 1, samples, ..., inputs] to [members, samples, ..., outputs].
  torch::Tensor forward(const torch::Tensor& input) {
    return detail::stacks::run_chain(input, {{weight, bias}});
  }

  torch::Tensor weight;  ///< [members, outputs, inputs]
  torch::Tensor bias;    ///< [members, outputs]
};
/// Holds a `LinearImpl`.
TORCH_MODULE(Linear);

/// A `torch::nn::Sequential` of stack modules, and of LibTorch's modules that act on each element
/// alone. It runs neighbouring `Linear` and `torch::nn::ReLU` modules as one, which is faster.
class SequentialImpl : public torch::nn::SequentialImpl {
 public:
  using torch::nn::SequentialImpl::SequentialImpl;

  /// Passes `input` through the modules in their order. Throws `error` for one of LibTorch's that
  /// has weights, draws random numbers, or works along the members or the samples.
  torch::Tensor forward(torch::Tensor input) {
    std::vector<detail::stacks::link> links;
    const auto run_links = [&] {
      if (!links.empty()) input = detail::stacks::run_chain(input, std::exchange(links, {}));
    };
    for (torch::nn::AnyModule& each : *this) {
      const torch::nn::Module& module = *each.ptr();
      if (typeid(module) == typeid(LinearImpl)) {
        const auto& linear = static_cast<const LinearImpl&>(module);
        links.push_back({linear.weight, linear.bias});
      } else if (typeid(module) == typeid(torch::nn::ReLUImpl) && !links.empty()) {
        links.back().rectified = true;
      } else {
        detail::stacks::require_stackable(module);
        run_links();
        input = each.forward(input);
      }
    }
    run_links();
    return input;
  }
};
/// Holds a `SequentialImpl`.
TORCH_MODULE(Sequential);

}  // namespace drover::stack
