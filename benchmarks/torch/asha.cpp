// Searches 27 MLPs on Fashion-MNIST in full and with successive halving, and compares the best
// validation accuracy that each finds with the epochs that it took.

#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <optional>
#include <stdexcept>
#include <string>

#include <torch/torch.h>

#include <drover/sweep.hpp>
#include <drover/torch.hpp>

#include "../../examples/torch/command_line.hpp"
#include "../../examples/torch/idx_file.hpp"

namespace {

constexpr const char* usage = R"(Compares a full search of 27 MLPs with successive halving.

  --data FOLDER  Fashion-MNIST's IDX files (default: where Debian puts them)
  --epochs N     for a trial that is not pruned (default 27)
  --images N     to train on, at most 50000 (the default); 10000 others validate
  --seed N       of the configs and the trials (default 0)
)";

constexpr std::int64_t side = 28;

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

void train(drover::trial& trial, config c, const images& training, const images& validation,
           int epochs) {
  using namespace torch::nn;
  Sequential net(Flatten(), Linear(side * side, c.hidden), ReLU(), Linear(c.hidden, 10));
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

struct tally {
  double accuracy = 0;
  int epochs = 0;
};

tally search(std::optional<drover::asha> halving, std::uint64_t seed, const images& training,
             const images& validation, int epochs) {
  const auto configs = drover::random_search<config>(27, seed)
                           .log_uniform(&config::lr, 1e-4, 1e-1)
                           .log_uniform(&config::weight_decay, 1e-4, 1e-1)
                           .choice(&config::hidden, {16, 32, 64});
  const auto dir =
      std::filesystem::temp_directory_path() / ("drover-asha-" + std::to_string(::getpid()));
  const auto start = std::chrono::steady_clock::now();
  drover::process_pool pool;
  const auto results = drover::sweep<train>(
      pool, configs,
      {.dir = dir, .maximize = "accuracy", .asha = halving, .seed = seed, .quiet = true}, training,
      validation, epochs);
  const drover::seconds took = std::chrono::steady_clock::now() - start;
  std::filesystem::remove_all(dir);
  if (!results.finished()) throw std::runtime_error(results.summary());
  tally total{.accuracy = *results.best().score};
  for (const auto& trial : results) total.epochs += trial.epochs;
  std::printf("%-12s best accuracy %.2f%% (trial %2zu), %3d epochs, %.0f s\n",
              halving ? "ASHA:" : "Full search:", total.accuracy, results.best().number,
              total.epochs, took.count());
  std::fflush(stdout);
  return total;
}

}  // namespace

int main(int argc, char** argv) try {
  drover::init(argc, argv);
  example::command_line line(argc, argv);
  if (line.flag("--help")) return std::fputs(usage, stdout) < 0;
  const std::filesystem::path folder =
      line.text("--data").value_or("/usr/share/datasets/fashion-mnist");
  const int epochs = line.number("--epochs").value_or(27);
  const int count = line.number("--images").value_or(50'000);
  const auto seed = static_cast<std::uint64_t>(line.number("--seed", 0).value_or(0));
  line.reject_the_rest();
  if (count > 50'000) throw example::usage_error("--images is at most 50000");

  const drover::arena arena;
  const auto pixels = example::load_idx(arena, folder / "train-images-idx3-ubyte", {side, side});
  const auto labels = example::load_idx(arena, folder / "train-labels-idx1-ubyte", {});
  const images training{pixels.slice(0, 0, count), labels.slice(0, 0, count)};
  const images validation{pixels.slice(0, 50'000, 60'000), labels.slice(0, 50'000, 60'000)};

  const tally full = search(std::nullopt, seed, training, validation, epochs);
  const tally halved = search(drover::asha{}, seed, training, validation, epochs);
  std::printf("ASHA is %.2f points behind, in %.0f%% of the epochs.\n",
              full.accuracy - halved.accuracy, 100.0 * halved.epochs / full.epochs);
} catch (const std::exception& e) {
  std::fprintf(stderr, "asha: %s\n", e.what());
  return 1;
}
