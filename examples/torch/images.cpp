// Trains a small CNN on JPEG files, which the prefetch queue decodes and augments.
//   example_images FOLDER      FOLDER has one subfolder of JPEG files for each class

#include <iostream>

#include <torch/torch.h>

#include <drover/prefetch.hpp>
#include <drover/torch.hpp>

#include "image_folder.hpp"

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("usage: example_images FOLDER");
  const example::image_folder plain(argv[1], 32);
  example::image_folder augmented = plain;
  augmented.augment = true;
  // One split of both, so that only the training part is augmented.
  const drover::fold_options fifth{.folds = 5, .shuffle = true};
  const drover::cast<float> to_float{.field = 0};
  const drover::normalize centre{.field = 0, .mean = {128}, .stddev = {64}};
  drover::prefetch_queue train{
      drover::k_fold(augmented, fifth).train, {.shuffle = true}, to_float, centre};
  drover::prefetch_queue held_out{drover::k_fold(plain, fifth).validation, {}, to_float, centre};

  torch::manual_seed(1);
  namespace nn = torch::nn;
  nn::Sequential net(nn::Conv2d(3, 16, 3), nn::ReLU(), nn::MaxPool2d(2), nn::Conv2d(16, 32, 3),
                     nn::ReLU(), nn::AdaptiveAvgPool2d(1), nn::Flatten(),
                     nn::Linear(32, plain.labels.back() + 1));
  net->to(drover::torch_device());
  torch::optim::Adam adam(net->parameters(), 1e-2);
  for (int epoch = 0; epoch < 5; ++epoch) {
    for (auto [images, labels] : drover::as_torch(train.epoch(epoch))) {
      adam.zero_grad();
      torch::cross_entropy_loss(net->forward(images), labels).backward();
      adam.step();
    }
    const torch::NoGradGuard no_grad;
    std::int64_t right = 0;
    std::int64_t seen = 0;
    for (auto [images, labels] : drover::as_torch(held_out.epoch(0))) {
      right += net->forward(images).argmax(1).eq(labels).sum().item<std::int64_t>();
      seen += labels.size(0);
    }
    std::cout << "epoch " << epoch << ": " << right << " of " << seen << " held-out images right\n";
  }
} catch (const std::exception& e) {
  std::cerr << e.what() << '\n';
  return 1;
}
