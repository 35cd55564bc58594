#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include <torch/nn/functional/batchnorm.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/normalization.h>
#include <torch/nn/pimpl.h>

#include <drover/os/error.hpp>
#include <drover/stack/detail/stacked_module.hpp>
#include <drover/stack/members.hpp>

namespace drover::stack {

/// A `torch::nn::LayerNorm` for each member.
class LayerNormImpl : public detail::stacks::stacked_module {
 public:
  /// With LibTorch's options.
  LayerNormImpl(const members& all, torch::nn::LayerNormOptions options)
      : stacked_module(all), options_(std::move(options)) {
    stack_from<torch::nn::LayerNormImpl>(all, options_);
    weight = tensor_named("weight");
    bias = tensor_named("bias");
  }
  /// Over the last dimension, which has this size.
  LayerNormImpl(const members& all, std::int64_t features)
      : LayerNormImpl(all, torch::nn::LayerNormOptions({features})) {}

  /// Takes [members or 1, samples, ...], which ends in the normalised shape.
  torch::Tensor forward(const torch::Tensor& input) {
    const std::vector<std::int64_t>& last = options_.normalized_shape();
    detail::stacks::require_stacked(input, members_, std::ssize(last) + 2, "samples, ...");
    torch::Tensor plain = torch::layer_norm(input, last, {}, {}, options_.eps());
    if (!weight.defined()) return plain;
    std::vector<std::int64_t> sizes(input.sizes().size() - last.size(), 1);
    sizes.front() = members_;
    sizes.insert(sizes.end(), last.begin(), last.end());
    return torch::addcmul(bias.view(sizes), plain, weight.view(sizes));
  }

  torch::Tensor weight;  ///< [members, ...]
  torch::Tensor bias;    ///< [members, ...]

 private:
  torch::nn::LayerNormOptions options_;
};
/// Holds a `LayerNormImpl`.
TORCH_MODULE(LayerNorm);

/// A `torch::nn::BatchNorm1d` or `BatchNorm2d` for each member, with statistics of its own.
class BatchNormImpl : public detail::stacks::stacked_module {
 public:
  /// With LibTorch's options, or the count of channels.
  BatchNormImpl(const members& all, const torch::nn::BatchNormOptions& options)
      : stacked_module(all), options_(options) {
    stack_from<torch::nn::BatchNorm1dImpl>(all, options);
    weight = tensor_named("weight");
    bias = tensor_named("bias");
    running_mean = tensor_named("running_mean");
    running_var = tensor_named("running_var");
    num_batches_tracked = tensor_named("num_batches_tracked");
  }

  /// Takes [members or 1, samples, channels, ...].
  torch::Tensor forward(const torch::Tensor& input) {
    detail::stacks::require_stacked(input, members_, 3, "samples, channels, ...");
    double momentum = options_.momentum().value_or(0);
    if (is_training() && num_batches_tracked.defined()) {
      num_batches_tracked.add_(1);
      if (!options_.momentum()) momentum = 1 / common_count();
    }
    const auto flat = [](const torch::Tensor& each) {
      return each.defined() ? each.view(-1) : each;
    };
    // The members' channels lie side by side.
    const torch::Tensor wide =
        detail::stacks::for_each_member(input, members_).transpose(0, 1).flatten(1, 2);
    const auto how = torch::nn::functional::BatchNormFuncOptions()
                         .weight(flat(weight))
                         .bias(flat(bias))
                         .training(is_training() || !options_.track_running_stats())
                         .momentum(momentum)
                         .eps(options_.eps());
    return torch::nn::functional::batch_norm(wide, flat(running_mean), flat(running_var), how)
        .unflatten(1, {members_, -1})
        .transpose(0, 1);
  }

  torch::Tensor weight;               ///< [members, channels]
  torch::Tensor bias;                 ///< [members, channels]
  torch::Tensor running_mean;         ///< [members, channels]
  torch::Tensor running_var;          ///< [members, channels]
  torch::Tensor num_batches_tracked;  ///< [members]

 private:
  [[nodiscard]] double common_count() const {
    const auto [least, most] = torch::aminmax(num_batches_tracked);
    if (least.equal(most)) return most.item<double>();
    detail::fail("the members of a batch norm with no momentum must have tracked equally many ",
                 "batches. Give it a momentum");
  }

  torch::nn::BatchNormOptions options_;
};

/// For [members, samples, channels], and perhaps a length.
using BatchNorm1dImpl = BatchNormImpl;
/// Holds a `BatchNorm1dImpl`.
TORCH_MODULE(BatchNorm1d);

/// For [members, samples, channels, height, width].
using BatchNorm2dImpl = BatchNormImpl;
/// Holds a `BatchNorm2dImpl`.
TORCH_MODULE(BatchNorm2d);

}  // namespace drover::stack
