#pragma once

// The table of the models, best first, beside simple guesses.

#include <algorithm>
#include <cstdio>
#include <optional>
#include <span>
#include <vector>

#include <drover/sweep.hpp>

#include "network.hpp"
#include "scores.hpp"
#include "sequence_data.hpp"

namespace example {

struct best_epoch {
  double epoch = 0;
  double metric = 0;
};

/// When a config had its least loss, and its RMSE or accuracy then; with repeats, their means.
/// Nothing if it has no score, or is in the middle of that epoch's reports.
template <class Config>
std::optional<best_epoch> best_epoch_of(const sequence_data& data,
                                        const drover::trial_result<Config>& model) {
  if (!model.score) return std::nullopt;
  const auto trials = model.repeats.empty() ? std::span(&model, 1) : std::span(model.repeats);
  const auto count = static_cast<double>(trials.size());
  best_epoch mean;
  for (const auto& trial : trials) {
    const auto& losses = trial.metrics.at("val_loss");
    const int epoch =
        std::ranges::find(losses, *trial.score, [](const auto& at) { return at.second; })->first;
    const auto metric = trial.metrics.find(metric_name(data));
    if (metric == trial.metrics.end() || !metric->second.contains(epoch)) return std::nullopt;
    mean.epoch += epoch / count;
    mean.metric += metric->second.at(epoch) / count;
  }
  return mean;
}

inline void print_baseline(const char* name, const score& of) {
  of.loss ? std::printf("%-42s  %8.4f", name, *of.loss) : std::printf("%-52s", name);
  std::printf("  %12.4g\n", of.metric);
}

template <class Config>
void print_table(const sequence_data& data, const drover::sweep_results<Config>& ranked) {
  const bool mixed = std::ranges::any_of(ranked, [&](const auto& model) {
    return in_full(model.config).cell != in_full(ranked[0].config).cell;
  });
  std::printf("\nrank  hidden  layers        lr  best epoch  val loss  %12s  seconds%s\n",
              data.classes > 0 ? "val accuracy" : "val RMSE", mixed ? "  cell" : "");
  std::vector<double> metrics;
  for (const auto& model : ranked) {
    const std::optional<best_epoch> best = best_epoch_of(data, model);
    if (!best) continue;  // the summary has said why
    metrics.push_back(best->metric);
    const config c = in_full(model.config);
    std::printf("%4zu  %6ld  %6ld  %8.3g  %10.0f  %8.4f  %12.4g  %7.1f%s", metrics.size(), c.hidden,
                c.layers, c.learning_rate, best->epoch, *model.score, metrics.back(),
                model.duration.count(), mixed ? ("  " + c.cell).c_str() : "");
    model.spread ? std::printf("  (loss ± %.4f)\n", *model.spread) : std::printf("\n");
  }
  print_baseline("a constant guess", constant_guess(data));
  if (data.window == 0) return;
  const score repeated = last_value(data);
  print_baseline("repeat the last value", repeated);
  const auto beats = [&](double metric) {
    return data.classes > 0 ? metric > repeated.metric : metric < repeated.metric;
  };
  if (!metrics.empty() && std::ranges::none_of(metrics, beats)) {
    std::printf("No model beats repeating the last value.%s\n",
                data.classes > 0 ? "" : " If Y has a trend, try its differences.");
  }
}

}  // namespace example
