// drover::fit on a GPU, and one step on long sequences. The sweeps' peers are in gpu_sweep.py and
// fits_jax.py.

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

#include <ATen/DeviceAccelerator.h>

#include <drover/nn.hpp>

#include "../harness/side.hpp"
#include "fit_jobs.hpp"

namespace {
namespace gpu_sweep {

using namespace fit_jobs;

/// Models an hour, with the pool's start, the checkpoints and the report. The arguments are the
/// model, its width, the rates, the epochs and the workers. A warm-up has two rates and a few
/// batches.
void sweep(bench::arguments given) {
  const int workers = std::stoi(given[4]);
  bench::serve(bench::counted(workers, "worker"), [&](bench::round kind) {
    const bool timed = kind == bench::round::timed;
    const bench::stopwatch watch;
    drover::process_pool pool{{.workers = static_cast<std::size_t>(timed ? workers : 1),
                               .threads_per_worker = 1,
                               .devices = "0"}};
    const job work = job_for(given[0], timed ? 1 : 32);
    const auto results = drover::fit<make>(
        pool, grid(timed ? std::stoi(given[2]) : 2, {std::stoi(given[1])}), work.data,
        {.dir = bench::new_folder(), .quiet = true}, given[0], timed ? std::stoi(given[3]) : 1);
    bench::check(results.summary().find("stacked, and is replayed") != std::string::npos,
                 "stacks, as graphs");
    for (const auto& trial : results)
      bench::check(trial.score && (!timed || *trial.score < 2 * work.good_loss),
                   "a model that has learnt");
    return 3600.0 * work.data.folds() * static_cast<double>(results.size()) / watch.seconds();
  });
}

/// The figures are a step's milliseconds, and the peak of its megabytes.
template <class Layer>
void long_sequences(bench::arguments /*none*/) {
  bench::serve("1 stream", [](bench::round kind) {
    const bool timed = kind == bench::round::timed;
    at::globalContext().setAllowTF32CuDNN(true);  // cuDNN's fastest float32
    Layer layer(torch::nn::LSTMOptions(2, 16).num_layers(3).batch_first(true));
    layer->to(torch::kCUDA);
    const torch::Tensor x = torch::randn({timed ? 1024 : 2, timed ? 4032 : 3, 2}, torch::kCUDA);
    const auto step = [&] {
      layer->zero_grad();
      std::get<0>(layer(x)).select(1, -1).square().mean().backward();
      bench::check(layer->parameters().back().grad().norm().template item<double>() > 0,
                   "a gradient");
      return 1;
    };
    step();
    at::accelerator::resetPeakStats(0);
    const double milliseconds = 1e3 / bench::rate(step);
    return bench::figures{
        milliseconds,
        static_cast<double>(at::accelerator::getDeviceStats(0).allocated_bytes[0].peak) / 1e6};
  });
}

const std::array sides{bench::side("gpu_sweep", sweep),
                       bench::side("gpu_long_sequences", long_sequences<drover::nn::LSTM>),
                       bench::side("gpu_long_sequences_stock", long_sequences<torch::nn::LSTM>)};

}  // namespace gpu_sweep
}  // namespace
