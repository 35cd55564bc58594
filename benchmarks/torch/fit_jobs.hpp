#pragma once

// The jobs for drover::fit, on the CPU and on a GPU. Python's are in fit_jobs.py.

#include <cmath>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <drover/exported.hpp>
#include <drover/fit.hpp>

#include "forecaster.hpp"
#include "tables.hpp"

namespace fit_jobs {

struct config {
  double lr = 0;
  std::int64_t width = 0;
};

/// `model` is "lstm", "mlp", "tabular" or a .pt2 file.
inline drover::learner make(config c, const drover::fit_context& data, const std::string& model,
                            int epochs) {
  const drover::training_options how{.lr = c.lr, .epochs = epochs, .batch_size = 128};
  if (model == "lstm") return {std::make_shared<forecasting::forecaster>(), drover::loss::mse, how};
  if (model == "mlp") return {tables::mlp(c.width), drover::loss::mse, how};
  if (model == "tabular")
    return {std::make_shared<tables::tabular_net>(c.width), drover::loss::cross_entropy, how};
  return {drover::exported_module(model, {.draw = data.draw}), drover::loss::mse, how};
}

inline drover::shared_tensor shared(const torch::Tensor& values) {
  return drover::to_shared({}, values);
}

struct job {
  drover::validated<> data;
  std::vector<config> configs;
  int epochs;
  double good_loss;
};

/// Rates from 0.001 to 0.01, at each width.
inline std::vector<config> grid(int rates, const std::vector<std::int64_t>& widths) {
  std::vector<config> all;
  for (const std::int64_t width : widths) {
    for (int n = 0; n != rates; ++n)
      all.push_back({0.001 * std::pow(10, n / (rates - 1.0)), width});
  }
  return all;
}

/// It has one in `thinned` of the samples.
inline job job_for(const std::string& model, std::int64_t thinned = 1) {
  if (model == "mlp") {
    const tables::table all(24'000 / thinned);
    return {drover::cross_validation({shared(all.x), shared(all.numbers())},
                                     {.folds = 1, .held_out = 1 / 6.0}),
            grid(128, {32}), 5, 0.1};
  }
  if (model == "tabular") {
    const tables::table all(20'000 / thinned);
    return {drover::cross_validation({shared(all.x), shared(all.codes), shared(all.labels())}),
            grid(8, {128, 64, 32}), 5, 0.3};
  }
  const std::int64_t held_out = 1024 / thinned;
  const drover::shared_tensor series =
      shared(forecasting::waves((forecasting::windows / thinned) + forecasting::window + held_out));
  std::vector<config> configs;
  for (const auto& each : forecasting::configs(bench::round::timed)) configs.push_back({each.lr});
  return {drover::cross_validation(
              drover::windows(series, series.select(1, 0), {.length = forecasting::window}),
              {.folds = 1,
               .held_out = static_cast<double>(held_out) / static_cast<double>(series.size(0))}),
          configs, 1, 0.05};
}

}  // namespace fit_jobs
