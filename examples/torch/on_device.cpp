// Two ways to feed a device the same batches. A queue streams data of any size from the host. Data
// that fits on the device can stay there, with an order alone to say which rows to gather.

#include <cstdint>
#include <exception>
#include <iostream>
#include <vector>

#include <torch/torch.h>

#include <drover/prefetch.hpp>
#include <drover/torch.hpp>

namespace {

constexpr std::int64_t batch_size = 128;
constexpr int epochs = 3;

class learner {
 public:
  learner() {
    torch::manual_seed(0);
    net_->reset_parameters();
    net_->to(drover::torch_device());
  }

  void step(const torch::Tensor& inputs, const torch::Tensor& targets) {
    sgd_.zero_grad();
    loss_ = torch::mse_loss(net_(inputs), targets);
    loss_.backward();
    sgd_.step();
  }

  [[nodiscard]] float last_loss() const { return loss_.item<float>(); }

 private:
  torch::nn::Linear net_{16, 1};
  torch::optim::SGD sgd_{net_->parameters(), 0.05};
  torch::Tensor loss_;
};

float streamed(const torch::Tensor& x, const torch::Tensor& y) {
  learner model;
  drover::prefetch_queue batches{drover::rows(drover::as_ref(x), drover::as_ref(y)),
                                 {.batch_size = batch_size, .shuffle = true}};
  for (int epoch = 0; epoch != epochs; ++epoch) {
    for (const auto& [inputs, targets] : drover::as_torch(batches.epoch(epoch))) {
      model.step(inputs, targets);
    }
  }
  return model.last_loss();
}

float resident(const torch::Tensor& host_x, const torch::Tensor& host_y) {
  learner model;
  const torch::Device device = drover::torch_device();
  const torch::Tensor x = host_x.to(device);
  const torch::Tensor y = host_y.to(device);
  for (int epoch = 0; epoch != epochs; ++epoch) {
    const std::vector order = drover::epoch_samples(drover::shuffled{}, x.size(0), epoch);
    for (const torch::Tensor& rows : torch::tensor(order).to(device).split(batch_size)) {
      model.step(x.index_select(0, rows), y.index_select(0, rows));
    }
  }
  return model.last_loss();
}

}  // namespace

int main() try {
  torch::manual_seed(1);
  const torch::Tensor x = torch::randn({10'000, 16});
  const torch::Tensor y = x.mm(torch::randn({16, 1})) + 0.1 * torch::randn({10'000, 1});
  std::cout << "on " << drover::torch_device() << ", the last batch's loss is\n"
            << "  " << streamed(x, y) << " streamed through a queue\n"
            << "  " << resident(x, y) << " gathered on the device\n";
} catch (const std::exception& e) {
  std::cerr << e.what() << '\n';
  return 1;
}
