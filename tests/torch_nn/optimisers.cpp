// drover's optimisers beside LibTorch's, and its schedules beside their formulas.

#include <cmath>
#include <cstddef>
#include <functional>
#include <limits>
#include <memory>
#include <numbers>
#include <sstream>
#include <string>
#include <vector>

#include <torch/torch.h>

#include <drover/nn.hpp>

#include "support/catch_after_torch.hpp"

namespace {
namespace optimisers {

using Catch::Matchers::ContainsSubstring;
using torch::Tensor;
using torch::optim::Optimizer;
using tensors = std::vector<Tensor>;

struct recipe {
  std::string name;
  /// Gives drover's optimiser or LibTorch's.
  std::function<std::unique_ptr<Optimizer>(const tensors&, bool fused)> make;
};

/// The first parameter is a group of its own, with a higher rate.
template <class Fused, class Stock, class Options>
recipe recipe_for(const std::string& name, const Options& options) {
  return {name, [options](const tensors& all, bool fused) -> std::unique_ptr<Optimizer> {
            std::vector<torch::optim::OptimizerParamGroup> groups;
            groups.emplace_back(tensors{all[0]},
                                std::make_unique<Options>(Options(options).lr(0.02)));
            groups.emplace_back(tensors(all.begin() + 1, all.end()));
            if (fused) return std::make_unique<Fused>(groups, options);
            return std::make_unique<Stock>(groups, options);
          }};
}

std::vector<recipe> recipes() {
  using namespace torch::optim;
  const auto adam = recipe_for<drover::optim::Adam, Adam, AdamOptions>;
  const auto adamw = recipe_for<drover::optim::AdamW, AdamW, AdamWOptions>;
  const auto sgd = recipe_for<drover::optim::SGD, SGD, SGDOptions>;
  return {adam("Adam", 0.01),
          adam("AMSGrad",
               AdamOptions(0.01).amsgrad(true).weight_decay(0.1).betas({0.8, 0.9}).eps(1e-3)),
          adamw("AdamW", AdamWOptions(0.01).weight_decay(0.1)),
          sgd("SGD", 0.01),
          sgd("dampened", SGDOptions(0.01).momentum(0.9).dampening(0.3).weight_decay(0.1)),
          sgd("Nesterov", SGDOptions(0.01).momentum(0.8).nesterov(true))};
}

tensors new_parameters() {
  torch::manual_seed(1);
  tensors all{torch::randn({37}),
              torch::randn({6, 6}),
              torch::randn({5, 7}).t(),
              torch::randn({2, 3, 4, 5}).contiguous(torch::MemoryFormat::ChannelsLast),
              torch::randn({}),
              torch::randn({9}, torch::kFloat64),
              torch::zeros({0})};
  for (const Tensor& each : all) each.requires_grad_();
  return all;
}

/// Steps on gradients whose strides are not their parameters'. Some parameters miss some steps.
void take_steps(Optimizer& optimiser, const tensors& parameters, int first, int last) {
  for (int step = first; step != last; ++step) {
    torch::manual_seed(static_cast<std::uint64_t>(step));
    optimiser.zero_grad();
    for (int number = 0; const Tensor& each : parameters) {
      ++number;
      if (number % 2 == 0 && step % (number + 1) == 0) continue;
      const Tensor gradient = torch::randn(each.sizes(), each.options()) + each.detach();
      each.mutable_grad() =
          each.dim() == 2 ? gradient.t().contiguous().t().clone() : gradient.contiguous();
    }
    for (auto& group : optimiser.param_groups()) {
      if (step % 50 == 49) group.options().set_lr(group.options().get_lr() * 0.7);
    }
    optimiser.step();
  }
}

void check_close(const tensors& got, const tensors& wanted) {
  for (std::size_t i = 0; i != got.size(); ++i) {
    CAPTURE(i);
    CHECK(torch::allclose(got[i], wanted[i], 0, got[i].dtype() == torch::kFloat64 ? 1e-12 : 1e-5));
  }
}

double rate_of(const Optimizer& optimiser) {
  return optimiser.param_groups()[0].options().get_lr();
}

TEST_CASE("each optimiser tracks LibTorch's for 200 steps") {
  for (const auto& [name, make] : recipes()) {
    CAPTURE(name);
    const tensors ours = new_parameters();
    const tensors theirs = new_parameters();
    const auto fused = make(ours, true);
    const auto stock = make(theirs, false);
    for (int step = 0; step != 200; step += 20) {
      take_steps(*fused, ours, step, step + 20);
      take_steps(*stock, theirs, step, step + 20);
      check_close(ours, theirs);
    }
  }
}

TEST_CASE("they exchange LibTorch's archives, even in the middle of a run") {
  for (const auto& [name, make] : recipes()) {
    CAPTURE(name);
    const tensors unbroken = new_parameters();
    take_steps(*make(unbroken, false), unbroken, 0, 40);

    const tensors shared = new_parameters();
    const auto fused = make(shared, true);
    const auto stock = make(shared, false);
    for (int turn = 0; turn != 4; ++turn) {
      Optimizer& from = turn % 2 == 0 ? *fused : *stock;
      take_steps(from, shared, 10 * turn, 10 * (turn + 1));
      std::stringstream archive;
      torch::save(from, archive);
      torch::load(turn % 2 == 0 ? *stock : *fused, archive);
    }
    check_close(shared, unbroken);
  }
}

TEST_CASE("parameters that cannot be fused get LibTorch's step") {
  const auto after_steps = [](const recipe& kind, bool fused, int oddity) {
    tensors all = new_parameters();
    if (oddity == 0) all.push_back(all[1]);
    if (oddity == 1) all.push_back(torch::randn({6, 6}).slice(1, 0, 3).requires_grad_());
    take_steps(*kind.make(all, fused), all, 1, 6);
    return all;
  };
  for (const recipe& kind : recipes()) {
    for (const int oddity : {0, 1}) {
      CAPTURE(kind.name, oddity);
      check_close(after_steps(kind, true, oddity), after_steps(kind, false, oddity));
    }
  }

  torch::nn::Embedding table(torch::nn::EmbeddingOptions(4, 2).sparse(true));
  const Tensor before = table->weight.detach().clone();
  drover::optim::SGD sgd(table->parameters(), 0.5);
  table(torch::tensor({2})).sum().backward();
  sgd.step();
  CHECK(torch::allclose(before - table->weight, torch::tensor({0.0, 0.0, 0.5, 0.0}).view({4, 1})));
}

TEST_CASE("Adam takes a complex number for two reals, and a sparse gradient for a dense one") {
  const auto after_steps = [](bool as_complex) {
    const Tensor start = torch::arange(6.0).sin().view({3, 2});
    const Tensor weights = (as_complex ? torch::view_as_complex(start) : start).requires_grad_();
    torch::nn::Embedding table(
        torch::nn::EmbeddingOptions(3, 2)._weight(start.clone().detach()).sparse(as_complex));
    const tensors both{weights, table->weight};
    std::unique_ptr<torch::optim::Optimizer> adam =
        std::make_unique<torch::optim::AdamW>(both, 0.1);
    if (as_complex) adam = std::make_unique<drover::optim::AdamW>(both, 0.1);
    const auto reals = [&] { return as_complex ? torch::view_as_real(weights) : weights; };
    for (int step = 0; step != 5; ++step) {
      adam->zero_grad();
      (reals() * table(torch::tensor({step % 3}))).square().sum().backward();
      adam->step();
    }
    return torch::cat({reals(), table->weight});
  };
  CHECK(torch::allclose(after_steps(true), after_steps(false), 1e-5, 1e-6));
}

TEST_CASE("half-precision parameters are updated, every element") {
  const auto type = GENERATE(torch::kBFloat16, torch::kFloat16);
  for (const auto& [name, make] : recipes()) {
    CAPTURE(name, type);
    const auto after_steps = [&](bool fused) {
      const tensors all{torch::zeros({67}, type).requires_grad_(),
                        torch::zeros({3}, type).requires_grad_()};
      const auto optimiser = make(all, fused);
      for (const Tensor& each : all) each.mutable_grad() = torch::ones_like(each);
      for (int step = 0; step != 3; ++step) optimiser->step();
      return torch::cat(all);
    };
    CHECK(torch::allclose(after_steps(true), after_steps(false), 0.03, 0));
  }
}

TEST_CASE("a step runs its closure, and outdates a graph that holds the old weights") {
  const Tensor weight = torch::ones({3}, torch::requires_grad());
  drover::optim::Adam adam({weight}, 0.1);
  const Tensor stale = weight.square().sum();
  const Tensor loss = adam.step([&] {
    Tensor sum = weight.sum();
    sum.backward();
    return sum;
  });
  CHECK(loss.item<double>() == 3);
  CHECK(torch::allclose(weight, torch::full({3}, 0.9)));
  CHECK_THROWS_WITH(stale.backward(), ContainsSubstring("modified by an inplace operation"));
}

TEST_CASE("a warm-up and a cosine follow their formulas, alone and together") {
  const bool warms = GENERATE(false, true);
  const double least = warms ? 0 : 0.25;
  torch::optim::SGD sgd({torch::zeros({1})}, 2);
  drover::optim::WarmupLR warm_up(sgd, warms ? 8 : 1);
  drover::optim::CosineAnnealingLR cosine(sgd, 1000, least);
  double worst = 0;
  for (int step = 0; step != 1100; ++step) {
    const double height = (1 + std::cos(std::numbers::pi * std::min(step, 1000) / 1000)) / 2;
    const double share = warms ? std::min((step + 1) / 8.0, 1.0) : 1;
    worst += std::abs(rate_of(sgd) - (share * (least + ((2 - least) * height))));
    warm_up.step();
    cosine.step();
  }
  CHECK(worst < 1e-10);
  CHECK(rate_of(sgd) == least);
  CHECK_THROWS_WITH(drover::optim::WarmupLR(sgd, 0), ContainsSubstring("1 step or more"));
  CHECK_THROWS_WITH(drover::optim::CosineAnnealingLR(sgd, 5, -1), ContainsSubstring("min_lr"));
}

TEST_CASE("a plateau reduces the rate after its patience, and not during a cooldown") {
  const bool maximize = GENERATE(false, true);
  torch::optim::SGD sgd({torch::zeros({1})}, 8);
  drover::optim::ReduceLROnPlateau plateau(sgd, {.maximize = maximize,
                                                 .factor = 0.5,
                                                 .patience = 1,
                                                 .threshold = 0.1,
                                                 .cooldown = 1,
                                                 .min_lr = 1.5});
  std::vector<double> rates;
  const double nan = std::numeric_limits<double>::quiet_NaN();
  for (const double loss : {nan, 10., 9.5, 8., 7.5, nan, 8., 8., 8., 8., 8., 8.}) {
    plateau.step(maximize ? -loss : loss);
    rates.push_back(rate_of(sgd));
  }
  CHECK(rates == std::vector<double>{8, 8, 8, 8, 8, 4, 4, 4, 2, 2, 2, 1.5});
  CHECK_THROWS_WITH(drover::optim::ReduceLROnPlateau(sgd, {.factor = 1}),
                    ContainsSubstring("factor"));
}

}  // namespace optimisers
}  // namespace
