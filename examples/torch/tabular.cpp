// Tunes an MLP on a table: 12 rates and two dropouts, each from two seeds on each of five folds.
// Those 240 models train in stacks, and the poor ones are stopped early.

#include <cmath>
#include <cstdint>
#include <exception>
#include <iostream>
#include <vector>

#include <torch/torch.h>

#include <drover/stack.hpp>
#include <drover/sweep.hpp>
#include <drover/torch.hpp>

namespace {

namespace stack = drover::stack;

constexpr int folds = 5;

struct config {
  double lr;
  double dropout;
  std::int64_t width;
  [[nodiscard]] std::int64_t shape() const { return width; }  // equal shapes may share a stack
};

void train(drover::trial_group& group, const std::vector<config>& configs,
           const drover::shared_tensor& x, const drover::shared_tensor& y) {
  // Every repeat has a seed of its own, and its number chooses its fold.
  const auto splits = drover::each(group, [&](const drover::trial& member) {
    return drover::k_fold(drover::rows(x, y), {.folds = folds, .fold = member.repeat() % folds});
  });
  using split = decltype(splits)::value_type;
  drover::prefetch_queue batches{drover::side_by_side(drover::each(splits, &split::train)),
                                 {.batch_size = 64, .shuffle = true, .seed = group.seed()}};
  drover::prefetch_queue held_out{drover::side_by_side(drover::each(splits, &split::validation)),
                                  {.batch_size = x.size(0) / folds}};

  const std::int64_t width = drover::common(configs, &config::width);
  stack::Sequential net(stack::Linear(group, x.size(1), width), torch::nn::ReLU(),
                        stack::Dropout(group, drover::each(configs, &config::dropout)),
                        stack::Linear(group, width, 1));
  net->to(drover::torch_device());
  stack::Adam adam(net->parameters(), drover::each(configs, &config::lr));
  const auto loss = [&](const torch::Tensor& inputs, const torch::Tensor& targets) {
    return stack::mse_loss(net(stack::per_member(inputs)), stack::per_member(targets));
  };
  drover::training_step step{adam, loss};

  drover::checkpoint state{group, net, step, batches};
  for (const int epoch : group.epochs(27)) {
    net->train();
    for (auto [inputs, targets] : drover::as_torch(batches.epoch(epoch))) step(inputs, targets);
    net->eval();
    const torch::NoGradGuard no_grad;
    for (auto [inputs, targets] : drover::as_torch(held_out.epoch(0))) {  // one batch
      group.report("val_mse", loss(inputs, targets));
    }
    state.save();
  }
}

}  // namespace

int main(int argc, char** argv) try {
  drover::init(argc, argv);
  // A smooth function of eight features, with noise of variance 0.04.
  torch::manual_seed(1);
  const torch::Tensor x = torch::randn({2000, 8});
  const torch::Tensor y = x.sin().sum(1, /*keepdim=*/true) + 0.2 * torch::randn({2000, 1});

  std::vector<config> configs;
  for (int n = 0; n != 12; ++n) {
    for (const double dropout : {0.0, 0.1}) configs.push_back({1e-4 * std::pow(2, n), dropout, 64});
  }
  const drover::arena arena;
  drover::process_pool pool;
  const auto results =
      drover::sweep<train>(pool, configs,
                           {.dir = argc > 1 ? argv[1] : "runs/tabular",
                            .minimize = "val_mse",
                            .asha = drover::asha{.first_rung = 3},
                            .quiet = true,
                            .repeats = 2 * folds},
                           drover::to_shared(arena, x), drover::to_shared(arena, y));
  std::cout << results.summary();

  // What a stack has trained is an ordinary model.
  const std::int64_t width = results.best().config.width;
  torch::nn::Sequential model(torch::nn::Linear(8, width), torch::nn::ReLU(), torch::nn::Dropout(),
                              torch::nn::Linear(width, 1));
  drover::load_state_dict(model, drover::read_state_dict(results.best().best_model));
  model->eval();
  std::cout << "Its best repeat has an MSE of "
            << torch::mse_loss(model->forward(x), y).item<double>() << " on all the rows.\n";
} catch (const std::exception& e) {
  std::cerr << e.what() << '\n';
  return 1;
}
