#pragma once

// The job of `stack_sweep`, on the CPU and on a GPU. Python's is in stack_job.py.

#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include <torch/torch.h>

#include <drover/stack.hpp>
#include <drover/sweep.hpp>
#include <drover/torch.hpp>

#include "../harness/side.hpp"

namespace small_mlps {

inline constexpr std::int64_t batch_size = 128;

struct config {
  double lr = 0;
  std::int64_t width = 0;
  [[nodiscard]] std::int64_t shape() const { return width; }
};

struct job {
  drover::shared_tensor x, y;
  drover::shared_tensor held_out_x, held_out_y;
  int epochs = 0;
};

/// A warm-up has a few batches.
inline job job_for(bench::round kind) {
  torch::set_num_threads(1);  // or OpenMP's threads would spin while the workers start
  const bool timed = kind == bench::round::timed;
  const std::int64_t training = timed ? 20'000 : 700;
  const torch::Tensor rows = torch::arange(1, (training * 6 / 5) + 1, torch::kFloat64).unsqueeze(1);
  const torch::Tensor columns = torch::arange(16, torch::kFloat64);
  const torch::Tensor x =
      torch::sin(rows * (0.37 + 0.61 * columns) + columns * columns).to(torch::kFloat32);
  const auto column = [&](std::int64_t c) { return x.slice(1, c, c + 1); };
  const torch::Tensor y = column(0) * column(1) + 0.5 * column(2) - column(3).abs();
  const drover::arena arena;
  return {.x = drover::to_shared(arena, x.slice(0, 0, training)),
          .y = drover::to_shared(arena, y.slice(0, 0, training)),
          .held_out_x = drover::to_shared(arena, x.slice(0, training)),
          .held_out_y = drover::to_shared(arena, y.slice(0, training)),
          .epochs = timed ? 5 : 1};
}

/// The epochs of a `trial` or a `trial_group`.
template <class Running, class Net, class Adam, class Loss>
void run_epochs(Running& running, Net& net, Adam& adam, Loss loss, const job& data) {
  const torch::Device device = drover::torch_device();
  const torch::Tensor held_out_x = drover::as_torch(data.held_out_x).to(device);
  const torch::Tensor held_out_y = drover::as_torch(data.held_out_y).to(device);
  drover::training_step step{adam, loss, {.graph = true}};
  drover::prefetch_queue batches{
      drover::rows(data.x, data.y),
      {.batch_size = batch_size, .shuffle = true, .seed = running.seed()}};
  drover::checkpoint state{running, net, step, batches};
  for (const int epoch : running.epochs(data.epochs)) {
    for (const auto& [x, y] : drover::as_torch(batches.epoch(epoch))) step(x, y);
    const torch::NoGradGuard no_grad;
    const torch::Tensor found = loss(held_out_x, held_out_y);
    if constexpr (std::same_as<Running, drover::trial>) {
      running.report("loss", found.item<double>());
    } else {
      running.report("loss", found);
    }
    state.save();
  }
}

inline void train_stack(drover::trial_group& group, const std::vector<config>& configs,
                        const job& data) {
  namespace stack = drover::stack;
  const std::int64_t width = drover::common(configs, &config::width);
  stack::Sequential net(stack::Linear(group, 16, width), torch::nn::ReLU(),
                        stack::Linear(group, width, width), torch::nn::ReLU(),
                        stack::Linear(group, width, 1));
  net->to(drover::torch_device());
  stack::Adam adam(net->parameters(), drover::each(configs, &config::lr));
  const auto loss = [&](const torch::Tensor& x, const torch::Tensor& y) {
    return stack::mse_loss(net(stack::for_all(x)), y);
  };
  run_epochs(group, net, adam, loss, data);
}

/// A whole sweep of up to 128 models, with its checkpoints, journal and report. Returns how many
/// it has trained.
template <auto Train>
double sweep(const drover::pool_options& options, bench::round kind, std::int64_t width, int models,
             std::size_t stack_size = 0) {
  const bool timed = kind == bench::round::timed;
  std::vector<config> configs;
  for (int n = 0; n < 128; n += 128 / (timed ? models : 2)) {
    configs.push_back({.lr = 0.001 * std::pow(10, n / 127.0), .width = width});
  }
  drover::process_pool pool{options};
  const auto results = drover::sweep<Train>(
      pool, configs,
      {.dir = bench::new_folder(), .minimize = "loss", .quiet = true, .stack_size = stack_size},
      job_for(kind));
  bench::check(results.finished(), "every trial to finish");
  bench::check(results.summary().find("split") == std::string::npos, "no stack to fail");
  for (const auto& trial : results) {
    bench::check(trial.score && (!timed || *trial.score < 0.03), "a model that has learnt");
  }
  return static_cast<double>(results.size());
}

}  // namespace small_mlps
