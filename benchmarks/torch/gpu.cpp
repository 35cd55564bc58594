// Batches and models on a GPU. The peer is in gpu.py. Each side's first argument is the device.

#include <array>
#include <cstddef>
#include <cstdint>
#include <ranges>
#include <string>
#include <vector>

#include <torch/torch.h>

#include <drover/drover.hpp>
#include <drover/torch.hpp>

#include "../harness/side.hpp"

namespace {
namespace gpu {

constexpr std::int64_t batch_size = 256;

/// Every element of a sample is its target, a digit. The shapes are those of gpu.py.
struct dataset {
  dataset(const std::string& name, std::int64_t rows) {
    drover::shape sizes{rows, 64};
    if (name == "sequences") sizes = {rows, 128, 16};
    if (name == "images") sizes = {rows, 3, 224, 224};
    const drover::arena arena;
    const torch::Tensor digits = torch::randint(10, {sizes[0]});
    const auto draft =
        arena.allocate(name == "images" ? drover::dtype::uint8 : drover::dtype::float32, sizes);
    drover::as_torch(draft).flatten(1).copy_(digits.unsqueeze(1));
    inputs = draft.freeze();
    targets = drover::to_shared(arena, digits);
  }

  drover::shared_tensor inputs;
  drover::shared_tensor targets;
};

/// Waits for the device, too.
void check_batch(const torch::Tensor& inputs, const torch::Tensor& targets) {
  bench::check(inputs.flatten(1).eq(targets.unsqueeze(1)).all().item<bool>(), "whole samples");
}

/// Shuffled batches a second. The other arguments are the dataset, its rows and the producer
/// threads.
void queue(bench::arguments given) {
  const torch::Device device(given[0]);
  const dataset data(given[1], std::stoll(given[2]));
  const int threads = std::stoi(given[3]);
  drover::prefetch_queue batches{drover::rows(data.inputs, data.targets),
                                 {.batch_size = batch_size, .shuffle = true, .threads = threads}};
  bench::serve(bench::counted(threads, "thread"), [&, epoch = 0](bench::round kind) mutable {
    return bench::rate([&] {
      const std::int64_t all = data.targets.size(0) / batch_size;
      std::int64_t count = 0;
      for (auto [inputs, targets] : drover::as_torch(batches.epoch(epoch++), device)) {
        if (++count == all || kind == bench::round::warm_up) check_batch(inputs, targets);
      }
      bench::check(count == all, "a whole epoch");
      return count;
    });
  });
}

/// Copies a second of one batch, from pinned memory.
void bare_copy(bench::arguments given) {
  const torch::Device device(given[0]);
  const dataset data(given[1], std::stoll(given[2]));
  const torch::Tensor batch = drover::as_torch(data.inputs).slice(0, 0, batch_size);
  const torch::Tensor pinned = device.is_cuda() ? batch.pin_memory() : batch;
  const torch::Tensor landed = torch::empty_like(pinned, device);
  const torch::Tensor targets = drover::as_torch(data.targets).slice(0, 0, batch_size).to(device);
  bench::serve("a bare pinned copy", [&](bench::round) {
    return bench::rate([&] {
      const std::int64_t copies = data.targets.size(0) / batch_size;
      for (std::int64_t n = 0; n != copies; ++n) landed.copy_(pinned, /*non_blocking=*/true);
      check_batch(landed, targets);
      return copies;
    });
  });
}

/// Trains a small classifier and returns its last loss.
double train(int seed, const drover::shared_tensor& x, const drover::shared_tensor& y, int steps) {
  torch::nn::Sequential net(torch::nn::Linear(x.size(1), 256), torch::nn::ReLU(),
                            torch::nn::Linear(256, 256), torch::nn::ReLU(),
                            torch::nn::Linear(256, 10));
  net->to(drover::torch_device());
  torch::optim::Adam adam(net->parameters(), 1e-3);
  drover::prefetch_queue batches{
      drover::rows(x, y),
      {.batch_size = batch_size, .shuffle = true, .seed = static_cast<std::uint64_t>(seed)}};
  for (int epoch = 0;; ++epoch) {
    for (auto [inputs, targets] : drover::as_torch(batches.epoch(epoch))) {
      adam.zero_grad();
      const torch::Tensor loss = torch::cross_entropy_loss(net->forward(inputs), targets);
      loss.backward();
      adam.step();
      if (--steps == 0) return loss.item<double>();
    }
  }
}

/// Models an hour, two for each worker, start-up included. The second argument is the workers.
void models(bench::arguments given) {
  const bool on_gpu = torch::Device(given[0]).is_cuda();
  const int workers = std::stoi(given[1]);
  const dataset data("tabular", 262'144);
  bench::serve(bench::counted(workers, "worker"), [&](bench::round kind) {
    const bool timed = kind == bench::round::timed;
    const int steps = on_gpu ? 3000 : 300;
    const bench::stopwatch watch;
    drover::process_pool pool{
        {.workers = static_cast<std::size_t>(workers), .devices = on_gpu ? "0" : "cpu"}};
    for (auto& loss : pool.map<train>(std::views::iota(0, 2 * workers), data.inputs, data.targets,
                                      timed ? steps : 2)) {
      bench::check(loss.get() < 2 || !timed, "a loss below that of guessing");
    }
    return 3600 * 2 * workers / watch.seconds();
  });
}

const std::array sides{bench::side("gpu_queue", queue), bench::side("gpu_copy", bare_copy),
                       bench::side("gpu_models", models)};

}  // namespace gpu
}  // namespace
