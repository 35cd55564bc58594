// A whole sweep of LibTorch models on shared data, which checks what they learnt. It includes every
// part of drover.

#include <cstdio>
#include <filesystem>
#include <string>

#include <torch/torch.h>

#include <drover/drover.hpp>
#include <drover/nn.hpp>
#include <drover/sweep.hpp>
#include <drover/torch.hpp>

struct config {
  double lr;
};

namespace {

void fit(drover::trial& trial, config c, drover::shared_tensor x, drover::shared_tensor y) {
  drover::nn::GRU model(torch::nn::GRUOptions(3, 1).batch_first(true));
  drover::optim::Adam adam(model->parameters(), c.lr);
  drover::prefetch_queue batches{drover::rows(x, y), {.batch_size = 32, .shuffle = true}};
  drover::training_step step{adam, [&](auto inputs, auto targets) {
                               return torch::mse_loss(model->last_step(inputs), targets);
                             }};
  drover::checkpoint state{trial, model, step, batches};
  for (const int epoch : trial.epochs(20)) {
    torch::Tensor loss;
    for (auto [inputs, targets] : drover::as_torch(batches.epoch(epoch), torch::kCPU)) {
      loss = step(inputs, targets);
    }
    trial.report("loss", loss.item<double>());
    state.save();
  }
}

}  // namespace

int main(int argc, char** argv) {
  drover::init(argc, argv);
  torch::manual_seed(1);
  const torch::Tensor inputs = torch::randn({256, 4, 3});
  const drover::arena arena;
  const drover::shared_tensor x = drover::to_shared(arena, inputs);
  const drover::shared_tensor y =
      drover::to_shared(arena, inputs.select(1, -1).sum(1, true).tanh());

  drover::process_pool pool{{.workers = 2, .devices = "cpu"}};
  const auto results =
      drover::sweep<fit>(pool, drover::grid<config>().vary(&config::lr, {1e-6, 0.1}),
                         {.dir = "sweep", .minimize = "loss", .quiet = true}, x, y);
  const auto& best = results.best();
  std::printf("the best rate is %g, with a loss of %g\n", best.config.lr, *best.score);
  const bool learnt = results.finished() && best.config.lr == 0.1 && *best.score < 0.02;
  const bool compiled = results.summary().find("It is compiled") != std::string::npos;
  return learnt && compiled && std::filesystem::exists("sweep/report.html") ? 0 : 1;
}
