#pragma once

#include <cstdint>
#include <optional>

#include <torch/nn/modules/embedding.h>
#include <torch/nn/pimpl.h>

#include <drover/os/error.hpp>
#include <drover/stack/detail/stacked_module.hpp>
#include <drover/stack/members.hpp>
#include <drover/train/detail/optim/member_wise.hpp>

namespace drover::stack {

/// A `torch::nn::Embedding` for each member.
class EmbeddingImpl : public detail::stacks::stacked_module {
 public:
  /// Throws `error` for `max_norm`, `scale_grad_by_freq` or `sparse`.
  EmbeddingImpl(const members& all, const torch::nn::EmbeddingOptions& options)
      : stacked_module(all) {
    if (options.max_norm() || options.scale_grad_by_freq() || options.sparse()) {
      detail::fail("a stack's Embedding has no max_norm, scale_grad_by_freq or sparse: leave them ",
                   "unset, or train these models one by one");
    }
    padding_ = stack_from<torch::nn::EmbeddingImpl>(all, options)->options.padding_idx();
    weight = tensor_named("weight");
  }
  /// For the indices below `count`, with no padding.
  EmbeddingImpl(const members& all, std::int64_t count, std::int64_t features)
      : EmbeddingImpl(all, torch::nn::EmbeddingOptions(count, features)) {}

  /// From indices, [members or 1, samples, ...], to [members, samples, ..., features].
  torch::Tensor forward(const torch::Tensor& input) {
    detail::stacks::require_stacked(input, members_, 2, "samples, ...");
    // The members' tables lie end to end, and an index that is out of range must stay so.
    const std::int64_t count = weight.size(1);
    const torch::Tensor starts = torch::arange(members_, input.device()) * count;
    const torch::Tensor indices = torch::where((input >= 0) & (input < count),
                                               input + detail::along_members(starts, input), -1);
    const torch::Tensor rows = torch::embedding(weight.flatten(0, 1), indices);
    return padding_ ? torch::where((input == *padding_).unsqueeze(-1), rows.detach(), rows) : rows;
  }

  torch::Tensor weight;  ///< [members, count, features]

 private:
  std::optional<std::int64_t> padding_;
};
/// Holds an `EmbeddingImpl`.
TORCH_MODULE(Embedding);

}  // namespace drover::stack
