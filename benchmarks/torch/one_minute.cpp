// A minute of drover::fit on real data. The data and the peers are in one_minute.py.

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <tuple>

#include <drover/fit.hpp>

#include "../harness/side.hpp"

namespace {
namespace one_minute {

namespace nn = torch::nn;

struct config {
  double lr = 0;
  double weight_decay = 0;
  double dropout = 0;
  std::int64_t width = 0;
  std::int64_t depth = 0;
};

struct recurrent : nn::Module {
  explicit recurrent(const config& c)
      : lstm(register_module(
            "lstm",
            nn::LSTM(nn::LSTMOptions(1, c.width / 4).num_layers(c.depth).batch_first(true)))),
        head(register_module("head",
                             nn::Sequential(nn::Dropout(c.dropout), nn::Linear(c.width / 4, 1)))) {}

  torch::Tensor forward(const torch::Tensor& x) {
    return head->forward(std::get<0>(lstm(x)).select(1, -1));
  }

  nn::LSTM lstm;
  nn::Sequential head;
};

drover::learner make(const config& c, const drover::fit_context& data, bool classify) {
  const drover::training_options how{
      .lr = c.lr, .epochs = 100, .patience = 8, .batch_size = 64, .weight_decay = c.weight_decay};
  if (data.inputs[0].size() == 2) return {std::make_shared<recurrent>(c), drover::loss::mse, how};
  nn::Sequential net;
  for (std::int64_t layer = 0; layer != c.depth; ++layer) {
    net->extend(*nn::Sequential(nn::Linear(layer == 0 ? data.inputs[0][0] : c.width, c.width),
                                nn::GELU(), nn::Dropout(c.dropout)));
  }
  net->push_back(nn::Linear(c.width, classify ? data.classes : 1));
  return {net, classify ? drover::loss::cross_entropy : drover::loss::mse, how};
}

/// The figures are the ensemble's error on the test set, and how many configs ran to their end.
void tune(bench::arguments file) {
  bench::serve(bench::counted(bench::cpus(), "worker"), [&](bench::round /*kind*/) {
    auto arrays = drover::arena().load_all(file[0]).tensors;
    const torch::Tensor truth = drover::as_torch(arrays.at("test_y"));
    const bool classify = !truth.is_floating_point();
    const auto space = drover::search_space<config>{}
                           .log_uniform(&config::lr, 3e-4, 3e-2)
                           .log_uniform(&config::weight_decay, 1e-4, 1)
                           .uniform(&config::dropout, 0, 0.5)
                           .log_integer(&config::width, 16, 128)
                           .integer(&config::depth, 1, 2);
    drover::process_pool pool{{.workers = static_cast<std::size_t>(bench::cpus()),
                               .threads_per_worker = 1,
                               .devices = "cpu"}};
    const auto results = drover::fit<make>(
        pool, drover::tpe{space},
        drover::cross_validation(drover::rows(arrays.at("x"), arrays.at("y"))),
        {.dir = bench::new_folder(), .quiet = true, .time_limit = std::chrono::minutes(1)},
        classify);
    const drover::fitted_model model = results.ensemble();
    const torch::Tensor error =
        classify ? torch::nll_loss(model.probabilities(arrays.at("test_x")).log(), truth)
                 : torch::mse_loss(model.predict(arrays.at("test_x")), truth).sqrt();
    const auto whole = [](const auto& each) {
      return each.status == drover::trial_status::completed;
    };
    return bench::figures{error.item<double>(),
                          static_cast<double>(std::ranges::count_if(results, whole))};
  });
}

const std::array sides{bench::side("one_minute", tune)};

}  // namespace one_minute
}  // namespace
