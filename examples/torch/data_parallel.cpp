// One model trained by a gang: each rank takes part of every batch, and they average their
// gradients. The program fails unless the weights match those of one process on the whole batches.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <iostream>
#include <vector>

#include <torch/torch.h>

#include <drover/pool.hpp>
#include <drover/prefetch.hpp>
#include <drover/torch.hpp>
#include <drover/torch/data_parallel.hpp>

namespace {

constexpr std::int64_t rank_count = 3;
constexpr std::int64_t batch_size = 96;  // over all ranks
constexpr int epochs = 3;

/// Each seed gives other weights and another `offset`. No loss reaches `spare`.
struct regressor_impl : torch::nn::Module {
  torch::Tensor forward(const torch::Tensor& x) { return output(hidden(x + offset).tanh()); }

  torch::Tensor offset = register_buffer("offset", 0.1 * torch::randn({8}));
  torch::nn::Linear hidden = register_module("hidden", torch::nn::Linear(8, 32));
  torch::nn::Linear output = register_module("output", torch::nn::Linear(32, 1));
  torch::nn::Linear spare = register_module("spare", torch::nn::Linear(32, 1));
};
TORCH_MODULE_IMPL(regressor, regressor_impl);

/// Trains on one shard of the data, with `before_step(samples)` after each backward pass, and
/// returns the weights end to end.
template <class BeforeStep>
torch::Tensor fit(regressor& net, const drover::shared_tensor& x, const drover::shared_tensor& y,
                  drover::shard_options shard, BeforeStep before_step) {
  torch::optim::SGD sgd(net->parameters(),
                        torch::optim::SGDOptions(0.05).momentum(0.9).weight_decay(0.01));
  drover::prefetch_queue batches{drover::rows(x, y),
                                 {.batch_size = batch_size / shard.count},
                                 drover::sharded{drover::shuffled{}, shard}};
  for (int epoch = 0; epoch != epochs; ++epoch) {
    for (auto [inputs, targets] : drover::as_torch(batches.epoch(epoch))) {
      sgd.zero_grad();
      torch::mse_loss(net->forward(inputs), targets).backward();
      before_step(inputs.size(0));
      sgd.step();
    }
  }
  return torch::nn::utils::parameters_to_vector(net->parameters()).detach();
}

torch::Tensor train_rank(const drover::gang& gang, drover::shared_tensor x,
                         drover::shared_tensor y) {
  torch::manual_seed(static_cast<std::uint64_t>(gang.rank()));
  regressor net;
  net->to(drover::torch_device());
  drover::broadcast_parameters(gang, net);
  return fit(net, x, y, {.index = gang.rank(), .count = gang.size()}, [&](std::int64_t samples) {
    drover::average_gradients(gang, net, static_cast<double>(samples));
  });
}

torch::Tensor train_alone(drover::shared_tensor x, drover::shared_tensor y) {
  torch::manual_seed(0);
  regressor net;
  net->to(drover::torch_device());
  return fit(net, x, y, {}, [](std::int64_t /*samples*/) {});
}

}  // namespace

int main(int argc, char** argv) try {
  drover::init(argc, argv);
  // The last batch of an epoch has 40 samples, which the ranks share as 14, 13 and 13.
  torch::manual_seed(1);
  const torch::Tensor inputs = torch::randn({1000, 8});
  const drover::arena arena;
  const drover::shared_tensor x = drover::to_shared(arena, inputs);
  const drover::shared_tensor y = drover::to_shared(arena, inputs.mm(torch::randn({8, 1})).sin());

  drover::process_pool pool{{.workers = rank_count}};
  const bool enough_gpus = pool.gpus().size() >= rank_count;
  const std::vector<torch::Tensor> ranks =
      drover::launch<train_rank>(pool, {.size = rank_count, .own_gpu = enough_gpus}, x, y).get();
  const torch::Tensor alone = pool.submit<train_alone>(x, y).get();

  const bool agree = std::ranges::all_of(ranks, [&](const auto& w) { return w.equal(ranks[0]); });
  const auto distance = (ranks[0] - alone).abs().max().item<double>();
  std::cout << "the " << ranks.size() << " ranks' weights " << (agree ? "are identical" : "DIFFER")
            << ", and are within " << distance << " of one process's\n";
  return agree && distance < 1e-5 ? 0 : 1;
} catch (const std::exception& e) {
  std::cerr << e.what() << '\n';
  return 1;
}
