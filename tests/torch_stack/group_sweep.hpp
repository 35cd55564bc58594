#pragma once

// A loop over a group, for the CPU and for a GPU. The stored folder is from the same sweep, written
// in the layers of drover::stack and killed after two epochs.

#include <cmath>
#include <cstddef>
#include <filesystem>
#include <string>
#include <vector>

#include <torch/torch.h>

#include <drover/nn.hpp>
#include <drover/sweep.hpp>
#include <drover/torch.hpp>

#include "support/catch_after_torch.hpp"
#include "support/scratch.hpp"

namespace grouped {

struct config {
  double lr;
};

/// Each member's count of steps.
inline std::vector<int> train(drover::trial_group& group, const std::vector<config>& configs) {
  namespace nn = torch::nn;
  const torch::Tensor x = torch::arange(64).view({32, 2}).to(torch::kFloat32).sin();
  const torch::Tensor y = x.sum(1, true);
  auto nets = drover::build_each(group, [](std::size_t) {
    nn::Sequential net(nn::Linear(2, 3), nn::Tanh(), nn::Linear(3, 1));
    net->to(drover::torch_device());
    return net;
  });
  auto adams = drover::build_each(group, [&](std::size_t i) {
    return drover::optim::Adam(nets[i]->parameters(), configs[i].lr);
  });
  auto halvings = drover::build_each(
      group, [&](std::size_t i) { return torch::optim::StepLR(adams[i], 1, 0.5); });
  drover::group_step step{group, adams, [&](std::size_t i, const auto& a, const auto& b) {
                            return torch::mse_loss(nets[i]->forward(a), b);
                          }};
  drover::prefetch_queue batches{drover::rows(drover::as_ref(x), drover::as_ref(y)),
                                 {.batch_size = 8, .shuffle = true, .seed = group.seed()}};
  std::vector<int> steps(group.size());
  drover::checkpoint state{group, nets, step, halvings, batches, steps};
  for (const int epoch : group.epochs(4)) {
    torch::Tensor losses;
    for (const auto& [a, b] : drover::as_torch(batches.epoch(epoch))) {
      losses = step(a, b);
      for (int& each : steps) ++each;
    }
    for (auto& each : halvings) each.step();
    group.report("loss", losses);
    state.save();
  }
  return steps;
}

inline drover::sweep_results<config, int> run(drover::process_pool<>& pool,
                                              const std::vector<config>& configs,
                                              drover::sweep_options options) {
  options.minimize = "loss";
  options.quiet = true;
  auto results = drover::sweep<train>(pool, configs, options);
  INFO(results.summary());
  REQUIRE(results.finished());
  return results;
}

inline void check_stored_folder(drover::process_pool<>& pool) {
  namespace fs = std::filesystem;
  const support::scratch dir;
  fs::copy(fs::path(__FILE__).parent_path() / "stored/stack_version_2", dir.path(),
           fs::copy_options::recursive);
  const auto before = drover::read_sweep<config, int>(dir.path());
  CHECK(drover::read_state_dict(before[0].best_model).at("0.weight").sizes().vec() ==
        drover::shape{3, 2});
  const auto got = run(pool, {{0.1}, {0.01}}, {.dir = dir.path()});
  for (std::size_t rank = 0; const double unbroken : {0.1509624, 1.1034483}) {
    CHECK(std::abs(got[rank].metrics.at("loss").at(4) - unbroken) < 1e-5);
    CHECK(got[rank].metrics.at("loss").at(2) == before[rank].metrics.at("loss").at(2));
    CHECK(got[rank++].value == 16);
  }
}

}  // namespace grouped
