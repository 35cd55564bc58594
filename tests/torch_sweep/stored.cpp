// A user's program and the checkpoints that it left, both as they were at the first release.
// Neither may change: if this stops compiling or passing, so do users' programs.

#include <cmath>
#include <cstddef>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include <ATen/CPUGeneratorImpl.h>
#include <torch/torch.h>

#include <drover/sweep.hpp>
#include <drover/torch.hpp>

#include "support/catch_after_torch.hpp"
#include "support/stored_folder.hpp"

namespace first_release {

// NOLINTBEGIN(misc-use-internal-linkage): fields have names only in a type with linkage
struct config {
  std::string optimiser;
  bool fails = true;
};

struct outcome {
  drover::tensor_dict weights;
  int restored_steps = 0;
};
// NOLINTEND(misc-use-internal-linkage)

namespace {

std::unique_ptr<torch::optim::Optimizer> optimiser_for(const config& c,
                                                       const std::vector<torch::Tensor>& weights) {
  using namespace torch::optim;
  if (c.optimiser == "sgd") return std::make_unique<SGD>(weights, SGDOptions(0.1).momentum(0.9));
  if (c.optimiser == "adam") return std::make_unique<Adam>(weights, AdamOptions(0.1).amsgrad(true));
  if (c.optimiser == "adamw") return std::make_unique<AdamW>(weights, AdamWOptions(0.1));
  return std::make_unique<RMSprop>(weights, RMSpropOptions(0.01).momentum(0.5).centered(true));
}

/// With UNFINISHED set, it fails within its second epoch, holding gradients. It works in doubles
/// and draws only uniform numbers, so that another processor changes no more than the last bits.
outcome train(drover::trial& trial, const config& c, drover::shared_tensor data) {
  using namespace torch::nn;
  Sequential net(Linear(LinearOptions(2, 3).bias(false)), BatchNorm1d(3), Tanh(), Linear(3, 1));
  net->to(torch::kFloat64);
  for (torch::Tensor& weights : net->parameters()) init::uniform_(weights, -1, 1);
  const auto optimiser = optimiser_for(c, net->parameters());
  torch::optim::StepLR schedule(*optimiser, 2, 0.5);
  drover::prefetch_queue batches{drover::rows(data),
                                 {.batch_size = 4, .shuffle = true, .seed = trial.seed()}};
  at::Generator noise = at::detail::createCPUGenerator(7);
  torch::Tensor loss_sum = torch::zeros({}, torch::kFloat64);
  int steps = 0;
  drover::checkpoint state{trial, net, *optimiser, schedule, batches, noise, loss_sum, steps};
  const int restored_steps = steps;
  for (const int epoch : trial.epochs(4)) {
    for (const auto& [x] : drover::as_torch(batches.epoch(epoch))) {
      const torch::Tensor noisy =
          x + torch::rand_like(x) + torch::rand(x.sizes(), noise, x.dtype());
      const torch::Tensor loss = torch::mse_loss(net->forward(noisy), x.mean(1, true).sin());
      loss.backward();
      loss_sum += loss.detach();
      if (++steps % 2 == 0) {
        optimiser->step();
        optimiser->zero_grad();
      }
      if (steps == 7 && c.fails && std::getenv("UNFINISHED") != nullptr) {
        state.save_mid_epoch();
        throw std::runtime_error("within an epoch");
      }
    }
    schedule.step();
    trial.report("loss", loss_sum.item<double>());
    state.save();
  }
  return {.weights = drover::state_dict(net), .restored_steps = restored_steps};
}

auto run_sweep(const std::filesystem::path& dir) {
  const torch::Tensor data = torch::arange(32, torch::kFloat64).remainder(7).view({16, 2});
  const std::vector<config> configs{
      {"sgd"}, {"adam"}, {"adamw"}, {"rmsprop"}, {.optimiser = "sgd", .fails = false}};
  drover::process_pool pool{{.workers = 1, .threads_per_worker = 1, .devices = "cpu"}};
  return drover::sweep<train>(pool, configs, {.dir = dir, .minimize = "loss", .quiet = true},
                              drover::arena().copy(drover::as_ref(data)));
}

void check_close(const drover::tensor_dict& got, const drover::tensor_dict& wanted) {
  REQUIRE(got.size() == wanted.size());
  for (const auto& [name, tensor] : got) {
    CAPTURE(name);
    CHECK(torch::allclose(tensor, wanted.at(name), 1e-7, 1e-7));
  }
}

}  // namespace

TEST_CASE("checkpoints of each version are continued as if they had never stopped") {
  const support::stored_folder old(__FILE__, GENERATE("version_1", "version_2"));
  const auto got = run_sweep(old.path());
  const support::scratch fresh;
  const auto wanted = run_sweep(fresh.path());
  INFO(got.summary());
  REQUIRE(got.finished());
  REQUIRE(got.size() == 5);
  for (std::size_t rank = 0; rank != got.size(); ++rank) {
    const auto& is = got[rank];
    const auto& was = wanted[rank];
    CAPTURE(is.number);
    CHECK(is.attempts == (is.config.fails ? 2U : 1U));
    CHECK(is.value->restored_steps == (is.config.fails ? 7 : 0));
    for (const auto& [epoch, loss] : was.metrics.at("loss")) {
      CHECK(std::abs(is.metrics.at("loss").at(epoch) - loss) < 1e-7);
    }
    check_close(is.value->weights, was.value->weights);
    // The losses add up, so the best model is the first epoch's, which only the folder has.
    check_close(drover::read_state_dict(is.best_model), drover::read_state_dict(was.best_model));
  }
}

TEST_CASE("store unfinished checkpoints in the present format", "[.store]") {
  const support::scratch dir;
  ::setenv("UNFINISHED", "1", 1);
  REQUIRE_FALSE(run_sweep(dir.path()).finished());
  support::store(dir);
}

}  // namespace first_release
