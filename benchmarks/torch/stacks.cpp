// Whole programs that train many small MLPs, in stacks and one by one. The peers are in stacks.py
// and stacks_jax.py.

#include <array>
#include <cstddef>
#include <string>

#include <torch/torch.h>

#include <drover/nn.hpp>

#include "../harness/side.hpp"
#include "small_mlps.hpp"

namespace {
namespace stacks {

void train_alone(drover::trial& trial, small_mlps::config c, const small_mlps::job& data) {
  namespace nn = torch::nn;
  nn::Sequential net(nn::Linear(16, c.width), nn::ReLU(), nn::Linear(c.width, c.width), nn::ReLU(),
                     nn::Linear(c.width, 1));
  drover::optim::Adam adam(net->parameters(), c.lr);
  const auto loss = [&](const torch::Tensor& x, const torch::Tensor& y) {
    return torch::mse_loss(net->forward(x), y);
  };
  small_mlps::run_epochs(trial, net, adam, loss, data);
}

/// The arguments are the width, the count of models and perhaps the size of a stack.
template <auto Train>
void sweep(bench::arguments given) {
  bench::serve(bench::counted(bench::cpus(), "worker"), [&](bench::round kind) {
    return small_mlps::sweep<Train>({.workers = static_cast<std::size_t>(bench::cpus()),
                                     .threads_per_worker = 1,
                                     .devices = "cpu"},
                                    kind, std::stoi(given[0]), std::stoi(given[1]),
                                    given.size() > 2 ? std::stoul(given[2]) : 0);
  });
}

const std::array sides{bench::side("stack_sweep", sweep<small_mlps::train_stack>),
                       bench::side("unstacked_sweep", sweep<train_alone>)};

}  // namespace stacks
}  // namespace
