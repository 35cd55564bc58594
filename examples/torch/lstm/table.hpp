#pragma once

// The table of the best models, beside simple guesses.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <span>
#include <string>
#include <utility>

#include <drover/fit.hpp>

namespace example {

/// When a config first had its least loss, and a metric then; with repeats, their means.
template <class Result>
std::pair<double, double> best_epoch_of(const Result& config, const std::string& metric) {
  const auto trials = config.repeats.empty() ? std::span(&config, 1) : std::span(config.repeats);
  const auto count = static_cast<double>(trials.size());
  std::pair<double, double> mean;
  for (const Result& trial : trials) {
    const int epoch =
        std::ranges::find(trial.metrics.at("val_loss"), trial.score, [](const auto& at) {
          return at.second;
        })->first;
    const auto values = trial.metrics.find(metric);
    const bool reported = values != trial.metrics.end() && values->second.contains(epoch);
    mean.first += epoch / count;
    mean.second += (reported ? values->second.at(epoch) : NAN) / count;
  }
  return mean;
}

template <class Config>
void print_table(const drover::fit_results<Config>& ranked, const std::string& metric) {
  constexpr int most_rows = 30;
  std::printf("\nrank   val_loss  %12s  best epoch  seconds  model\n", metric.c_str());
  for (int rank = 0; const auto& each : ranked) {
    if (!each.score || ++rank > most_rows) continue;  // the summary has said why it has none
    const auto [epoch, value] = best_epoch_of(each, metric);
    std::printf("%4d  %9.4g  %12.4g  %10.0f  %7.1f  %s", rank, *each.score, value, epoch,
                each.duration.count(), drover::describe_config(each.config).c_str());
    each.spread ? std::printf("  (loss ± %.2g)\n", *each.spread) : std::puts("");
  }
  for (const auto& [name, scores] : ranked.baselines()) {
    scores.contains("val_loss") ? std::printf("%15.4g", scores.at("val_loss"))
                                : std::printf("%15s", "-");
    std::printf("  %12.4g  %21s%s\n", scores.at(metric), "", name.c_str());
  }
}

}  // namespace example
