// A training step on the CPU, beside the loop that it stands for.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include <torch/torch.h>

#include <drover/nn.hpp>

#include "support/catch_after_torch.hpp"

namespace {
namespace steps {

using Catch::Matchers::ContainsSubstring;
using torch::Tensor;
using loss_of_two = std::function<Tensor(Tensor, Tensor)>;
using any_step = drover::training_step<torch::optim::Optimizer, loss_of_two>;

/// Each has the same weights and data.
struct problem {
  static torch::nn::Linear seeded() {
    torch::manual_seed(5);
    torch::nn::Linear made(3, 2);
    return made;
  }

  torch::nn::Linear net = seeded();
  Tensor x = torch::randn({12, 3});
  Tensor y = torch::randn({12, 2});
  drover::optim::SGD sgd{net->parameters(), torch::optim::SGDOptions(0.1).momentum(0.5)};
  loss_of_two loss = [this](const Tensor& in, const Tensor& out) {
    return torch::mse_loss(net(in), out);
  };

  [[nodiscard]] Tensor weights() const {
    return torch::cat({net->weight.flatten(), net->bias}).detach();
  }
};

TEST_CASE("a training step does what the loop by hand does") {
  const double limit = GENERATE(0.0, 0.1, 100.0);
  problem by_hand;
  problem ours;
  any_step step{ours.sgd, ours.loss, {.clip_norm = limit}};
  for (int number = 0; number != 20; ++number) {
    by_hand.sgd.zero_grad();
    const Tensor expected = by_hand.loss(by_hand.x, by_hand.y);
    expected.backward();
    if (limit > 0) torch::nn::utils::clip_grad_norm_(by_hand.net->parameters(), limit);
    by_hand.sgd.step();

    const torch::NoGradGuard left_on_by_the_caller;
    const Tensor found = step(ours.x, ours.y);
    CHECK_FALSE(found.requires_grad());
    CHECK(found.allclose(expected));
  }
  CHECK(ours.weights().allclose(by_hand.weights(), 1e-5, 1e-6));
  CHECK(step.loss_scale() == 1);
}

TEST_CASE("accumulated batches make the step of one large batch, and flush that of the rest") {
  problem whole;
  problem in_parts;
  any_step large{whole.sgd, whole.loss, {.clip_norm = 0.9}};
  any_step small{in_parts.sgd, in_parts.loss, {.clip_norm = 0.9, .accumulate = 3}};
  for (const std::int64_t rows : {12, 8, 12}) {
    const Tensor before = in_parts.weights();
    for (std::int64_t row = 0; row != rows; row += 4) {
      CHECK(in_parts.weights().equal(before));
      small(in_parts.x.narrow(0, row, 4), in_parts.y.narrow(0, row, 4));
    }
    small.flush();
    large(whole.x.narrow(0, 0, rows), whole.y.narrow(0, 0, rows));
    CHECK(in_parts.weights().allclose(whole.weights(), 1e-5, 1e-6));
  }
}

TEST_CASE("an overflow in float16 skips the step and halves the scale, which grows again") {
  problem p;
  drover::optim::Adam fused(p.net->parameters(), 1e-3);
  torch::optim::Adam stock(p.net->parameters(), 1e-3);
  torch::optim::Adam& adam = GENERATE(true, false) ? fused : stock;
  any_step step{adam,
                [&](const Tensor& x, const Tensor& y) { return p.loss(x, y) * 0.01; },
                {.precision = torch::kFloat16}};
  step(p.x, p.y);
  CHECK(step.loss_scale() == 65536);

  const Tensor before = p.weights();
  step(p.x, p.y * 1e6);
  CHECK(p.weights().equal(before));
  CHECK(step.loss_scale() == 32768);
  for (const auto& [parameter, state] : adam.state()) {
    CHECK(static_cast<const torch::optim::AdamParamState&>(*state).step() == 1);
  }

  for (int number = 0; number != 1999; ++number) step(p.x, p.y);
  CHECK(step.loss_scale() == 32768);
  step(p.x, p.y);
  CHECK(step.loss_scale() == 65536);
  CHECK_FALSE(p.weights().equal(before));
}

TEST_CASE("a lower precision holds inside the loss alone, and the gradients are true to scale") {
  const auto precision = GENERATE(torch::kBFloat16, torch::kFloat16);
  problem exact;
  problem lowered;
  torch::Dtype seen = torch::kFloat32;
  const auto loss = [&](const Tensor& x, const Tensor& y) {
    seen = lowered.net(x).scalar_type();
    return lowered.loss(x, y) / 8;  // or float16's first step would overflow
  };
  any_step{exact.sgd, exact.loss}(exact.x, exact.y);
  any_step{lowered.sgd, loss, {.precision = precision}}(lowered.x, lowered.y);
  CHECK(seen == precision);
  CHECK(lowered.net(lowered.x).scalar_type() == torch::kFloat32);
  CHECK((lowered.net->weight.grad() * 8).allclose(exact.net->weight.grad(), 0.02, 0.02));
}

TEST_CASE("autocast guards nest, see changed weights, and leave the recurrent kernel alone") {
  problem p;
  drover::nn::LSTM lstm(2, 4);
  const Tensor sequence = torch::randn({5, 8, 2}).to(torch::kBFloat16);
  const Tensor expected = lstm->last_step(sequence.to(torch::kFloat32));

  const drover::autocast lowered(torch::kBFloat16);
  {
    const drover::autocast off(torch::kFloat32);
    CHECK(p.net(p.x).scalar_type() == torch::kFloat32);
  }
  const Tensor before = p.net(p.x);
  CHECK(before.scalar_type() == torch::kBFloat16);
  p.net->weight.detach().add_(1);
  CHECK_FALSE(p.net(p.x).equal(before));
  CHECK(lstm->last_step(sequence).equal(expected));
}

TEST_CASE("a training step clips and scales sparse gradients") {
  torch::nn::Embedding table(torch::nn::EmbeddingOptions(5, 2).sparse(true));
  const Tensor before = table->weight.detach().clone();
  drover::optim::SGD sgd(table->parameters(), 1.0);
  drover::training_step step{sgd,
                             [&](const Tensor& rows) { return table(rows).sum(); },
                             {.clip_norm = 0.5, .precision = torch::kFloat16}};
  step(torch::tensor({1, 1, 3}));
  CHECK(std::abs((table->weight - before).norm().item<double>() - 0.5) < 1e-5);
}

TEST_CASE("a training step's mistakes are explained") {
  problem p;
  const auto run = [&](const drover::step_options& options) {
    any_step{p.sgd, p.loss, options}(p.x, p.y);
  };
  CHECK_THROWS_WITH(run({.clip_norm = -1}), ContainsSubstring("clip_norm must be above 0"));
  CHECK_THROWS_WITH(run({.accumulate = 0}), ContainsSubstring("accumulate must be 1 or more"));
  CHECK_THROWS_WITH(run({.precision = torch::kFloat64}), ContainsSubstring("not Double"));

  torch::optim::Adam stock(p.net->parameters());
  CHECK_THROWS_WITH(any_step(stock, p.loss, {.graph = true}),
                    ContainsSubstring("needs drover::optim::Adam"));
  struct derived : drover::optim::SGD {
    using SGD::SGD;
  } own(p.net->parameters(), 0.1);
  CHECK_THROWS_WITH(any_step(own, p.loss, {.graph = true}),
                    ContainsSubstring("a class that you derive"));
  any_step many{p.sgd, [&](const Tensor& x, const Tensor& y) { return p.net(x) - y; }};
  CHECK_THROWS_WITH(many(p.x, p.y), ContainsSubstring("it has 24 elements"));
  p.net->to(torch::kFloat16);
  CHECK_THROWS_WITH(run({.precision = torch::kFloat16}),
                    ContainsSubstring("needs weights in float32"));
}

}  // namespace steps
}  // namespace
