// Trains several MLPs at once on Fashion-MNIST, picks one by validation accuracy, and tests it.

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include <torch/torch.h>

#include <drover/drover.hpp>
#include <drover/torch.hpp>

#include "idx_file.hpp"

namespace {

constexpr std::int64_t side = 28;
constexpr std::int64_t classes = 10;

/// The width of each hidden layer.
using widths = std::vector<std::int64_t>;

struct images {
  drover::shared_tensor pixels;  ///< uint8 [count, 28, 28]; only batches become floats
  drover::shared_tensor labels;

  [[nodiscard]] std::int64_t size() const { return labels.size(0); }
  [[nodiscard]] images slice(std::int64_t begin, std::int64_t end) const {
    return {.pixels = pixels.slice(0, begin, end), .labels = labels.slice(0, begin, end)};
  }
};

struct trained {
  double validation_accuracy = 0;
  drover::tensor_dict weights;
};

images load_images(const std::filesystem::path& folder, const std::string& part) {
  const drover::arena arena;
  images set{
      .pixels = example::load_idx(arena, folder / (part + "-images-idx3-ubyte"), {side, side}),
      .labels = example::load_idx(arena, folder / (part + "-labels-idx1-ubyte"), {})};
  if (set.pixels.size(0) != set.size() ||
      std::ranges::max(set.labels.values<std::uint8_t>()) >= classes) {
    throw std::runtime_error("the " + part + " files need one label from 0 to 9 for each image");
  }
  return set;
}

auto batches_of(const images& set, const drover::queue_options& options) {
  return drover::prefetch_queue{
      drover::rows(set.pixels, set.labels), options, drover::cast<float>{0},
      drover::normalize{.field = 0, .mean = {73}, .stddev = {90}}, drover::cast<std::int64_t>{1}};
}

torch::nn::Sequential make_mlp(const widths& hidden) {
  torch::nn::Sequential net(torch::nn::Flatten{});
  std::int64_t inputs = side * side;
  for (const std::int64_t width : hidden) {
    net->push_back(torch::nn::Linear(std::exchange(inputs, width), width));
    net->push_back(torch::nn::ReLU());
  }
  net->push_back(torch::nn::Linear(inputs, classes));
  net->to(drover::torch_device());
  return net;
}

double accuracy(torch::nn::Sequential& net, const images& set) {
  const torch::NoGradGuard no_grad;
  auto batches = batches_of(set, {.batch_size = 1000});
  double correct = 0;
  for (const auto& [pixels, labels] : drover::as_torch(batches.epoch(0))) {
    correct += net->forward(pixels).argmax(1).eq(labels).sum().item<double>();
  }
  return correct / static_cast<double>(set.size());
}

trained train(const widths& hidden, const images& training, const images& validation, int epochs) {
  constexpr double first_rate = 2e-3;
  torch::nn::Sequential net = make_mlp(hidden);
  torch::optim::Adam adam(net->parameters(), first_rate);
  auto batches =
      batches_of(training, {.batch_size = 128, .shuffle = true, .seed = drover::this_task::seed()});
  double progress = 0;  // from 0 to 1, while the rate falls to zero
  for (int epoch = 0; epoch != epochs && !drover::this_task::stop_requested(); ++epoch) {
    for (const auto& [pixels, labels] : drover::as_torch(batches.epoch(epoch))) {
      adam.param_groups().front().options().set_lr(first_rate * (1 - progress));
      adam.zero_grad();
      torch::cross_entropy_loss(net->forward(pixels), labels).backward();
      adam.step();
      progress +=
          static_cast<double>(labels.size(0)) / static_cast<double>(training.size() * epochs);
    }
  }
  return {.validation_accuracy = accuracy(net, validation), .weights = drover::state_dict(net)};
}

/// A task too, so that the parent never needs a GPU.
double test(const widths& hidden, const drover::tensor_dict& weights, const images& set) {
  torch::nn::Sequential net = make_mlp(hidden);
  drover::load_state_dict(net, weights);
  return accuracy(net, set);
}

std::string describe(const widths& hidden) {
  std::string text;
  for (const std::int64_t width : hidden) text += (text.empty() ? "" : "-") + std::to_string(width);
  return text;
}

void run(const std::filesystem::path& folder, int workers, int epochs) {
  const images all = load_images(folder, "train");
  const images test_set = load_images(folder, "t10k");
  const std::int64_t cut = all.size() * 11 / 12;
  std::printf("%ld images for training, %ld for validation and %ld for the test.\n\n", cut,
              all.size() - cut, test_set.size());

  const std::vector<widths> grid{{256, 128, 100}, {256}, {128, 64}, {128}};
  drover::process_pool pool{{.workers = static_cast<std::size_t>(workers)}};
  auto futures = pool.map<train>(grid, all.slice(0, cut), all.slice(cut, all.size()), epochs);

  std::puts("hidden layers  validation accuracy");
  std::vector<trained> models;
  for (std::size_t i = 0; i != grid.size(); ++i) {
    models.push_back(futures[i].get());
    std::printf("%-13s  %18.2f%%\n", describe(grid[i]).c_str(),
                100 * models[i].validation_accuracy);
    std::fflush(stdout);
  }
  const auto best = std::ranges::max_element(models, {}, &trained::validation_accuracy);
  const widths& hidden = grid[static_cast<std::size_t>(best - models.begin())];
  std::printf("\n%s has a test accuracy of %.2f%%.\n", describe(hidden).c_str(),
              100 * pool.submit<test>(hidden, best->weights, test_set).get());
}

}  // namespace

int main(int argc, char** argv) try {
  drover::init(argc, argv);
  std::string folder = "/usr/share/datasets/fashion-mnist";
  int workers = 0;
  int epochs = 6;
  CLI::App app("Trains MLPs on Fashion-MNIST in parallel, and tests the one that validates best.");
  app.add_option("--data", folder, "Holds the four IDX files, gzipped or not")
      ->capture_default_str();
  app.add_option("--workers", workers,
                 "How many models to train at once. Default: one for each CPU")
      ->check(CLI::PositiveNumber);
  app.add_option("--epochs", epochs, "Passes over the data")
      ->capture_default_str()
      ->check(CLI::PositiveNumber);
  CLI11_PARSE(app, argc, argv);
  run(folder, workers, epochs);
} catch (const std::exception& e) {
  std::fprintf(stderr, "fashion_mnist: %s\n", e.what());
  return 1;
}
