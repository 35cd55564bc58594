// A stack's losses, clipping and optimisers, beside LibTorch's on each member alone.

#include <cstddef>
#include <sstream>

#include "agreement.hpp"
#include "support/rounds.hpp"

namespace stacked {
namespace {

namespace optim = torch::optim;

template <class Net>
Net mlp(auto linear) {
  Net net;
  net->push_back(linear(5, 12));
  net->push_back(nn::Tanh());
  net->push_back(linear(12, 2));
  return net;
}

/// Each member has its own options and batches, and all have a schedule and a limit to their norms.
template <class Stacked, class Alone, class Options>
void check_tracks(std::int64_t count, Options (*options_of)(int)) {
  std::vector<Options> options;
  for (int i = 0; i != count; ++i) options.push_back(options_of(i));
  const stack::members all(seeds_for(count));
  auto net = mlp<stack::Sequential>([&](int a, int b) { return stack::Linear(all, a, b); });
  auto alone = one_by_one(
      count, [] { return mlp<nn::Sequential>([](int a, int b) { return nn::Linear(a, b); }); });
  const Tensor x = torch::randn({200, count, 16, 5});
  const Tensor y = x.slice(3, 0, 2).sin() * 2;

  Stacked optimiser(net->parameters(), options);
  drover::optim::CosineAnnealingLR schedule(optimiser, 200, 1e-4);
  drover::training_step step{
      optimiser, [&](auto a, auto b) { return stack::mse_loss(net(a), b); }, {.clip_norm = 0.7}};
  std::vector<Tensor> steps;
  for (std::int64_t t = 0; t != 200; ++t) {
    net->parameters().back().set_requires_grad(t >= 20);  // so that it has a count of its own
    steps.push_back(step(x[t], y[t]));
    schedule.step();
  }
  const Tensor losses = torch::stack(steps, 1);

  for (std::int64_t i = 0; nn::Sequential& own : alone) {
    CAPTURE(i);
    Alone stock(own->parameters(), options[static_cast<std::size_t>(i)]);
    drover::optim::CosineAnnealingLR own_schedule(stock, 200, 1e-4);
    steps.clear();
    for (std::int64_t t = 0; t != 200; ++t) {
      own->parameters().back().set_requires_grad(t >= 20);
      stock.zero_grad();
      steps.emplace_back(torch::mse_loss(own->forward(x[t][i]), y[t][i])).backward();
      nn::utils::clip_grad_norm_(own->parameters(), 0.7);
      stock.step();
      own_schedule.step();
    }
    REQUIRE(torch::allclose(losses[i], torch::stack(steps), 1e-4, 0));
    REQUIRE(losses[i].slice(0, -20).mean().item<double>() <
            losses[i].slice(0, 0, 20).mean().item<double>());
    require_close(net->parameters().front()[i++], own->parameters().front());
  }
}

template <class Options>
Options adam_options(int i) {
  return Options(0.002 * (1 + (i % 7)))
      .weight_decay(0.01 * (i % 3))
      .betas({0.9 - (0.1 * (i % 2)), 0.99});
}

optim::SGDOptions sgd_options(int i) {
  auto options = optim::SGDOptions(0.02 * (1 + (i % 5))).weight_decay(0.01 * (i % 2));
  if (i % 4 > 0) options.momentum(0.3 * (i % 4));
  return i % 4 == 2 ? options.nesterov(true) : options.dampening(0.2);
}

TEST_CASE("200 steps of a stack track those of its members alone") {
  const auto* const form = GENERATE(drover::detail::kernels::fastest_dense_form(), nullptr);
  const forced_dense_form forced(form);
  check_tracks<stack::Adam, optim::Adam>(form != nullptr ? support::rounds(7, 33) : 4,
                                         adam_options<optim::AdamOptions>);
  check_tracks<stack::AdamW, optim::AdamW>(3, adam_options<optim::AdamWOptions>);
  check_tracks<stack::SGD, optim::SGD>(4, sgd_options);
  check_tracks<stack::SGD, optim::SGD>(1, sgd_options);
}

TEST_CASE("each loss, and a limit to the norm, is that of each member alone") {
  const Tensor output = torch::randn({3, 6, 4, 2});
  const Tensor target = torch::rand({3, 6, 4, 2});
  const Tensor labels = torch::randint(4, {3, 6, 2});
  labels[1][0].fill_(-100);
  for (std::int64_t i = 0; i != 3; ++i) {
    require_close(stack::mse_loss(output, target[1])[i], torch::mse_loss(output[i], target[1]));
    require_close(stack::l1_loss(output, target)[i], torch::l1_loss(output[i], target[i]));
    require_close(stack::binary_cross_entropy_with_logits(output, stack::for_all(target[2]))[i],
                  torch::binary_cross_entropy_with_logits(output[i], target[2]));
    require_close(stack::cross_entropy(output, labels)[i],
                  torch::cross_entropy_loss(output[i], labels[i]));
  }
  const Tensor weights = torch::zeros({2, 2}).requires_grad_();
  weights.mutable_grad() = torch::tensor({{3.0, 4.0}, {6.0, 8.0}});
  require_close(stack::clip_grad_norm_({weights}, {9, 1}), torch::tensor({5.0, 10.0}));
  require_close(weights.grad(), torch::tensor({{3.0, 4.0}, {0.6, 0.8}}));
}

TEST_CASE("a member that diverges changes no bit of another, in float32 or bfloat16") {
  const torch::Dtype precision = GENERATE(torch::kFloat32, torch::kBFloat16);
  const auto train = [&](double first_rate) {
    const stack::members all(seeds_for(3));
    auto net = mlp<stack::Sequential>([&](int a, int b) { return stack::Linear(all, a, b); });
    stack::Adam adam(net->parameters(), {first_rate, 0.01, 0.01});
    drover::training_step step{adam,
                               [&](auto x) { return stack::mean_per_member(net(x).square()); },
                               {.clip_norm = 1, .accumulate = 2, .precision = precision}};
    for (int t = 0; t != 10; ++t) step(torch::ones({1, 4, 5}));
    return net->parameters().front();
  };
  const Tensor with_nan = train(1e38);
  CHECK(with_nan[0].isnan().any().item<bool>());
  CHECK(with_nan.slice(0, 1).equal(train(0.01).slice(0, 1)));
}

TEST_CASE("torch::save and torch::load continue a stack exactly") {
  stack::Linear net(stack::members(seeds_for(2)), 3, 1);
  stack::Linear other(stack::members({1, 2}), 3, 1);
  stack::Adam adam(net->parameters(), {0.1, 0.2});
  stack::Adam others(other->parameters(), {1, 1});
  const auto learn = [](stack::Linear& model, stack::Adam& by) {
    by.zero_grad();
    model(torch::ones({1, 4, 3})).square().sum().backward();
    by.step();
  };
  learn(net, adam);
  std::stringstream weights;
  std::stringstream state;
  torch::save(net, weights);
  torch::save(adam, state);
  torch::load(other, weights);
  torch::load(others, state);
  learn(net, adam);
  learn(other, others);
  CHECK(other->weight.equal(net->weight));
}

TEST_CASE("a stack's optimisers and steps refuse what they cannot do") {
  stack::Linear net(stack::members(seeds_for(2)), 3, 1);
  CHECK_THROWS_WITH(stack::Adam(net->parameters(), {0.1, 0.1, 0.1}),
                    ContainsSubstring("one rate for each"));
  CHECK_THROWS_WITH(stack::Adam(net->parameters(), std::vector<double>()),
                    ContainsSubstring("for each member"));
  CHECK_THROWS_WITH(stack::SGD(net->parameters(), {0.1, -1}), ContainsSubstring("learning rate"));
  CHECK_THROWS_WITH(stack::SGD({net->weight, net->weight}, {0.1, 0.1}), ContainsSubstring("twice"));
  CHECK_THROWS_WITH(
      stack::Adam(net->parameters(), std::vector(2, optim::AdamOptions().amsgrad(true))),
      ContainsSubstring("amsgrad"));
  stack::Adam adam(net->parameters(), {0.1, 0.2});
  const auto one_number = [&](auto x) { return net(x).mean(); };
  CHECK_THROWS_WITH(drover::training_step(adam, one_number, {.precision = torch::kFloat16}),
                    ContainsSubstring("Use bfloat16"));
  CHECK_THROWS_WITH(drover::training_step(adam, one_number)(torch::ones({1, 4, 3})),
                    ContainsSubstring("one number for each of its 2"));
  CHECK_THROWS_WITH(drover::optim::ReduceLROnPlateau(adam), ContainsSubstring("by one metric"));
  CHECK_THROWS_WITH(stack::clip_grad_norm_(net->parameters(), {1, 0}),
                    ContainsSubstring("above 0"));
  adam.add_param_group(std::vector{torch::ones({2}).requires_grad_()});
  CHECK_THROWS_WITH(adam.step(), ContainsSubstring("none can be added"));
}

}  // namespace
}  // namespace stacked
