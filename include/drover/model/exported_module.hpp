#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <torch/nn/module.h>
#include <torch/types.h>

#include <drover/io/file_error.hpp>
#include <drover/os/error.hpp>
#include <drover/torch/detail/linkage.hpp>

namespace drover::detail::exported {
class program;
}  // namespace drover::detail::exported

namespace drover {

/// How to open an exported model. A file from drover's exporter needs no trust.
struct exported_options {
  /// Which of the file's draws of first weights to start from, such as `trial::repeat()`. It
  /// counts from 0, and starts again after the last.
  int draw = 0;
  /// Vouches that the model's own code is the same in both modes, except that it passes its mode to
  /// each dropout and norm.
  bool trust_eval = false;
  /// Vouches that it learns as in Python, whatever the file seems to show.
  bool trust_gradients = false;
  /// Which of the file's models, if it has several: "depth=2 width=64". Other settings are ignored,
  /// so it may be `describe_config` of a config whose fields have those names.
  std::string architecture{};
};

/// The settings of each model in an exported file, as `exported_options` takes them. A file with no
/// settings gives one empty text. Throws `file_error`.
[[nodiscard]] DROVER_TORCH_RUNTIME std::vector<std::string> architectures_in(
    const std::filesystem::path& path);

/// A model that Python exported, as a module that trains with autograd:
///
///     drover::exported_module net("model.pt2");
///     drover::optim::Adam adam(net.parameters(), 1e-3);
///
/// Its submodules, parameters and buffers have Python's names. It starts in training mode, with the
/// file's weights, on the CPU. `eval()` works on it and on each submodule. A tied weight is among
/// the parameters once, and its other names are among the buffers. There is no `clone()`: open the
/// file again.
class DROVER_VISIBLE exported_module : public torch::nn::Module {
 public:
  /// Throws `file_error`, with the cause and the remedy, if the file is damaged or holds anything
  /// that cannot be run in both modes and on batches of any size, or shows that it would not learn
  /// as in Python.
  DROVER_TORCH_RUNTIME explicit exported_module(const std::filesystem::path& path,
                                                const exported_options& options = {});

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
  DROVER_TORCH_RUNTIME std::vector<torch::Tensor> forward_all(torch::TensorList inputs);

  /// The dtype of each input.
  [[nodiscard]] DROVER_TORCH_RUNTIME const std::vector<torch::Dtype>& input_types() const noexcept;

  /// How many draws of first weights the file has.
  [[nodiscard]] std::int64_t draws() const noexcept { return draws_; }

  /// Sets the mode, as `eval()` does too. Throws `error` if the file does not tell what the model's
  /// own code does in evaluation mode. For a submodule, the next `forward` throws.
  DROVER_TORCH_RUNTIME void train(bool on = true) override;

  /// Draws new weights from LibTorch's generator, as PyTorch's layers do by default, for the whole
  /// model or for one submodule, such as "head". What is frozen stays as it is. Throws `error` if
  /// there is no such submodule, or if it has a parameter that is in no layer of PyTorch's.
  DROVER_TORCH_RUNTIME void reset_parameters(const std::string& submodule = "");

  /// Sets the rate of each dropout in the model, or in one submodule. That of an attention or a
  /// recurrent layer changes only if it was exported with one. Throws `error` if there is none, or
  /// unless the rate is at least 0 and below 1.
  DROVER_TORCH_RUNTIME void set_dropout(double rate, const std::string& submodule = "");

  /// Moves the model, with its constants.
  DROVER_TORCH_RUNTIME void to(torch::Device device, bool non_blocking = false) override;

  /// The graph has its dtypes built in, so this throws `error` unless the parameters have that
  /// dtype already.
  DROVER_TORCH_RUNTIME void to(torch::Dtype dtype, bool non_blocking = false) override;
  /// Moves the model. Throws `error` unless the parameters have that dtype already.
  DROVER_TORCH_RUNTIME void to(torch::Device device, torch::Dtype dtype,
                               bool non_blocking = false) override;

 private:
  using program = detail::exported::program;

  DROVER_TORCH_RUNTIME void open(const std::filesystem::path& path,
                                 const exported_options& options);
  [[noreturn]] DROVER_TORCH_RUNTIME void refuse_to_guess(std::size_t module) const;

  std::shared_ptr<program> training_;
  std::shared_ptr<program> evaluation_;           // null unless the file has one
  std::vector<std::shared_ptr<Module>> modules_;  // in the graph's order, with null for this one
  std::vector<torch::Tensor> constants_;
  // Of the modules with code of their own: those that ignore their mode, and those that may not.
  std::vector<std::size_t> modeless_;
  std::vector<std::size_t> unknown_;
  std::int64_t draws_ = 1;
};

}  // namespace drover

#ifndef DROVER_SEPARATE_TORCH
#include <drover/model/impl/exported_module.ipp>
#endif
