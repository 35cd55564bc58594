#pragma once

#include <concepts>
#include <cstddef>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <torch/types.h>

#include <drover/arena/arena.hpp>
#include <drover/prefetch/source.hpp>
#include <drover/torch/detail/linkage.hpp>
#include <drover/torch/tensor.hpp>

namespace drover {
namespace detail::fits {

struct committee;

template <class T>
concept input_tensor = std::convertible_to<T, torch::Tensor> || std::same_as<T, shared_tensor>;

inline torch::Tensor to_torch(const torch::Tensor& tensor) { return tensor; }
inline torch::Tensor to_torch(const shared_tensor& tensor) { return as_torch(tensor); }

}  // namespace detail::fits

/// What a `fitted_model` predicts for: a tensor for each input, with a row for each sample, or a
/// source whose first fields are the inputs. They are as the training data was, in its units.
class model_inputs {
 public:
  /// These, in the order of the training data.
  DROVER_TORCH_RUNTIME explicit model_inputs(const std::vector<torch::Tensor>& tensors);
  /// The same, one by one, from LibTorch or from an arena.
  template <detail::fits::input_tensor... Tensors>
  explicit model_inputs(const Tensors&... tensors)
      : model_inputs(std::vector<torch::Tensor>{detail::fits::to_torch(tensors)...}) {}
  /// If it has a target, that is ignored.
  template <sample_source Source>
  explicit model_inputs(Source source)
      : source_(detail::erase_source(std::move(source))), may_have_target_(true) {}

 private:
  friend class fitted_model;

  detail::any_source source_;
  bool may_have_target_ = false;
};

/// One trained model, or the weighted mean of several, with the scales of its data. Copies share
/// the weights, and any thread may use them.
class fitted_model {
 public:
  /// @private
  explicit fitted_model(std::shared_ptr<detail::fits::committee> models)
      : models_(std::move(models)) {}

  /// A row for each sample: an int64 label, or float64 values in the targets' units. It takes what
  /// `model_inputs` does. Throws `error` for other shapes than it was trained on, a NaN or an
  /// infinity.
  template <class... Inputs>
  [[nodiscard]] torch::Tensor predict(const Inputs&... inputs) const {
    return decide(mean_prediction(model_inputs(inputs...), false));
  }
  /// For a classifier: float64 [samples, classes], in the order of `labels()`.
  template <class... Inputs>
  [[nodiscard]] torch::Tensor probabilities(const Inputs&... inputs) const {
    return mean_prediction(model_inputs(inputs...), true);
  }
  /// The classes, as int64. It is empty unless the model classifies.
  [[nodiscard]] DROVER_TORCH_RUNTIME torch::Tensor labels() const;

  /// For each sample of the training data, the values or probabilities from the fold that held it
  /// out, or NaN if none did. Throws `error` for a refit, or a model from `load_model`.
  [[nodiscard]] DROVER_TORCH_RUNTIME torch::Tensor out_of_fold() const;
  /// Every metric that suits those predictions, as its mean over the folds. It throws likewise.
  [[nodiscard]] DROVER_TORCH_RUNTIME std::map<std::string, double> metrics() const;

  /// A line for each config, with its weight.
  [[nodiscard]] DROVER_TORCH_RUNTIME std::string describe() const;

  /// Writes one safetensors file, for `load_model` or Python, with any `extras` of your own, whose
  /// tensors' names get "extras/" in front. Throws `file_error`, and then leaves the old file as it
  /// was.
  DROVER_TORCH_RUNTIME void save(const std::filesystem::path& path,
                                 const tensor_bundle& extras = {}) const;

 private:
  [[nodiscard]] DROVER_TORCH_RUNTIME torch::Tensor mean_prediction(const model_inputs& inputs,
                                                                   bool of_classes) const;
  [[nodiscard]] DROVER_TORCH_RUNTIME torch::Tensor decide(const torch::Tensor& predictions) const;

  std::shared_ptr<detail::fits::committee> models_;
};

}  // namespace drover

#ifndef DROVER_SEPARATE_TORCH
#include <drover/train/impl/fitted_model.ipp>
#endif
