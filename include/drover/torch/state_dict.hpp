#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include <torch/nn/module.h>
#include <torch/nn/pimpl.h>
#include <torch/types.h>

#include <drover/io/file_error.hpp>
#include <drover/io/metadata.hpp>
#include <drover/torch/codec.hpp>
#include <drover/torch/detail/linkage.hpp>
#include <drover/torch/tensor.hpp>

namespace drover {

/// Tensors by name, such as a model's state. A task can take or return one.
using tensor_dict = std::map<std::string, torch::Tensor>;

namespace detail {

/// A model and all the modules in it. Parents come first.
template <class Module>
std::vector<Module*> modules_of(Module& model) {
  std::vector<Module*> all{&model};
  for (const auto& child : model.modules(false)) all.push_back(child.get());
  return all;
}

/// A module's own parameters and buffers, not copies.
DROVER_TORCH_RUNTIME tensor_dict live_state(const torch::nn::Module& model);

/// Throws an `error` that lists the ways in which `state` does not suit `model`, if there are any.
DROVER_TORCH_RUNTIME void require_fitting(const torch::nn::Module& model, const tensor_dict& live,
                                          const tensor_dict& state);

DROVER_TORCH_RUNTIME tensor_dict copied_to_cpu(tensor_dict state);

/// Copies `state` into `live`, which is of `model`, if all of it fits.
DROVER_TORCH_RUNTIME void copy_state(const torch::nn::Module& model, const tensor_dict& live,
                                     const tensor_dict& state);

}  // namespace detail

/// A copy on the CPU of a model's parameters and buffers, under the names that Python gives them.
/// Further training does not change it.
[[nodiscard]] inline tensor_dict state_dict(const torch::nn::Module& model) {
  return detail::copied_to_cpu(detail::live_state(model));
}

/// The same for a module's holder, such as `torch::nn::Linear`.
template <class Module>
[[nodiscard]] tensor_dict state_dict(const torch::nn::ModuleHolder<Module>& model) {
  return state_dict(*model);
}

/// Copies `state` into a model, converting to its devices and dtypes. If names or shapes differ,
/// throws an `error` that lists them and leaves the model as it was. A weight that two layers share
/// needs only one of its names.
inline void load_state_dict(torch::nn::Module& model, const tensor_dict& state) {
  detail::copy_state(model, detail::live_state(model), state);
}

/// The same for a module's holder, such as `torch::nn::Linear`.
template <class Module>
void load_state_dict(const torch::nn::ModuleHolder<Module>& model, const tensor_dict& state) {
  load_state_dict(*model.ptr(), state);
}

/// Saves as safetensors, which Python reads with `safetensors.torch.load_file`. A failure throws
/// `file_error` and leaves the old file as it was.
DROVER_TORCH_RUNTIME void save_state_dict(const std::filesystem::path& path,
                                          const tensor_dict& state, const metadata& notes = {});

/// Reads a safetensors file into private, writable CPU tensors. Throws `file_error`.
[[nodiscard]] DROVER_TORCH_RUNTIME tensor_dict read_state_dict(const std::filesystem::path& path);

}  // namespace drover

#ifndef DROVER_SEPARATE_TORCH
#include <drover/torch/impl/state_dict.ipp>
#endif
