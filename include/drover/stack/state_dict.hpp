#pragma once

#include <cstdint>
#include <string>

#include <torch/nn/module.h>
#include <torch/nn/pimpl.h>

#include <drover/os/error.hpp>
#include <drover/stack/detail/ordinary_modules.hpp>
#include <drover/torch/state_dict.hpp>

namespace drover::detail::stacks {

/// A stack's own parameters and buffers. Throws `error` for a module that does not belong in it.
inline tensor_dict stacked_state(const torch::nn::Module& model) {
  for (const torch::nn::Module* each : modules_of(model)) require_stackable(*each);
  return live_state(model);
}

/// Views of one member's share.
inline tensor_dict member_view(const torch::nn::Module& model, std::int64_t member) {
  tensor_dict state = stacked_state(model);
  for (auto& [name, tensor] : state) {
    if (tensor.dim() == 0 || member < 0 || member >= tensor.size(0)) {
      fail("there is no member ", member, " in ", name, ", which has the shape ",
           c10::str(tensor.sizes()), ". Members count from 0");
    }
    tensor = tensor.detach()[member];
  }
  return state;
}

}  // namespace drover::detail::stacks

namespace drover::stack {

/// A copy on the CPU of one member's parameters and buffers. An ordinary model of the same layers
/// loads it, in C++ or Python. Throws `error` if there is no such member.
[[nodiscard]] inline tensor_dict state_dict(const torch::nn::Module& model, std::int64_t member) {
  return detail::copied_to_cpu(detail::stacks::member_view(model, member));
}

/// The same for a holder of a module.
template <class Module>
[[nodiscard]] tensor_dict state_dict(const torch::nn::ModuleHolder<Module>& model,
                                     std::int64_t member) {
  return state_dict(*model, member);
}

/// Copies an ordinary model's `state` into one member. If names or shapes differ, throws an `error`
/// that lists them and leaves the stack as it was.
inline void load_state_dict(torch::nn::Module& model, std::int64_t member,
                            const tensor_dict& state) {
  detail::copy_state(model, detail::stacks::member_view(model, member), state);
}

/// The same for a holder of a module.
template <class Module>
void load_state_dict(const torch::nn::ModuleHolder<Module>& model, std::int64_t member,
                     const tensor_dict& state) {
  load_state_dict(*model.ptr(), member, state);
}

}  // namespace drover::stack
