// Fine-tunes the head of a pretrained ResNet-18, which fine_tune.py exports, at two learning rates.
//   example_fine_tune MODEL FOLDER      FOLDER has one subfolder of JPEG files for each class
// It continues the sweep in runs/fine_tune, so delete that folder to start again.

#include <cstdint>
#include <exception>
#include <iostream>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include <torch/torch.h>

#include <drover/exported.hpp>
#include <drover/nn.hpp>
#include <drover/sweep.hpp>
#include <drover/torch.hpp>

#include "image_folder.hpp"

namespace {

struct config {
  double learning_rate;
};

/// Scaled as ImageNet's were when the model was trained.
template <class Source>
auto batches_of(Source images, const drover::queue_options& options) {
  return drover::prefetch_queue{
      std::move(images), options, drover::cast<float>{.field = 0},
      drover::normalize{.mean = {123.7, 116.3, 103.5}, .stddev = {58.4, 57.1, 57.4}, .dim = 0}};
}

void train(drover::trial& trial, config c, const std::string& model, const std::string& folder) {
  drover::exported_module net(model);
  net.reset_parameters("fc");
  for (const auto& each : net.named_parameters())
    each->set_requires_grad(each.key().starts_with("fc."));
  net.eval();  // so the frozen part keeps its statistics; the head is the same in both modes
  net.to(drover::torch_device());
  drover::optim::Adam adam(net.named_children()["fc"]->parameters(), c.learning_rate);
  drover::training_step step{adam,
                             [&](auto x, auto y) { return torch::cross_entropy_loss(net(x), y); }};

  example::image_folder images(folder, 224);
  const drover::fold_options fifth{.folds = 5, .shuffle = true};
  auto held_out = batches_of(drover::k_fold(images, fifth).validation, {});
  images.augment = true;
  auto batches = batches_of(drover::k_fold(images, fifth).train,
                            {.batch_size = 16, .shuffle = true, .seed = trial.seed()});
  drover::checkpoint state{trial, net, step, batches};
  for (const int epoch : trial.epochs(3)) {
    for (auto [x, y] : drover::as_torch(batches.epoch(epoch))) step(x, y);
    const torch::NoGradGuard no_grad;
    std::vector<torch::Tensor> right;
    for (auto [x, y] : drover::as_torch(held_out.epoch(0))) right.push_back(net(x).argmax(1).eq(y));
    trial.report("accuracy", torch::cat(right).mean(torch::kFloat64).item<double>());
    state.save();
  }
}

}  // namespace

int main(int argc, char** argv) try {
  drover::init(argc, argv);
  if (argc != 3) throw std::runtime_error("usage: example_fine_tune MODEL.pt2 FOLDER");
  drover::process_pool pool;
  const auto results = drover::sweep<train>(pool, std::vector<config>{{0.01}, {0.002}},
                                            {.dir = "runs/fine_tune", .maximize = "accuracy"},
                                            std::string(argv[1]), std::string(argv[2]));
  std::cout << "Held-out accuracy " << *results.best().score << ", with the weights in "
            << results.best().best_model.native() << '\n';
} catch (const std::exception& e) {
  std::cerr << e.what() << '\n';
  return 1;
}
