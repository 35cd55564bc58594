// Whole programs that train many models: their time, and their memory. The peers are in
// training.py, with the same models and data.

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <ranges>
#include <string>
#include <vector>

#include <torch/torch.h>

#include <drover/drover.hpp>
#include <drover/nn.hpp>
#include <drover/sweep.hpp>
#include <drover/torch.hpp>

#include "../harness/forked.hpp"
#include "../harness/side.hpp"
#include "forecaster.hpp"

namespace {
namespace training {

using namespace forecasting;

void train(drover::trial& trial, config c, const drover::shared_tensor& series) {
  forecaster net;
  torch::optim::Adam adam(net.parameters(), c.lr);
  drover::training_step step{adam,
                             [&](const auto& x, const auto& y) { return loss_of(net, x, y); }};
  step.use_libtorch();
  drover::prefetch_queue batches{drover::windows(series, series.select(1, 0), {.length = window}),
                                 {.batch_size = batch_size, .shuffle = true, .seed = trial.seed()}};
  drover::checkpoint state{trial, net, step, batches};
  for (const int epoch : trial.epochs(1)) {
    torch::Tensor loss;
    for (auto [inputs, targets] : drover::as_torch(batches.epoch(epoch)))
      loss = step(inputs, targets);
    trial.report("loss", loss.item<double>());
    state.save();
  }
}

/// A whole sweep, with its checkpoints, journal and report.
void sweep(bench::arguments /*none*/) {
  bench::serve(bench::counted(bench::cpus(), "worker"), [&](bench::round kind) {
    drover::process_pool pool{{.workers = static_cast<std::size_t>(bench::cpus()),
                               .threads_per_worker = 1,
                               .devices = "cpu"}};
    const auto results = drover::sweep<train>(
        pool, configs(kind), {.dir = bench::new_folder(), .minimize = "loss", .quiet = true},
        drover::to_shared(drover::arena{}, waves()));
    bench::check(results.finished(), "every trial to finish");
    for (const auto& trial : results) check_learnt(trial.score.value_or(1));
    return static_cast<double>(results.size());
  });
}

void bare_loop(config c, const torch::Tensor& series) {
  const torch::Tensor inputs = series.as_strided({windows, window * 3}, {3, 1});
  const torch::Tensor targets = series.select(1, 0).slice(0, window);
  forecaster net;
  torch::optim::Adam adam(net.parameters(), c.lr);
  torch::Tensor loss;
  for (const torch::Tensor& rows : torch::randperm(windows).split(batch_size)) {
    adam.zero_grad();
    loss = loss_of(net, inputs.index_select(0, rows).view({-1, window, 3}),
                   targets.index_select(0, rows));
    loss.backward();
    adam.step();
  }
  check_learnt(loss.item<double>());
}

void bare_loops(bench::arguments /*none*/) {
  const int count = bench::cpus();
  bench::serve("bare loops, " + std::to_string(count) + " at a time", [&](bench::round kind) {
    const std::vector<config> all = configs(kind);
    const torch::Tensor series = waves();
    std::vector<pid_t> children;
    while (std::ssize(children) != count) {
      children.push_back(bench::fork_to([&] {
        for (std::size_t n = children.size(); n < all.size();
             n += static_cast<std::size_t>(count)) {
          torch::manual_seed(n);
          bare_loop(all[n], series);
        }
      }));
    }
    std::ranges::for_each(children, bench::join);
    return static_cast<double>(all.size());
  });
}

/// Fits each row's first value for an epoch, reports the loss, and stays until `hold` is closed.
void train_and_hold(int seed, const drover::shared_tensor& x, const drover::channel<double>& losses,
                    const drover::channel<int>& hold) {
  torch::nn::Sequential net(torch::nn::Linear(x.size(1), 8), torch::nn::Tanh(),
                            torch::nn::Linear(8, 1));
  torch::optim::Adam adam(net->parameters(), 1e-3);
  drover::prefetch_queue batches{
      drover::rows(x, x.slice(1, 0, 1)),
      {.batch_size = 256, .shuffle = true, .seed = static_cast<std::uint64_t>(seed)}};
  torch::Tensor loss;
  for (auto [inputs, targets] : drover::as_torch(batches.epoch(0))) {
    adam.zero_grad();
    loss = torch::mse_loss(net->forward(inputs), targets);
    loss.backward();
    adam.step();
  }
  losses.send(loss.item<double>());
  static_cast<void>(hold.receive());
}

/// The figure is the dataset's size, which the suite takes from the weight of all the processes.
void memory(bench::arguments /*none*/) {
  constexpr int models = 8;
  const drover::writable_tensor draft = drover::arena{}.allocate<float>({500'000, 1000});
  drover::as_torch(draft).uniform_(-1, 1);
  const drover::shared_tensor x = draft.freeze();
  drover::process_pool pool{{.workers = models, .threads_per_worker = 1, .devices = "cpu"}};
  drover::channel<double> losses(models);
  const drover::channel<int> hold(1);
  const auto running = pool.map<train_and_hold>(std::views::iota(0, models), x, losses, hold);
  bench::serve("8 workers", [&](bench::round) {
    for (int n = 0; n != models; ++n)
      check_learnt(losses.receive(std::chrono::minutes(10)).value_or(1));
    return static_cast<double>(x.nbytes());
  });
}

const std::array sides{bench::side("sweep", sweep), bench::side("bare_loops", bare_loops),
                       bench::side("memory", memory)};

}  // namespace training
}  // namespace
