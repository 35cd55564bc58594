#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include <torch/nn/modules/conv.h>
#include <torch/nn/pimpl.h>

#include <drover/stack/detail/stacked_module.hpp>
#include <drover/stack/members.hpp>

namespace drover::stack {

/// The calls of `Conv1d` and `Conv2d`: LibTorch's module `Stock`, with any of its options, for each
/// member.
template <class Stock, std::size_t Dimensions>
class ConvolutionImpl : public detail::stacks::stacked_module {
 public:
  /// With LibTorch's options.
  ConvolutionImpl(const members& all, const torch::nn::ConvOptions<Dimensions>& options)
      : stacked_module(all), stock_(stack_from<Stock>(all, options)) {
    weight = tensor_named("weight");
    bias = tensor_named("bias");
  }
  /// With LibTorch's defaults for the other options.
  ConvolutionImpl(const members& all, std::int64_t inputs, std::int64_t outputs,
                  torch::ExpandingArray<Dimensions> kernel_size)
      : ConvolutionImpl(all, torch::nn::ConvOptions<Dimensions>(inputs, outputs, kernel_size)) {}

  /// From [members or 1, samples, channels, ...] to [members, samples, channels, ...].
  torch::Tensor forward(const torch::Tensor& input) {
    using namespace detail::stacks;
    require_stacked(input, members_, Dimensions + 3, "samples, channels, ...");
    Stock borrower = *stock_;
    const auto convolve = [&](const Tensor& x, const Tensor& own_weight, const Tensor& own_bias) {
      borrower.weight = own_weight;
      borrower.bias = own_bias;
      return borrower.forward(x);
    };
    // A GPU needs few launches. The CPU's grouped convolutions are no faster than a loop, and round
    // differently for each count of groups.
    if (!input.is_cpu()) {
      borrower.options.groups(borrower.options.groups() * members_);
      const Tensor wide = for_each_member(input, members_).transpose(0, 1).flatten(1, 2);
      return convolve(wide, weight.flatten(0, 1), bias.defined() ? bias.flatten() : bias)
          .unflatten(1, {members_, -1})
          .transpose(0, 1);
    }
    std::vector<Tensor> rows = shares_of(input, members_);
    const std::vector<Tensor> weights = shares_of(weight, members_);
    const std::vector<Tensor> biases = shares_of(bias, members_);
    for (std::size_t i = 0; i != rows.size(); ++i) {
      rows[i] = convolve(rows[i], weights[i], biases[i]);
    }
    return torch::stack(rows);
  }

  torch::Tensor weight;  ///< LibTorch's, for each member
  torch::Tensor bias;    ///< [members, outputs]

 private:
  std::shared_ptr<const Stock> stock_;  // for its options; its weights are not used
};

/// A `torch::nn::Conv1d` for each member.
using Conv1dImpl = ConvolutionImpl<torch::nn::Conv1dImpl, 1>;
/// Holds a `Conv1dImpl`.
TORCH_MODULE(Conv1d);

/// A `torch::nn::Conv2d` for each member.
using Conv2dImpl = ConvolutionImpl<torch::nn::Conv2dImpl, 2>;
/// Holds a `Conv2dImpl`.
TORCH_MODULE(Conv2d);

}  // namespace drover::stack
