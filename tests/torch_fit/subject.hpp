#pragma once

// One function that builds every model of this suite, so that `fit` is compiled once.

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <torch/torch.h>

#include <drover/fit.hpp>

#include "support/catch_after_torch.hpp"
#include "support/scratch.hpp"

namespace fitting {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;
using drover::detail::concat;
using torch::Tensor;

struct config {
  std::string loss = "mse";
  double lr = 0.02;
  int width = 16;
  double dropout = 0;
  int epochs = 12;
  int patience = 0;
  std::int64_t batch_size = 16;
  std::int64_t window = 0;
  std::int64_t outputs = 0;  ///< zero is as many as the loss needs
  int codes = 0;             ///< if there are any, the last column picks an embedding
  drover::schedule_kind schedule = drover::schedule_kind::constant;
  drover::optimiser_kind optimiser = drover::optimiser_kind::adamw;
  double save_every = 2;
  std::string quirk{};  ///< see `network`
};

using results = drover::fit_results<config>;

/// check_python.py has the same.
struct network : torch::nn::Module {
  network(const config& c, std::int64_t inputs, std::int64_t outputs)
      : body(register_module(
            "body", torch::nn::Sequential(torch::nn::Linear(inputs, c.width), torch::nn::Tanh(),
                                          torch::nn::Dropout(c.dropout),
                                          torch::nn::Linear(c.width, outputs)))) {
    if (c.codes > 0) table = register_module("table", torch::nn::Embedding(c.codes, 1));
    if (c.quirk == "unregistered") mixer = torch::randn({inputs, inputs});
    static const torch::nn::Linear only(1, 1);
    if (c.quirk == "shared") register_module("only", only);
    squeezes = c.quirk == "squeezes";
  }

  Tensor forward(const Tensor& x, const Tensor& codes) {
    return body->forward(torch::cat({x, table(codes)}, 1));
  }
  Tensor forward(const Tensor& x) {
    if (mixer.defined()) return body->forward(x.matmul(mixer));
    if (squeezes) return body->forward(x).squeeze();
    return table ? forward(x.slice(1, 0, -1), x.select(1, -1).to(torch::kInt64))
                 : body->forward(x.flatten(1));
  }

  torch::nn::Sequential body;
  torch::nn::Embedding table{nullptr};
  Tensor mixer;
  bool squeezes = false;
};

inline drover::learner make(const config& c, const drover::fit_context& data) {
  const std::map<std::string, drover::criterion> losses{
      {"mse", drover::loss::mse},
      {"mae", drover::loss::mae},
      {"huber", drover::loss::huber},
      {"classes", drover::loss::cross_entropy},
      {"binary", drover::loss::binary_cross_entropy},
      {"quantile", drover::loss::quantile({0.1, 0.5, 0.9})},
      {"tilted",
       [c](const Tensor& out, const Tensor& y) {
         return torch::huber_loss(out, y, at::Reduction::Mean, c.width);
       }},
      {"own", [](const Tensor& out, const Tensor& y) { return (out - y).pow(4).mean(); }}};
  std::int64_t inputs = 0;
  for (const drover::shape& each : data.inputs) inputs += c10::multiply_integers(each);
  if (c.window > 0) inputs = inputs / data.inputs[0][0] * c.window;
  const std::int64_t needed =
      c.loss == "classes" ? data.classes
                          : c10::multiply_integers(data.target) * (c.loss == "quantile" ? 3 : 1);
  const auto worst = [](const Tensor& predictions, const Tensor& truth) {
    return (predictions - truth).abs().max().item<double>();
  };
  return {std::make_shared<network>(c, inputs, c.outputs > 0 ? c.outputs : needed),
          losses.at(c.loss),
          {.lr = c.lr,
           .epochs = c.epochs,
           .patience = c.patience,
           .batch_size = c.batch_size,
           .optimiser = c.optimiser,
           .schedule = c.schedule,
           .window = c.window,
           .save_every = drover::seconds(c.save_every)},
          c.loss == "own" || c.loss == "quantile"
              ? std::map<std::string, drover::metric_function>{{"worst", worst}}
              : std::map<std::string, drover::metric_function>{}};
}

inline drover::process_pool<>& pool() {
  static drover::process_pool<> shared{
      {.workers = 2, .threads_per_worker = 1, .devices = "cpu", .handle_signals = false}};
  return shared;
}

inline drover::sweep_options in(const fs::path& dir) { return {.dir = dir, .quiet = true}; }

inline results try_to_fit(const std::vector<config>& configs, const drover::validated<>& data,
                          const drover::sweep_options& options) {
  return drover::fit<make>(pool(), configs, data, options);
}

inline results fit(const std::vector<config>& configs, const drover::validated<>& data,
                   const drover::sweep_options& options) {
  results all = try_to_fit(configs, data, options);
  INFO(all.summary());
  REQUIRE(all.finished());
  return all;
}

inline drover::validated<> divided(const std::vector<Tensor>& columns,
                                   const drover::validation_options& options = {.folds = 3}) {
  std::vector<drover::shared_tensor> shared;
  shared.reserve(columns.size());
  for (const Tensor& each : columns) shared.push_back(drover::to_shared({}, each));
  return drover::cross_validation(shared, options);
}

/// Three features in very different units, and a target in yet others. `signal` has a deviation
/// of 1.4.
struct table {
  explicit table(std::int64_t count = 240, std::uint64_t seed = 1)
      : unit((torch::manual_seed(seed), torch::randn({count, 3}, torch::kFloat64))) {}

  Tensor unit;
  Tensor x = (unit * torch::tensor({1e-3, 1.0, 1e3})) + torch::tensor({0.0, 1e8, 0.0});
  Tensor signal = unit.select(1, 0) - unit.select(1, 1);
  Tensor y = 5000 + (100 * signal);
};

inline double rmse(const Tensor& a, const Tensor& b) {
  REQUIRE(a.sizes().vec() == b.sizes().vec());
  return (a - b).square().mean().sqrt().item<double>();
}

inline double share_of(const Tensor& flags) { return flags.mean(torch::kFloat64).item<double>(); }

}  // namespace fitting
