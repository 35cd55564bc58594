// Stacks on a GPU, where they run on LibTorch's operators and not on drover's kernels.

#include <cmath>
#include <cstdint>
#include <vector>

#include "card.hpp"
#include "torch_stack/stacked_sweep.hpp"

namespace stacked {
namespace {

/// The outputs and gradients of the layers that the sweep lacks, with NaN in the first member.
std::vector<Tensor> other_layers(bool on_gpu) {
  const torch::Device device = on_gpu ? drover::torch_device() : torch::kCPU;
  at::globalContext().setAllowTF32CuDNN(false);
  const stack::members all(seeds_for(5));
  stack::Sequential net(stack::Embedding(all, 9, 6), stack::Conv2d(all, 2, 3, 2),
                        stack::BatchNorm2d(all, 3), nn::Flatten(nn::FlattenOptions().start_dim(3)),
                        stack::Conv1d(all, 3, 2, 3), stack::LayerNorm(all, 13),
                        stack::Dropout(all, 0.3));
  net->parameters().front().detach()[0].fill_(std::nan(""));
  net->to(device);
  const Tensor output = net(torch::arange(48, device).square().remainder(9).view({1, 6, 2, 4}));
  output.sin().sum().backward();
  std::vector<Tensor> found{output.detach().slice(0, 1).cpu()};
  for (const Tensor& each : net->parameters()) found.push_back(each.grad().slice(0, 1).cpu());
  return found;
}

TEST_CASE("a stack's layers on the GPU agree with those on the CPU, and keep a NaN to one member") {
  drover::process_pool pool{on_first_card()};
  const auto on_gpu = pool.submit<other_layers>(true).get();
  const auto on_cpu = pool.submit<other_layers>(false).get();
  for (std::size_t i = 0; i != on_cpu.size(); ++i) require_close(on_gpu.at(i), on_cpu[i], 1);
}

TEST_CASE("a stacked sweep on the GPU is the same with graphs or a stop, and near the CPU's") {
  const support::scratch dir;
  drover::process_pool pool{on_first_card(2)};
  const results eager = run(pool, {.dir = dir / "eager", .stack_size = 4}, {.graph = false});
  require_same(run(pool, {.dir = dir / "graphed", .stack_size = 4}, {.stops = dir / "once"}),
               eager);
  drover::process_pool cpus{{.workers = 1, .devices = "cpu"}};
  require_same(run(cpus, {.dir = dir / "cpu"}), eager, /*exactly=*/false);
}

/// Each member takes a third of the card.
std::vector<std::size_t> take_memory(drover::trial_group& group, const std::vector<config>& configs,
                                     std::int64_t bytes) {
  const Tensor held = torch::empty({std::ssize(configs), bytes},
                                   torch::device(drover::torch_device()).dtype(torch::kUInt8));
  return std::vector(group.size(), group.size());
}

TEST_CASE("a stack that runs out of the GPU's memory is split") {
  drover::process_pool pool{on_first_card()};
  const auto got =
      drover::sweep<take_memory>(pool, std::vector<config>(8),
                                 {.dir = support::scratch().path(), .quiet = true, .stack_size = 4},
                                 static_cast<std::int64_t>(first_card().total_bytes / 3));
  INFO(got.summary());
  for (const auto& each : got) CHECK(each.value == 2U);
}

TEST_CASE("2 kills of a stacked sweep on the GPU leave the weights of an unbroken one") {
  first_card();
  check_kills(2);
}
TEST_CASE("100 kills of a stacked sweep on the GPU leave the weights of an unbroken one",
          "[.long]") {
  first_card();
  check_kills(100);
}

}  // namespace
}  // namespace stacked
