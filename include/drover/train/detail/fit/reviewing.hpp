#pragma once

// What the page shows of a config's model.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <iterator>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include <drover/sweep/detail/store/review.hpp>
#include <drover/train/detail/fit/fold_trainer.hpp>

namespace drover::detail::fits {

inline Tensor rows_of(const shared_tensor& all, const folds::plan& plan, int fold,
                      folds::role wanted) {
  return as_torch(all).index({as_torch(plan.roles)[fold] == static_cast<int>(wanted)});
}

/// The best prediction that ignores the inputs, by a fold's training targets.
inline Tensor constant_guess(const target_codec& codec, const Tensor& targets) {
  const target_form& form = codec.form();
  if (codec.classifies()) {
    return codec.truth(targets).bincount({}, std::ssize(form.labels)).to(torch::kFloat64) /
           targets.size(0);
  }
  if (form.quantiles.empty()) return targets.mean(0);
  const Tensor places = (tensor_of(form.quantiles) * targets.size(0)).to(torch::kInt64);
  return targets.msort().index_select(0, places).movedim(0, -1);
}

/// The prediction that the targets stay as they were last known.
inline Tensor repeated(const target_codec& codec, Tensor last, const Tensor& truth) {
  const target_form& form = codec.form();
  if (codec.classifies()) return (last.view({-1, 1}) == tensor_of(form.labels)).to(torch::kFloat64);
  if (last.dim() < truth.dim()) last = last.unsqueeze(1);
  return form.quantiles.empty() ? last : last.unsqueeze(-1);
}

inline std::map<std::string, scores> baselines_for(const std::deque<fold_trainer>& all,
                                                   const folds::plan& plan) {
  std::map<std::string, scores> means;
  for (int fold = 0; const fold_trainer& each : all) {
    const judge& scorer = *each.scorer();
    const target_codec& codec = scorer.codec();
    if (codec.form().kind.value == target_kind::as_given) break;
    shape sizes =
        codec.classifies() ? shape{std::ssize(codec.form().labels)} : codec.form().outputs;
    sizes.insert(sizes.begin(), scorer.truth().size(0));
    const auto add = [&](const char* name, const Tensor& guess, bool certain) {
      for (const auto& [metric, ignored] : each.progress.best) {
        if (certain && metric.ends_with("loss")) continue;
        means[name][metric] +=
            scorer.of_predictions(metric, guess.expand(sizes)) / static_cast<double>(all.size());
      }
    };
    add("a constant guess",
        constant_guess(codec, rows_of(plan.targets, plan, fold, folds::role::trains)), false);
    if (plan.last_known) {
      const Tensor last = rows_of(*plan.last_known, plan, fold, folds::role::validates);
      add("repeat the last value", repeated(codec, last, scorer.truth()),
          codec.form().kind.value != target_kind::numbers);
    }
    ++fold;
  }
  return means;
}

inline void add_predictions(trials::review& to, const std::deque<fold_trainer>& all) {
  constexpr std::int64_t most_dots = 400;
  constexpr std::int64_t most_classes = 30;
  const target_codec& first = all.front().scorer()->codec();
  const std::int64_t classes = std::ssize(first.form().labels);
  if (first.form().kind.value == target_kind::as_given || classes > most_classes) return;
  to.labels = first.form().labels;
  Tensor counts = torch::zeros({classes * classes}, torch::kInt64);
  for (const fold_trainer& each : all) {
    const judge& scorer = *each.scorer();
    const Tensor predicted = scorer.codec().predictions(each.progress.best_outputs);
    if (classes > 0) {
      counts += ((scorer.truth() * classes) + predicted.argmax(1)).bincount({}, counts.numel());
      continue;
    }
    const std::int64_t size = scorer.truth().numel();
    const std::int64_t dots = std::min(size, most_dots / std::ssize(all));
    const Tensor places = torch::linspace(0, size - 1, dots, torch::kFloat64).to(torch::kInt64);
    std::ranges::copy(values_of(scorer.truth().take(places)), std::back_inserter(to.targets));
    std::ranges::copy(values_of(first.point_of(predicted).take(places)),
                      std::back_inserter(to.predictions));
  }
  to.confusion.assign(counts.const_data_ptr<std::int64_t>(),
                      counts.const_data_ptr<std::int64_t>() + counts.numel());
}

/// Every fold must have a best model. It leaves out the baselines.
inline trials::review review_of(const std::deque<fold_trainer>& all, const std::string& metric) {
  constexpr std::size_t most_points = 200;
  trials::review made;
  for (const fold_trainer& each : all) {
    const fold_progress& at = each.progress;
    const std::size_t stride = (at.curve.size() / most_points) + 1;
    trials::review::fold fold{.stride = static_cast<int>(stride),
                              .best_epoch = at.best_epoch,
                              .best = at.best.at(metric)};
    for (std::size_t i = 0; i < at.curve.size(); i += stride) fold.curve.push_back(at.curve[i]);
    made.folds.push_back(std::move(fold));
    for (const auto& [name, value] : at.best)
      made.scores[name] += value / static_cast<double>(all.size());
  }
  add_predictions(made, all);
  return made;
}

}  // namespace drover::detail::fits
