// The sweeps of training.cpp and stacks.cpp on a GPU, with graphed steps. The peers are in
// gpu_sweep.py and stacks.py.

#include <array>
#include <cstddef>
#include <string>

#include <torch/torch.h>

#include <drover/drover.hpp>
#include <drover/nn.hpp>
#include <drover/sweep.hpp>
#include <drover/torch.hpp>

#include "../harness/side.hpp"
#include "forecaster.hpp"
#include "small_mlps.hpp"

namespace {
namespace gpu_sweep {

using namespace forecasting;

void train(drover::trial& trial, config c, const drover::shared_tensor& series) {
  forecaster net;
  net.to(drover::torch_device());
  drover::optim::Adam adam(net.parameters(), c.lr);
  drover::training_step step{
      adam, [&](const auto& x, const auto& y) { return loss_of(net, x, y); }, {.graph = true}};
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

/// Models an hour, with the pool's start, the checkpoints and the report. The argument is the
/// workers. A warm-up has five batches and a short one.
template <auto Train>
void sweep(bench::arguments given) {
  const int workers = std::stoi(given[0]);
  bench::serve(bench::counted(workers, "worker"), [&](bench::round kind) {
    const bool timed = kind == bench::round::timed;
    const bench::stopwatch watch;
    drover::process_pool pool{
        {.workers = static_cast<std::size_t>(workers), .threads_per_worker = 1, .devices = "0"}};
    const auto results = drover::sweep<Train>(
        pool, configs(kind), {.dir = bench::new_folder(), .minimize = "loss", .quiet = true},
        drover::to_shared(drover::arena{}, waves(timed ? forecasting::windows : 700)));
    for (const auto& trial : results) {
      bench::check(trial.score.has_value(), "every trial to finish");
      if (timed) check_learnt(trial.score.value_or(1));
    }
    return 3600 * static_cast<double>(results.size()) / watch.seconds();
  });
}

/// The same for the MLPs of stacks.cpp, in one stack.
void stack_sweep(bench::arguments /*none*/) {
  bench::serve("1 worker", [&](bench::round kind) {
    const bench::stopwatch watch;
    const double models = small_mlps::sweep<small_mlps::train_stack>(
        {.workers = 1, .threads_per_worker = 1, .devices = "0"}, kind, 32, 128);
    return 3600 * models / watch.seconds();
  });
}

const std::array sides{bench::side("gpu_sweep", sweep<train>),
                       bench::side("gpu_sweep_stacked", sweep<train_stack>),
                       bench::side("gpu_stack_sweep", stack_sweep)};

}  // namespace gpu_sweep
}  // namespace
