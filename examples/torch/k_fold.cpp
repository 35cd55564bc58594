// Cross-validates an MLP with one task for each fold. The models come back to the parent, which
// averages their predictions on a test set that no fold has seen.

#include <cstdint>
#include <exception>
#include <iostream>
#include <ranges>
#include <vector>

#include <torch/torch.h>

#include <drover/drover.hpp>
#include <drover/torch.hpp>

namespace {

constexpr int folds = 5;

torch::nn::Sequential make_model() {
  namespace nn = torch::nn;
  nn::Sequential model(nn::Linear(8, 64), nn::ReLU(), nn::Linear(64, 1));
  return model;
}

struct fold_result {
  double validation_mse = 0;
  drover::tensor_dict weights;
};

fold_result train(int fold, drover::shared_tensor x, drover::shared_tensor y) {
  // Every task shuffles alike, so each row is held out by exactly one of them.
  auto [training, validation] =
      drover::k_fold(drover::rows(x, y), {.folds = folds, .fold = fold, .shuffle = true});
  drover::prefetch_queue batches{training, {.shuffle = true, .seed = drover::this_task::seed()}};
  drover::prefetch_queue held_out{validation, {.batch_size = 256}};

  torch::nn::Sequential model = make_model();
  model->to(drover::torch_device());
  torch::optim::Adam adam(model->parameters(), 1e-2);
  for (int epoch = 0; epoch < 20; ++epoch) {
    for (auto [inputs, targets] : drover::as_torch(batches.epoch(epoch))) {
      adam.zero_grad();
      torch::mse_loss(model->forward(inputs), targets).backward();
      adam.step();
    }
  }

  const torch::NoGradGuard no_grad;
  double squares = 0;
  for (auto [inputs, targets] : drover::as_torch(held_out.epoch(0))) {
    squares += (model->forward(inputs) - targets).square().sum().item<double>();
  }
  return {squares / static_cast<double>(validation.size()), drover::state_dict(model)};
}

// A smooth function of eight features, with noise of variance 0.04.
std::pair<torch::Tensor, torch::Tensor> make_data(std::int64_t rows) {
  const torch::Tensor x = torch::randn({rows, 8});
  return {x, x.sin().sum(1, /*keepdim=*/true) + 0.2 * torch::randn({rows, 1})};
}

}  // namespace

int main(int argc, char** argv) try {
  drover::init(argc, argv);
  torch::manual_seed(1);
  const auto [x, y] = make_data(1000);
  const auto [test_x, test_y] = make_data(1000);

  drover::arena arena;
  drover::process_pool pool;
  auto futures = pool.map<train>(std::views::iota(0, folds), drover::to_shared(arena, x),
                                 drover::to_shared(arena, y));

  const torch::NoGradGuard no_grad;
  std::vector<torch::Tensor> predictions;
  for (auto& future : futures) {
    const fold_result result = future.get();
    torch::nn::Sequential model = make_model();
    drover::load_state_dict(model, result.weights);
    predictions.push_back(model->forward(test_x));
    std::cout << "fold " << predictions.size() - 1 << ": validation MSE " << result.validation_mse
              << ", test MSE " << torch::mse_loss(predictions.back(), test_y).item<double>()
              << '\n';
  }
  const torch::Tensor ensemble = torch::stack(predictions).mean(0);
  std::cout << "ensemble: test MSE " << torch::mse_loss(ensemble, test_y).item<double>() << '\n';
} catch (const std::exception& e) {
  std::cerr << e.what() << '\n';
  return 1;
}
