#pragma once

// How good some predictions are.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <torch/types.h>

#include <drover/train/detail/fit/target_codec.hpp>

namespace drover::detail::fits {

using scores = std::map<std::string, double>;

/// The chance that a positive sample scores above a negative one, averaged over the columns that
/// have both. NaN if none has.
inline double area_under_roc(const Tensor& chances, const Tensor& truth) {
  const Tensor columns = chances.reshape({chances.size(0), -1});
  const bool labels = !truth.is_floating_point();
  double sum = 0;
  double count = 0;
  for (std::int64_t c = labels && columns.size(1) == 2 ? 1 : 0; c != columns.size(1); ++c) {
    const Tensor is_positive = labels ? truth == c : truth.reshape_as(columns).select(1, c) > 0.5;
    const Tensor positive = columns.select(1, c).masked_select(is_positive);
    const Tensor negative = columns.select(1, c).masked_select(~is_positive).msort();
    if (positive.numel() == 0 || negative.numel() == 0) continue;
    const Tensor twice_beaten = torch::searchsorted(negative, positive) +
                                torch::searchsorted(negative, positive, false, /*right=*/true);
    sum += twice_beaten.mean(torch::kFloat64).item<double>() / 2 /
           static_cast<double>(negative.numel());
    ++count;
  }
  return chances.isfinite().all().item<bool>() ? sum / count : NAN;
}

struct usual_metric {
  enum class suits : std::uint8_t { values, classes, chances };

  std::string_view name;
  bool maximize;
  suits input;
  double (*of)(const Tensor& predictions, const Tensor& truth);
};

inline const std::array<usual_metric, 7>& usual_metrics() {
  using enum usual_metric::suits;
  using tensor = const Tensor&;
  static constexpr auto mean = [](tensor all) { return all.mean(torch::kFloat64).item<double>(); };
  static const std::array<usual_metric, 7> all{{
      {"val_rmse", false, values,
       [](tensor p, tensor y) { return std::sqrt(mean((p - y).square())); }},
      {"val_mae", false, values, [](tensor p, tensor y) { return mean((p - y).abs()); }},
      {"val_r2", true, values,
       [](tensor p, tensor y) {
         const Tensor varies = (y != y[0]).any(0);
         return 1 - mean(((p - y).square().mean(0) / y.var(0, false)).masked_select(varies));
       }},
      {"val_accuracy", true, classes, [](tensor p, tensor y) { return mean(p.argmax(1) == y); }},
      {"val_balanced_accuracy", true, classes,
       [](tensor p, tensor y) {
         return (y.bincount((p.argmax(1) == y).to(torch::kFloat64)) / y.bincount())
             .nanmean()
             .item<double>();
       }},
      {"val_log_loss", false, classes,
       [](tensor p, tensor y) {
         return -mean(p.gather(1, y.unsqueeze(1)).clamp_min(1e-15).log());
       }},
      {"val_auc", true, chances, area_under_roc},
  }};
  return all;
}

/// Scores predictions for the samples that one fold holds out.
class judge {
 public:
  /// `model` must outlive it.
  judge(const learner& model, target_codec codec, const Tensor& targets)
      : model_(&model),
        codec_(std::move(codec)),
        truth_(codec_.truth(targets)),
        for_loss_(codec_.for_loss(truth_)) {}

  [[nodiscard]] const target_codec& codec() const noexcept { return codec_; }
  [[nodiscard]] const Tensor& truth() const noexcept { return truth_; }

  /// Every metric that suits the model.
  [[nodiscard]] std::vector<std::string> names() const {
    std::vector<std::string> all{"val_loss"};
    for (const usual_metric& each : usual_metrics()) {
      if (suits(each.input)) all.emplace_back(each.name);
    }
    for (const auto& each : model_->metrics) all.push_back(each.first);
    return all;
  }

  [[nodiscard]] double of_outputs(const std::string& metric, const Tensor& outputs) const {
    if (metric != "val_loss") return of_predictions(metric, codec_.predictions(outputs));
    const torch::NoGradGuard no_grad;
    // A loss of the user's may hold tensors of its own, or use the weights.
    const torch::Device device = model_->loss.is_usual ? torch::kCPU : device_of(*model_);
    return model_->loss.compute(outputs.to(device), for_loss_.to(device)).item<double>();
  }

  /// A number that tells two losses of one name apart. A penalty on the weights cancels in it.
  [[nodiscard]] double loss_mark() const {
    if (model_->loss.is_usual) return 0;
    shape sizes = codec_.form().outputs;
    sizes.insert(sizes.begin(), truth_.size(0));
    const Tensor ramp = torch::linspace(0.05, 0.45, c10::multiply_integers(sizes)).view(sizes);
    return of_outputs("val_loss", 2 * ramp) - of_outputs("val_loss", ramp);
  }

  /// `metric` is among `names()`.
  [[nodiscard]] double of_predictions(const std::string& metric, const Tensor& predictions) const {
    if (metric == "val_loss") return of_outputs(metric, codec_.outputs(predictions));
    const auto own = model_->metrics.find(metric);
    if (own != model_->metrics.end()) return call_own(metric, own->second, predictions);
    const auto* const usual = std::ranges::find(usual_metrics(), metric, &usual_metric::name);
    if (usual == usual_metrics().end()) fail("the model has no metric \"", metric, '"');
    return usual->of(codec_.point_of(predictions), truth_);
  }

 private:
  [[nodiscard]] double call_own(const std::string& name, const metric_function& metric,
                                const Tensor& predictions) const {
    // Without that dimension, the targets would broadcast against other samples' quantiles.
    const Tensor truth = codec_.form().quantiles.empty() ? truth_ : truth_.unsqueeze(-1);
    try {
      return metric(predictions.clone(), truth.clone());
    } catch (const c10::Error& e) {
      fail("the metric \"", name, "\" failed on predictions of the shape ",
           shape_text(predictions.sizes()), " and targets of ", shape_text(truth.sizes()), ": ",
           e.what_without_backtrace());
    }
  }

  [[nodiscard]] bool suits(usual_metric::suits input) const {
    const target_form& form = codec_.form();
    if (codec_.classifies()) return input != usual_metric::suits::values;
    if (input == usual_metric::suits::chances) return form.kind.value == target_kind::probabilities;
    return input == usual_metric::suits::values &&
           (!form.quantiles.empty() || truth_.sizes().slice(1) == form.outputs);
  }

  const learner* model_;
  target_codec codec_;
  Tensor truth_;
  Tensor for_loss_;
};

}  // namespace drover::detail::fits
