// A training step of a model from exported.py, and of the same model written in C++.

#include <array>
#include <functional>
#include <string>

#include <torch/torch.h>

#include <drover/exported.hpp>
#include <drover/nn.hpp>
#include <drover/torch.hpp>

#include "../harness/side.hpp"
#include "forecaster.hpp"

namespace {
namespace exported {

using forward = std::function<torch::Tensor(const torch::Tensor&)>;

/// The arguments are a model's name and its file's folder.
drover::exported_module open(bench::arguments words) {
  return drover::exported_module(words[1] + '/' + words[0] + ".pt2", {.trust_eval = true});
}

torch::Tensor batch_for(const std::string& model) {
  using forecasting::batch_size;
  if (model == "mlp") return torch::randn({batch_size, 16});
  return model == "cnn" ? torch::randn({batch_size, 1, 16, 16})
                        : torch::randn({batch_size, forecasting::window, 3});
}

/// Microseconds for a step. Each side starts from the file's weights, and must first agree with it.
void time_steps(bench::arguments words, torch::nn::Module& net, const forward& run) {
  torch::set_num_threads(1);
  torch::manual_seed(1);
  const torch::Tensor x = batch_for(words[0]);
  const torch::Tensor y = torch::randn({x.size(0), 1});
  drover::exported_module file = open(words);
  drover::load_state_dict(net, drover::state_dict(file));
  file.eval();
  net.eval();
  bench::check(torch::allclose(run(x), file(x), 1e-4, 1e-5), "the same model on both sides");
  net.train();
  drover::optim::Adam adam(net.parameters(), 1e-4);
  drover::training_step step{adam, [&] { return torch::mse_loss(run(x), y); }};
  const auto first = step().item<double>();
  bench::serve("1 thread", [&](bench::round) {
    const double steps = bench::rate([&] { return step().numel(); });
    bench::check(step().item<double>() < first, "a loss that falls");
    return 1e6 / steps;
  });
}

void exported_step(bench::arguments words) {
  drover::exported_module net = open(words);
  time_steps(words, net, std::ref(net));
}

void written_step(bench::arguments words) {
  using namespace torch::nn;
  if (words[0] == "forecaster") {
    forecasting::forecaster<drover::nn::LSTM> net;
    return time_steps(words, net, [&](const torch::Tensor& x) {
      return net.head->forward(net.lstm->last_step(x));
    });
  }
  Sequential net = words[0] == "mlp"
                       ? Sequential(Linear(16, 64), ReLU(), Linear(64, 64), ReLU(), Linear(64, 1))
                       : Sequential(Conv2d(1, 8, 3), BatchNorm2d(8), ReLU(), MaxPool2d(2),
                                    Flatten(), Dropout(0.1), Linear(8 * 7 * 7, 1));
  time_steps(words, *net, [&](const torch::Tensor& x) { return net->forward(x); });
}

const std::array sides{bench::side("exported_step", exported_step),
                       bench::side("written_step", written_step)};

}  // namespace exported
}  // namespace
