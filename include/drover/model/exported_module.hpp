#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <filesystem>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <torch/nn/module.h>
#include <torch/types.h>

#include <drover/io/file_error.hpp>
#include <drover/model/detail/exported/archive.hpp>
#include <drover/model/detail/exported/initial_weights.hpp>
#include <drover/model/detail/exported/module_tree.hpp>
#include <drover/model/detail/exported/program.hpp>
#include <drover/os/error.hpp>

namespace drover {

/// A model that Python saved with `torch.export`, as a module that trains with autograd:
///
///     drover::exported_module net("model.pt2");
///     drover::optim::Adam adam(net.parameters(), 1e-3);
///
/// Its submodules, parameters and buffers have Python's names. It starts in training mode, with the
/// file's weights, on the CPU. `eval()` works on it and on each submodule.
class exported_module : public torch::nn::Module {
 public:
  /// Throws `file_error`, with the cause and the remedy, if the file is damaged or holds anything
  /// that cannot be run in both modes and on batches of any size.
  explicit exported_module(const std::filesystem::path& path) : Module("drover::exported_module") {
    try {
      detail::about_file("open", path, [&] { open(path); });
    } catch (const c10::OutOfMemoryError&) {
      throw;
    } catch (const c10::Error& e) {
      throw file_error("open", path, e.what_without_backtrace());
    }
  }

  /// The output for these inputs, which are the tensors of the export's example, in order. Throws
  /// `error` if it was not exported for their dtypes and shapes, or if it has several outputs.
  template <std::convertible_to<torch::Tensor>... Tensors>
  torch::Tensor forward(const Tensors&... inputs) {
    std::vector<torch::Tensor> outputs =
        forward_all(std::array<torch::Tensor, sizeof...(Tensors)>{inputs...});
    if (outputs.size() != 1) {
      detail::fail("the model has ", outputs.size(), " outputs; call forward_all to get them");
    }
    return std::move(outputs.front());
  }

  /// The same as `forward`.
  template <std::convertible_to<torch::Tensor>... Tensors>
  torch::Tensor operator()(const Tensors&... inputs) {
    return forward(inputs...);
  }

  /// Every output, with Python's tuples, lists and dicts flattened in order, and an undefined
  /// tensor for `None`. Throws `error` if it was not exported for the inputs' dtypes and shapes.
  std::vector<torch::Tensor> forward_all(torch::TensorList inputs) {
    std::vector<bool> evaluating;
    evaluating.reserve(modules_.size());
    for (const auto& each : modules_) evaluating.push_back(!(each ? *each : *this).is_training());
    const bool all_evaluate = std::ranges::count(evaluating, false) == 0;
    return evaluation_ && all_evaluate ? evaluation_->run(inputs, {})
                                       : training_->run(inputs, evaluating);
  }

  /// The dtype of each input.
  [[nodiscard]] const std::vector<torch::Dtype>& input_types() const noexcept {
    return training_->input_types();
  }

  /// Draws new weights from LibTorch's generator, as PyTorch's layers do by default, for the whole
  /// model or for one submodule, such as "head". What is frozen stays as it is. Throws `error` if
  /// there is no such submodule.
  void reset_parameters(const std::string& submodule = "") {
    if (!submodule.empty() && !named_modules("", /*include_self=*/false).contains(submodule)) {
      detail::fail("the model has no submodule \"", submodule, "\"; print it to see their names");
    }
    detail::exported::initial_weights(*training_).draw(submodule);
  }

  /// Moves the model, with its constants.
  void to(torch::Device device, bool non_blocking = false) override {
    Module::to(device, non_blocking);
    for (const torch::Tensor& each : constants_) each.set_data(each.to(device, non_blocking));
  }

  /// The graph has its dtypes built in, so this throws `error` unless the parameters have that
  /// dtype already.
  void to(torch::Dtype dtype, bool /*non_blocking*/ = false) override {
    for (const torch::Tensor& each : parameters()) {
      if (each.scalar_type() == dtype) continue;
      detail::fail("an exported model cannot change its dtype to ", dtype, "; convert it before ",
                   "the export, or use drover::autocast");
    }
  }
  /// Moves the model. Throws `error` unless the parameters have that dtype already.
  void to(torch::Device device, torch::Dtype dtype, bool non_blocking = false) override {
    to(dtype);
    to(device, non_blocking);
  }

 private:
  using program = detail::exported::program;

  void open(const std::filesystem::path& path) {
    detail::exported::archive file(path);
    detail::exported::graph first = file.graph_of("model");
    const auto state = file.state_of("model");
    const auto load = [&](const std::string& name, detail::exported::graph stated) {
      const auto constants = file.constants_of(name);
      for (const auto& each : constants) constants_.push_back(each.second);
      return std::make_shared<const program>(std::move(stated), state, constants);
    };
    training_ = load("model", std::move(first));
    if (file.has_program("eval")) {
      evaluation_ = load("eval", file.graph_of("eval"));
    } else {
      training_->require_both_modes();
    }
    detail::exported::module_tree tree(*this);
    for (const std::string& each : training_->source().modules)
      modules_.push_back(tree.module_at(each));
    tree.add_weights(*training_);
  }

  std::shared_ptr<const program> training_;
  std::shared_ptr<const program> evaluation_;     // null unless the file has one
  std::vector<std::shared_ptr<Module>> modules_;  // in the graph's order, with null for this one
  std::vector<torch::Tensor> constants_;
};

}  // namespace drover
