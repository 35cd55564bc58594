// Trains a LibTorch model in a worker, on shared data, and checks what it learnt.

#include <cstdio>

#include <torch/torch.h>

#include <drover/drover.hpp>
#include <drover/sweep.hpp>  // so that every header is in one program
#include <drover/torch.hpp>

namespace {

torch::Tensor fit(drover::shared_tensor x, drover::shared_tensor y) {
  torch::nn::Linear model(3, 1);
  torch::optim::SGD sgd(model->parameters(), 0.1);
  for (int step = 0; step < 200; ++step) {
    sgd.zero_grad();
    torch::mse_loss(model(drover::as_torch(x)), drover::as_torch(y)).backward();
    sgd.step();
  }
  return model->weight.detach();
}

}  // namespace

int main(int argc, char** argv) {
  drover::init(argc, argv);
  torch::manual_seed(1);
  const torch::Tensor truth = torch::tensor({1.0F, -2.0F, 3.0F}).reshape({1, 3});
  const torch::Tensor inputs = torch::randn({256, 3});

  const drover::arena arena;
  const drover::shared_tensor x = drover::to_shared(arena, inputs);
  const drover::shared_tensor y = drover::to_shared(arena, inputs.matmul(truth.t()));
  drover::process_pool pool{{.workers = 1}};
  const torch::Tensor weights = pool.submit<fit>(x, y).get();

  const auto error = (weights - truth).abs().max().item<double>();
  std::printf("the weights are within %g of the truth\n", error);
  return error < 1e-3 ? 0 : 1;
}
