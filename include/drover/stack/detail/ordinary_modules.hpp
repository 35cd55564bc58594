#pragma once

#include <cstdint>
#include <string>

#include <torch/nn/module.h>
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/linear.h>

#include <drover/os/error.hpp>

namespace drover::detail::stacks {

/// The dimension along which one of LibTorch's modules mixes values, or -1.
inline std::int64_t mixed_dimension(const torch::nn::Module& module) {
  using namespace torch::nn;
  if (const auto* m = module.as<SoftmaxImpl>()) return m->options.dim();
  if (const auto* m = module.as<LogSoftmaxImpl>()) return m->options.dim();
  if (const auto* m = module.as<SoftminImpl>()) return m->options.dim();
  if (const auto* m = module.as<GLUImpl>()) return m->options.dim();
  if (const auto* m = module.as<FlattenImpl>()) return m->options.start_dim();
  return -1;
}

/// Throws `error` for a module that is made for one model, and would go wrong in a stack without
/// any sign. It does not look at the modules inside it.
inline void require_stackable(const torch::nn::Module& module) {
  const std::string& name = module.name();
  if (!name.starts_with("torch::nn::") && !name.starts_with("drover::nn::")) return;
  if (name.starts_with("torch::nn::Parameter")) return;  // a list of the user's own tensors
  if (!module.parameters(false).empty() || !module.buffers(false).empty()) {
    fail("a stack has a ", name, ", whose weights all its members would share. Use the module of ",
         "drover::stack in its place");
  }
  if (name.find("Dropout") != std::string::npos || name.ends_with("RReLUImpl")) {
    fail("a stack has a ", name, ", whose random numbers would depend on who its members are. Use ",
         "drover::stack::Dropout, or leave it out");
  }
  if (const std::int64_t along = mixed_dimension(module); along == 0 || along == 1) {
    fail("a stack has a ", name, " on dimension ", along, ", but 0 counts its members and 1 their ",
         "samples. Add one to the dimension that a single model would use");
  }
}

}  // namespace drover::detail::stacks
