#pragma once

// A TorchScript module as a checkpoint's model. These are templates so that only a program that
// has one includes TorchScript's headers.

#include <memory>
#include <utility>
#include <vector>

#include <torch/nn/module.h>

namespace drover::detail::trials {

template <class T>
concept script_module = requires(T& thing) {
  thing._ivalue();
  thing.named_children();
};

/// Has the very tensors of a `torch::jit::Module`, under the same names, and shares its modes.
template <script_module Script>
class script_mirror : public torch::nn::Module {
 public:
  explicit script_mirror(Script script) : Module("ScriptModule"), script_(std::move(script)) {
    for (const auto& each : script_.named_parameters(/*recurse=*/false)) {
      register_parameter(each.name, each.value, each.value.requires_grad());
    }
    for (const auto& each : script_.named_buffers(/*recurse=*/false)) {
      register_buffer(each.name, each.value);
    }
    for (const auto& each : script_.named_children()) {
      register_module(each.name, std::make_shared<script_mirror>(each.value));
    }
  }

  [[nodiscard]] bool is_training() const noexcept override { return script_.is_training(); }

  void train(bool on = true) override {
    if (script_.hasattr("training")) script_.setattr("training", on);
    Module::train(on);
  }

 private:
  Script script_;
};

/// Gives the mirror, and makes it again if the script has replaced a tensor, as assigning to a
/// buffer does.
template <script_module Script>
class script_model {
 public:
  explicit script_model(Script& script) : script_(&script) {}

  torch::nn::Module& operator()() {
    std::vector<const void*> now;
    for (const at::Tensor& each : script_->parameters()) now.push_back(each.unsafeGetTensorImpl());
    for (const at::Tensor& each : script_->buffers()) now.push_back(each.unsafeGetTensorImpl());
    if (!mirror_ || now != mirrored_) mirror_ = std::make_shared<script_mirror<Script>>(*script_);
    mirrored_ = std::move(now);
    return *mirror_;
  }

 private:
  Script* script_;
  std::shared_ptr<torch::nn::Module> mirror_;
  std::vector<const void*> mirrored_;  ///< the mirror keeps these addresses from reuse
};

}  // namespace drover::detail::trials
