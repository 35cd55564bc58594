#pragma once

// The models and the data of the sweeps, on the CPU and on a GPU. Python's are in forecaster.py.

#include <cstddef>
#include <cstdint>
#include <tuple>
#include <vector>

#include <torch/torch.h>

#include "../harness/side.hpp"

namespace forecasting {

inline constexpr std::int64_t window = 100;
inline constexpr std::int64_t windows = 49'900;
inline constexpr std::int64_t batch_size = 128;

/// Three waves. A window's target is the next value of the first, whose variance is 0.5.
inline torch::Tensor waves(std::int64_t count = windows) {
  return torch::sin(torch::outer(torch::arange(count + window), torch::tensor({0.05, 0.11, 0.23})));
}

struct forecaster : torch::nn::Module {
  torch::nn::LSTM lstm =
      register_module("lstm", torch::nn::LSTM(torch::nn::LSTMOptions(3, 9).batch_first(true)));
  torch::nn::Sequential head =
      register_module("head", torch::nn::Sequential(torch::nn::Linear(9, 8), torch::nn::ReLU(),
                                                    torch::nn::Linear(8, 8), torch::nn::ReLU(),
                                                    torch::nn::Linear(8, 1)));

  torch::Tensor forward(const torch::Tensor& inputs) {
    return head->forward(std::get<0>(lstm(inputs)).select(1, -1));
  }
};

template <class Net>
torch::Tensor loss_of(Net& net, const torch::Tensor& inputs, const torch::Tensor& targets) {
  return torch::mse_loss(net.forward(inputs).squeeze(1), targets);
}

struct config {
  double lr = 0;
};

inline std::vector<config> configs(bench::round kind) {
  std::vector<config> all(kind == bench::round::timed ? 15 : 1);
  for (std::size_t n = 0; n != all.size(); ++n)
    all[n].lr = 0.003 + (0.0005 * static_cast<double>(n));
  return all;
}

inline void check_learnt(double loss) {
  bench::check(loss < 0.05, "a model that has learnt the wave");
}

}  // namespace forecasting
