#pragma once

// Data-parallel training of a model that every rank of a gang has built alike. These are
// collectives, and fail as `gang`'s do. Tensors on a GPU pass through host memory.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include <torch/nn/module.h>
#include <torch/types.h>
#include <torch/utils.h>

#include <drover/arena/tensor_ref.hpp>
#include <drover/os/error.hpp>
#include <drover/pool/gang.hpp>
#include <drover/torch/tensor.hpp>

namespace drover {
namespace detail {

/// The elements of a contiguous CPU tensor, for a collective to overwrite.
inline mutable_tensor_ref elements_of(const torch::Tensor& dense) {
  return {dense.data_ptr(), to_dtype(dense.scalar_type()), {dense.numel()}};
}

/// Makes the gradient of each of `parameters`, which have one dtype, the sum over the ranks of
/// `share` times theirs.
inline void sum_gradients(const gang& ranks, const std::vector<torch::Tensor>& parameters,
                          double share) {
  std::vector<std::int64_t> sizes;
  std::int64_t total = 0;
  for (const torch::Tensor& parameter : parameters) total += sizes.emplace_back(parameter.numel());
  const torch::Tensor flat = torch::empty({total}, parameters.front().scalar_type());
  std::vector<torch::Tensor> parts = flat.split_with_sizes(sizes);
  for (std::size_t i = 0; i != parts.size(); ++i) {
    parts[i] = parts[i].view(parameters[i].sizes());
    const torch::Tensor& gradient = parameters[i].grad();
    share > 0 && gradient.defined() ? parts[i].copy_(gradient).mul_(share) : parts[i].zero_();
  }
  ranks.all_reduce(elements_of(flat));
  for (std::size_t i = 0; i != parts.size(); ++i) {
    torch::Tensor& gradient = parameters[i].mutable_grad();
    if (!gradient.defined()) gradient = torch::empty_like(parameters[i]);
    gradient.copy_(parts[i]);
  }
}

}  // namespace detail

/// Overwrites the model's parameters and buffers with those of rank `root`. Every rank must call
/// it, with a model built alike, and it fails as the collectives of `gang` do.
inline void broadcast_parameters(const gang& ranks, const torch::nn::Module& model,
                                 std::int64_t root = 0) {
  const torch::NoGradGuard no_grad;
  for (const std::vector<torch::Tensor>& group : {model.parameters(), model.buffers()}) {
    for (const torch::Tensor& tensor : group) {
      if (!tensor.defined()) continue;
      detail::require_plain(tensor);
      const torch::Tensor staged = tensor.cpu().contiguous();
      ranks.broadcast(detail::elements_of(staged), root);
      if (!staged.is_same(tensor)) tensor.copy_(staged);
    }
  }
}

/// The same for a module's holder, such as `torch::nn::Linear`.
template <class Module>
void broadcast_parameters(const gang& ranks, const torch::nn::ModuleHolder<Module>& model,
                          std::int64_t root = 0) {
  broadcast_parameters(ranks, *model, root);
}

/// Replaces each gradient with its mean over the ranks; call it between `backward` and `step`.
///
/// Each rank counts in proportion to its `weight`, so pass the number of samples if that varies. A
/// gradient that a rank lacks counts as zero, and one that all lack stays undefined. Throws `error`
/// for a sparse gradient, a negative weight, or weights that are all zero.
inline void average_gradients(const gang& ranks, const torch::nn::Module& model,
                              double weight = 1) {
  if (!std::isfinite(weight) || weight < 0) {
    detail::fail("average_gradients needs a finite weight of 0 or more, not ", weight);
  }
  const torch::NoGradGuard no_grad;
  const std::vector<torch::Tensor> parameters = model.parameters();
  std::vector<double> census;  // who has each gradient, and last the weight
  for (const torch::Tensor& parameter : parameters) {
    const bool has_gradient = parameter.defined() && parameter.grad().defined();
    if (has_gradient) detail::require_plain(parameter.grad());
    census.push_back(has_gradient ? 1 : 0);
  }
  census.push_back(weight);
  ranks.all_reduce(census);
  if (census.back() == 0) detail::fail("cannot average gradients when every rank's weight is 0");

  std::map<c10::ScalarType, std::vector<torch::Tensor>> by_type;
  for (std::size_t i = 0; i != parameters.size(); ++i) {
    if (census[i] > 0) by_type[parameters[i].scalar_type()].push_back(parameters[i]);
  }
  for (const auto& [type, group] : by_type) {
    detail::sum_gradients(ranks, group, weight / census.back());
  }
}

/// The same for a module's holder, such as `torch::nn::Linear`.
template <class Module>
void average_gradients(const gang& ranks, const torch::nn::ModuleHolder<Module>& model,
                       double weight = 1) {
  average_gradients(ranks, *model, weight);
}

}  // namespace drover
