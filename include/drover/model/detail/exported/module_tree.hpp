#pragma once

// Submodules with the names that they had in Python. They hold weights and modes, and no code.

#include <map>
#include <memory>
#include <set>
#include <string>

#include <torch/nn/module.h>

#include <drover/model/detail/exported/program.hpp>

namespace drover::detail::exported {

class module_tree {
 public:
  explicit module_tree(torch::nn::Module& root) : root_(&root) {}

  /// Makes it, and those above it, if need be. Null stands for the root.
  std::shared_ptr<torch::nn::Module> module_at(const std::string& path) {
    if (path.empty()) return nullptr;
    std::shared_ptr<torch::nn::Module>& found = modules_[path];
    if (!found) {
      found = owner_of(path).register_module(last_name(path),
                                             std::make_shared<torch::nn::Module>("Module"));
    }
    return found;
  }

  /// LibTorch would list a parameter once for each of its names, and an optimiser would step it as
  /// often. So the further names of a tied one are registered as buffers.
  void add_weights(const program& from) {
    std::set<const void*> listed;
    for (auto tensor = from.weights().begin(); const weight& each : from.source().weights) {
      if (each.kind == weight::role::parameter &&
          listed.insert(tensor->unsafeGetTensorImpl()).second) {
        owner_of(each.name).register_parameter(last_name(each.name), *tensor,
                                               tensor->requires_grad());
      } else if (each.kind != weight::role::constant) {
        owner_of(each.name).register_buffer(last_name(each.name), *tensor);
      }
      ++tensor;
    }
  }

 private:
  static std::string last_name(const std::string& path) { return path.substr(path.rfind('.') + 1); }

  torch::nn::Module& owner_of(const std::string& path) {
    const auto parent = module_at(parent_of(path));
    return parent ? *parent : *root_;
  }

  torch::nn::Module* root_;
  std::map<std::string, std::shared_ptr<torch::nn::Module>> modules_;
};

}  // namespace drover::detail::exported
