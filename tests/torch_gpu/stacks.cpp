// Stacks on a GPU, where they run on LibTorch's operators and not on drover's kernels.

#include <cmath>
#include <cstdint>
#include <vector>

#include "card.hpp"
#include "support/rounds.hpp"
#include "torch_stack/stacked_sweep.hpp"

namespace stacked {
namespace {

std::vector<Tensor> but_first_member(const Tensor& output, const nn::Module& net) {
  std::vector<Tensor> found{output.detach().slice(0, 1).cpu()};
  for (const Tensor& each : net.parameters()) found.push_back(each.grad().slice(0, 1).cpu());
  return found;
}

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
  return but_first_member(output, *net);
}

/// The same for two layers in both directions, from a given state and over padded rows.
template <class Layer, class Options>
std::vector<Tensor> recurrent_layers(bool on_gpu) {
  const torch::Device device = on_gpu ? drover::torch_device() : torch::kCPU;
  Layer layer(stack::members(seeds_for(3)), Options(2, 5).num_layers(2).bidirectional(true));
  layer->parameters().front().detach()[0].fill_(std::nan(""));
  layer->to(device);
  const Tensor x = torch::arange(24).square().sin().view({1, 4, 3, 2}).to(device);
  const auto first = std::get<1>(layer->forward(x));
  const Tensor output =
      std::get<0>(layer->forward_with_lengths(x, torch::tensor({4, 1, 3}), first));
  output.sin().sum().backward();
  return but_first_member(output, *layer);
}

template <auto Layers>
void check_devices_agree(drover::process_pool<>& pool) {
  const std::vector<Tensor> on_gpu = pool.submit<Layers>(true).get();
  const std::vector<Tensor> on_cpu = pool.submit<Layers>(false).get();
  for (std::size_t i = 0; i != on_cpu.size(); ++i) require_close(on_gpu.at(i), on_cpu[i], 1);
}

TEST_CASE("a stack's layers on the GPU agree with those on the CPU, and keep a NaN to one member") {
  drover::process_pool pool{on_first_card()};
  check_devices_agree<other_layers>(pool);
  check_devices_agree<recurrent_layers<stack::LSTM, nn::LSTMOptions>>(pool);
  check_devices_agree<recurrent_layers<stack::GRU, nn::GRUOptions>>(pool);
}

TEST_CASE("a stacked sweep on the GPU is the same with graphs or a stop, and near the CPU's") {
  const support::scratch dir;
  drover::process_pool pool{on_first_card(2)};
  const results eager = run(pool, {.dir = dir / "eager", .stack_size = 4}, {.graph = false});
  const results graphed =
      run(pool, {.dir = dir / "graphed", .stack_size = 4}, {.stops = dir / "once"});
  CHECK_THAT(graphed.summary(), Catch::Matchers::ContainsSubstring("replayed as a CUDA graph"));
  require_same(graphed, eager);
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

TEST_CASE("kills of a stacked sweep on the GPU leave the weights of an unbroken one") {
  first_card();
  check_kills(support::rounds(2, 100));
}

}  // namespace
}  // namespace stacked
