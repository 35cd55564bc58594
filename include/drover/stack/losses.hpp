#pragma once

#include <cstdint>

#include <torch/types.h>

#include <drover/os/error.hpp>
#include <drover/stack/detail/stacked_module.hpp>

namespace drover::detail::stacks {

/// `target` with the shape `wanted`, which it has already but for a first dimension that may be 1
/// or missing. Nothing else is broadcast, since that would give a wrong loss without any error.
inline Tensor matched(const Tensor& target, c10::IntArrayRef wanted) {
  const bool fits =
      wanted.size() >= 2 &&
      (target.sizes() == wanted || target.sizes() == wanted.slice(1) ||
       (target.dim() > 0 && target.size(0) == 1 && target.sizes().slice(1) == wanted.slice(1)));
  if (fits) return target.expand(wanted);
  fail("this loss needs a target of ", c10::str(wanted), ", which is [members, samples, ...], or ",
       "of the same less its first dimension; but got ", c10::str(target.sizes()),
       ". A target from side_by_side needs drover::stack::per_member(y); any other may need a ",
       "squeeze or an unsqueeze");
}

}  // namespace drover::detail::stacks

// Each loss takes an output of [members, samples, ...] and returns [members]. The target is one
// that all share, or has one for each member. They throw `error` if its shape does not match.
namespace drover::stack {

/// Each member's mean over all its elements. It makes any loss of LibTorch's a stack's:
/// `mean_per_member(torch::huber_loss(output, target, torch::Reduction::None))`.
[[nodiscard]] inline torch::Tensor mean_per_member(const torch::Tensor& values) {
  return values.flatten(1).mean(1);
}

/// The mean squared error.
[[nodiscard]] inline torch::Tensor mse_loss(const torch::Tensor& output,
                                            const torch::Tensor& target) {
  return stack::mean_per_member(torch::mse_loss(
      output, detail::stacks::matched(target, output.sizes()), torch::Reduction::None));
}

/// The mean absolute error.
[[nodiscard]] inline torch::Tensor l1_loss(const torch::Tensor& output,
                                           const torch::Tensor& target) {
  return stack::mean_per_member(torch::l1_loss(
      output, detail::stacks::matched(target, output.sizes()), torch::Reduction::None));
}

/// The mean cross entropy of logits, each for a target from 0 to 1.
[[nodiscard]] inline torch::Tensor binary_cross_entropy_with_logits(const torch::Tensor& logits,
                                                                    const torch::Tensor& target) {
  return stack::mean_per_member(torch::binary_cross_entropy_with_logits(
      logits, detail::stacks::matched(target, logits.sizes()), {}, {}, torch::Reduction::None));
}

/// The mean cross entropy of logits, [members, samples, classes, ...], for int64 labels. As in
/// LibTorch, a label of -100 is left out.
[[nodiscard]] inline torch::Tensor cross_entropy(const torch::Tensor& logits,
                                                 const torch::Tensor& labels) {
  constexpr std::int64_t ignored = -100;
  detail::stacks::require_stacked(logits, logits.size(0), 3, "samples, classes, ...");
  c10::DimVector sizes(logits.sizes().begin(), logits.sizes().end());
  sizes.erase(sizes.begin() + 2);
  const torch::Tensor all = detail::stacks::matched(labels, sizes);
  const torch::Tensor each = torch::cross_entropy_loss(logits.flatten(0, 1), all.flatten(0, 1), {},
                                                       torch::Reduction::None, ignored);
  return each.reshape({sizes.front(), -1}).sum(1) / all.ne(ignored).flatten(1).sum(1);
}

}  // namespace drover::stack
