// A search of 27 MLPs on Fashion-MNIST, in full or with successive halving: the best validation
// accuracy that it finds, and the epochs that it takes.

#include <cstdint>
#include <filesystem>
#include <optional>

#include <torch/torch.h>

#include <drover/sweep.hpp>
#include <drover/torch.hpp>

#include "../../examples/torch/idx_file.hpp"
#include "../../tests/support/scratch.hpp"
#include "../harness/side.hpp"

namespace {
namespace halving {

constexpr std::int64_t edge = 28;
constexpr int epochs = 27;

struct config {
  double lr = 0;
  double weight_decay = 0;
  std::int64_t hidden = 0;
};

struct images {
  drover::shared_tensor pixels;
  drover::shared_tensor labels;
};

auto batches_of(const images& set, const drover::queue_options& options) {
  return drover::prefetch_queue{
      drover::rows(set.pixels, set.labels), options, drover::cast<float>{0},
      drover::normalize{.field = 0, .mean = {73}, .stddev = {90}}, drover::cast<std::int64_t>{1}};
}

void train(drover::trial& trial, config c, const images& training, const images& validation) {
  using namespace torch::nn;
  Sequential net(Flatten(), Linear(edge * edge, c.hidden), ReLU(), Linear(c.hidden, 10));
  net->to(drover::torch_device());
  torch::optim::AdamW adam(net->parameters(),
                           torch::optim::AdamWOptions(c.lr).weight_decay(c.weight_decay));
  auto batches = batches_of(training, {.batch_size = 256, .shuffle = true, .seed = trial.seed()});
  auto held_out = batches_of(validation, {.batch_size = 1000});
  for (const int epoch : trial.epochs(epochs)) {
    for (const auto& [pixels, labels] : drover::as_torch(batches.epoch(epoch))) {
      adam.zero_grad();
      torch::cross_entropy_loss(net->forward(pixels), labels).backward();
      adam.step();
    }
    const torch::NoGradGuard no_grad;
    double correct = 0;
    for (const auto& [pixels, labels] : drover::as_torch(held_out.epoch(0))) {
      correct += net->forward(pixels).argmax(1).eq(labels).sum().item<double>();
    }
    trial.report("accuracy", 100 * correct / static_cast<double>(validation.labels.size(0)));
  }
}

/// The arguments are the folder of the IDX files, and "asha" or "full".
void search(bench::arguments given) {
  const std::filesystem::path data = given[0];
  const drover::arena arena;
  const auto pixels = example::load_idx(arena, data / "train-images-idx3-ubyte", {edge, edge});
  const auto labels = example::load_idx(arena, data / "train-labels-idx1-ubyte", {});
  const images training{pixels.slice(0, 0, 50'000), labels.slice(0, 0, 50'000)};
  const images validation{pixels.slice(0, 50'000, 60'000), labels.slice(0, 50'000, 60'000)};
  const auto configs = drover::random_search<config>(27)
                           .log_uniform(&config::lr, 1e-4, 1e-1)
                           .log_uniform(&config::weight_decay, 1e-4, 1e-1)
                           .choice(&config::hidden, {16, 32, 64});
  const auto asha = given[1] == "asha" ? std::optional(drover::asha{}) : std::nullopt;

  drover::process_pool pool;
  bench::serve("27 configs", [&](bench::round) {
    const support::scratch folder;
    const auto results = drover::sweep<train>(
        pool, configs, {.dir = folder.path(), .maximize = "accuracy", .asha = asha, .quiet = true},
        training, validation);
    bench::check(results.finished(), "every trial to finish");
    double total = 0;
    for (const auto& trial : results) total += trial.epochs;
    return bench::figures{results.best().score.value_or(0), total};
  });
}

const bench::side side("search", search);

}  // namespace halving
}  // namespace
