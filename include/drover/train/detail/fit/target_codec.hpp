#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include <torch/types.h>

#include <drover/prefetch/cross_validation.hpp>
#include <drover/torch/state_dict.hpp>
#include <drover/train/detail/fit/model_notes.hpp>

namespace drover::detail::fits {

using folds::scale;
using torch::Tensor;

inline torch::Device device_of(const learner& built) {
  return built.model->parameters().front().device();
}

inline Tensor tensor_of(const std::vector<double>& values) {
  return torch::tensor(values, torch::kFloat64);
}

inline std::vector<double> values_of(const Tensor& tensor) {
  const Tensor dense = tensor.to(torch::kFloat64).contiguous();
  return {dense.const_data_ptr<double>(), dense.const_data_ptr<double>() + dense.numel()};
}

inline void add_scale(tensor_dict& all, const std::string& name, const scale& of) {
  if (!all.emplace(name + "_mean", tensor_of(of.mean)).second ||
      !all.emplace(name + "_stddev", tensor_of(of.stddev)).second) {
    fail("the model has a tensor called ", name, "_mean or ", name,
         "_stddev, as fit's scales are. ",
         "If it scales its own data, set training_options::scale to false");
  }
}

inline const Tensor& required(const tensor_dict& all, const std::string& name) {
  const auto found = all.find(name);
  if (found == all.end()) fail("it lacks the tensor ", name);
  return found->second;
}

inline scale scale_in(const tensor_dict& all, const std::string& name) {
  return {values_of(required(all, name + "_mean")), values_of(required(all, name + "_stddev"))};
}

inline shape without_ones(shape sizes) {
  std::erase(sizes, 1);
  return sizes;
}

/// The labels that a model's `logits` stand for.
inline std::vector<double> labels_for(std::vector<double> found, std::int64_t logits) {
  if (found.empty()) {
    fail("this loss needs one label for each sample, and labels are whole numbers. If the targets ",
         "are one-hot, take their argmax");
  }
  if (logits > 1 && found.front() >= 0 && found.back() < static_cast<double>(logits)) {
    found.resize(static_cast<std::size_t>(logits));
    std::iota(found.begin(), found.end(), 0.0);
  }
  if (std::ssize(found) != std::max<std::int64_t>(logits, 2)) {
    fail("the model gives ", logits, " number(s) for each sample, but the targets have ",
         found.size(), " classes, which need a logit each");
  }
  return found;
}

/// Throws `error` unless a model that gives this shape for each sample suits its loss and targets.
/// Sizes of 1 do not count, since a loss would broadcast over them in silence.
inline target_form form_for(const criterion& loss, const shape& given, const shape& target,
                            const std::vector<double>& labels) {
  target_form form{.kind = {loss.targets}, .quantiles = loss.quantiles, .outputs = target};
  const std::int64_t count = c10::multiply_integers(given);
  if (!loss.quantiles.empty()) form.outputs.push_back(std::ssize(loss.quantiles));
  if (loss.targets == target_kind::classes) {
    form.outputs = {count};
    form.labels = labels_for(labels, count);
  }
  if (loss.targets == target_kind::probabilities && labels.size() == 2) form.labels = labels;
  const shape is = without_ones(given);
  const shape wanted = without_ones(form.outputs);
  const bool flat = is.size() <= 1 || (wanted.size() <= 1 && form.labels.empty());
  if (count == c10::multiply_integers(wanted) && (flat || is == wanted)) return form;
  if (loss.targets != target_kind::as_given) {
    fail("the model gives ", shape_text(given), " for each sample, but its loss needs ",
         loss.targets == target_kind::classes ? "one logit for each class"
                                              : shape_text(form.outputs),
         count > 1 && !labels.empty() && form.labels.empty()
             ? ". If the targets are labels, classify them"
             : "");
  }
  form.outputs = given;
  return form;
}

/// Goes between the data's units and those of one model and its loss.
class target_codec {
 public:
  /// `units` counts only if the form is scaled.
  target_codec(target_form form, scale units, shape target)
      : form_(std::move(form)), units_(std::move(units)), target_(std::move(target)) {}

  [[nodiscard]] const target_form& form() const noexcept { return form_; }
  [[nodiscard]] const scale& units() const noexcept { return units_; }
  [[nodiscard]] bool classifies() const noexcept { return !form_.labels.empty(); }

  /// Float64 targets as a metric takes them.
  [[nodiscard]] Tensor truth(const Tensor& targets) const {
    return classifies() ? torch::searchsorted(tensor_of(form_.labels), targets.flatten()) : targets;
  }

  /// Those as the loss takes them.
  [[nodiscard]] Tensor for_loss(const Tensor& truth) const {
    if (form_.kind.value == target_kind::classes) return truth;
    if (form_.integers) return truth.to(torch::kInt64);
    if (classifies()) return shaped(truth.to(torch::kFloat32));
    return (form_.scaled ? (truth - along(units_.mean, 0)) / along(units_.stddev, 0) : truth)
        .to(torch::kFloat32);
  }

  [[nodiscard]] Tensor shaped(const Tensor& outputs) const {
    if (outputs.dim() > 0 && outputs.sizes().slice(1) == form_.outputs) return outputs;
    shape sizes = form_.outputs;
    sizes.insert(sizes.begin(), -1);
    return outputs.reshape(sizes);
  }

  /// The outputs, with no quantile above that of a higher level.
  [[nodiscard]] Tensor uncrossed(const Tensor& outputs) const {
    if (form_.quantiles.size() < 2) return outputs;
    const Tensor ranks = tensor_of(form_.quantiles).argsort().argsort();
    return std::get<0>(outputs.sort(-1)).index_select(-1, ranks);
  }

  /// Float64 values in the data's units, or probabilities.
  [[nodiscard]] Tensor predictions(const Tensor& outputs) const {
    const Tensor wide = outputs.to(torch::kFloat64);
    if (has_one_logit()) return torch::stack({-wide.flatten(), wide.flatten()}, 1).sigmoid();
    if (classifies()) return wide.softmax(1);
    if (form_.kind.value == target_kind::probabilities) return wide.sigmoid();
    return form_.scaled ? (wide * along(units_.stddev, levels())) + along(units_.mean, levels())
                        : wide;
  }

  /// Outputs that would give these predictions.
  [[nodiscard]] Tensor outputs(const Tensor& predictions) const {
    const auto log = [](const Tensor& chances) { return chances.clamp_min(1e-300).log(); };
    Tensor wide = predictions;
    if (has_one_logit()) {
      wide = shaped(log(wide.select(1, 1)) - log(wide.select(1, 0)));
    } else if (classifies()) {
      wide = log(wide);
    } else if (form_.kind.value == target_kind::probabilities) {
      wide = log(wide) - log(1 - wide);
    } else if (form_.scaled) {
      wide = (wide - along(units_.mean, levels())) / along(units_.stddev, levels());
    }
    return wide.to(torch::kFloat32);
  }

  /// One value for each target: that of the quantile which is nearest to the median.
  [[nodiscard]] Tensor point_of(const Tensor& predictions) const {
    const std::vector<double>& all = form_.quantiles;
    if (all.empty()) return predictions;
    const auto middle =
        std::ranges::min_element(all, {}, [](double q) { return std::abs(q - 0.5); });
    return predictions.select(-1, middle - all.begin());
  }

 private:
  [[nodiscard]] bool has_one_logit() const {
    return classifies() && c10::multiply_integers(form_.outputs) == 1;
  }
  [[nodiscard]] std::size_t levels() const noexcept { return form_.quantiles.empty() ? 0 : 1; }

  /// A number for each feature, shaped to meet a target that has `more` last dimensions.
  [[nodiscard]] Tensor along(const std::vector<double>& values, std::size_t more) const {
    shape sizes(target_.size() + more, 1);
    if (form_.feature_dim >= 0) sizes.at(static_cast<std::size_t>(form_.feature_dim)) = -1;
    return tensor_of(values).view(sizes);
  }

  target_form form_;
  scale units_;
  shape target_;
};

}  // namespace drover::detail::fits
