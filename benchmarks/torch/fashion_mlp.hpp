#pragma once

// An MLP on Fashion-MNIST, as the trial of a sweep.

#include <cstdint>
#include <filesystem>

#include <torch/torch.h>

#include <drover/sweep.hpp>
#include <drover/torch.hpp>

#include "../../examples/torch/idx_file.hpp"

namespace fashion {

inline constexpr std::int64_t edge = 28;

struct config {
  double lr = 0;
  double weight_decay = 0;
  std::int64_t hidden = 0;
};

/// The settings that may change as a model trains.
inline drover::search_space<config> optimiser_space() {
  return drover::search_space<config>{}
      .log_uniform(&config::lr, 1e-4, 1e-1)
      .log_uniform(&config::weight_decay, 1e-4, 1e-1);
}

inline drover::search_space<config> whole_space() {
  return optimiser_space().choice(&config::hidden, {16, 32, 64});
}

struct images {
  drover::shared_tensor pixels;
  drover::shared_tensor labels;
};

struct dataset {
  images training, validation, test;
};

/// From the folder of the IDX files.
inline dataset load(const std::filesystem::path& folder) {
  const drover::arena arena;
  const auto pixels = example::load_idx(arena, folder / "train-images-idx3-ubyte", {edge, edge});
  const auto labels = example::load_idx(arena, folder / "train-labels-idx1-ubyte", {});
  return {{pixels.slice(0, 0, 50'000), labels.slice(0, 0, 50'000)},
          {pixels.slice(0, 50'000, 60'000), labels.slice(0, 50'000, 60'000)},
          {example::load_idx(arena, folder / "t10k-images-idx3-ubyte", {edge, edge}),
           example::load_idx(arena, folder / "t10k-labels-idx1-ubyte", {})}};
}

inline auto batches_of(const images& set, const drover::queue_options& options) {
  return drover::prefetch_queue{
      drover::rows(set.pixels, set.labels), options, drover::cast<float>{0},
      drover::normalize{.field = 0, .mean = {73}, .stddev = {90}}, drover::cast<std::int64_t>{1}};
}

/// In per cent.
inline double accuracy(torch::nn::Sequential& net, const images& set) {
  const torch::NoGradGuard no_grad;
  auto batches = batches_of(set, {.batch_size = 1000});
  double correct = 0;
  for (const auto& [pixels, labels] : drover::as_torch(batches.epoch(0))) {
    correct += net->forward(pixels).argmax(1).eq(labels).sum().item<double>();
  }
  return 100 * correct / static_cast<double>(set.labels.size(0));
}

/// Reports "accuracy" on the validation set, and "test accuracy".
inline void train(drover::trial& trial, config c, const dataset& data, int epochs) {
  using namespace torch::nn;
  Sequential net(Flatten(), Linear(edge * edge, c.hidden), ReLU(), Linear(c.hidden, 10));
  net->to(drover::torch_device());
  torch::optim::AdamW adam(net->parameters(),
                           torch::optim::AdamWOptions(c.lr).weight_decay(c.weight_decay));
  auto batches =
      batches_of(data.training, {.batch_size = 256, .shuffle = true, .seed = trial.seed()});
  const drover::checkpoint state{trial, net, adam, batches};  // saved when it pauses or ends
  for (const int epoch : trial.epochs(epochs)) {
    for (const auto& [pixels, labels] : drover::as_torch(batches.epoch(epoch))) {
      adam.zero_grad();
      torch::cross_entropy_loss(net->forward(pixels), labels).backward();
      adam.step();
    }
    trial.report("accuracy", accuracy(net, data.validation));
    trial.report("test accuracy", accuracy(net, data.test));
  }
}

}  // namespace fashion
