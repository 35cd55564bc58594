// Whatever a loss does, and whenever it starts to, a step gives LibTorch's result.

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "compiled.hpp"

namespace compiled {
namespace {

struct reversal : torch::autograd::Function<reversal> {
  static Tensor forward(torch::autograd::AutogradContext* /*context*/, const Tensor& x) {
    return x.clone();
  }
  static tensors backward(torch::autograd::AutogradContext* /*context*/, const tensors& gradients) {
    return {-gradients[0]};
  }
};

struct small_net {
  small_net() {
    torch::manual_seed(1);
    first = weight({4, 3});
    second = weight({4});
    x = torch::randn({5, 3});
  }

  Tensor first;
  Tensor second;
  Tensor x;

  template <class Between>
  [[nodiscard]] Tensor loss(const Between& between) const {
    return between(torch::linear(x, first).tanh() * 2).matmul(second).square().mean();
  }
};

using habit = std::function<Tensor(small_net&, const Tensor&)>;

/// Each with some words of what `describe` says.
const std::map<std::string, std::pair<habit, const char*>>& traps() {
  static const std::map<std::string, std::pair<habit, const char*>> all{
      {"own backward",
       {[](small_net&, const Tensor& h) { return reversal::apply(h); }, "backward function"}},
      {"hook",
       {[](small_net&, const Tensor& h) {
          h.register_hook([](const Tensor& gradient) { return gradient * 3; });
          return h + h.sin();
        },
        "hook"}},
      {"hook, and then in place",
       {[](small_net&, const Tensor& h) {
          h.register_hook([](const Tensor& gradient) { return gradient + 1; });
          return h.relu_();
        },
        "hook"}},
      {"in place, and then a hook",
       {[](small_net&, const Tensor& h) {
          h.relu_().register_hook([](const Tensor& gradient) { return gradient + 1; });
          return h;
        },
        "hook"}},
      {"item",
       {[](small_net&, const Tensor& h) { return h.sum().item<float>() > 0 ? h : -h * 2; },
        "aten::item"}},
      {"pointer",
       {[](small_net&, const Tensor& h) { return h * h.const_data_ptr<float>()[2]; },
        "reaches into"}},
      {"accessor",
       {[](small_net&, const Tensor& h) { return h + h.accessor<float, 2>()[1][1]; },
        "reaches into"}},
      {"unknown operator",
       {[](small_net&, const Tensor& h) { return h.cumsum(1); }, "aten::cumsum"}},
      {"write into a view",
       {[](small_net&, const Tensor& h) {
          h.select(1, 0).mul_(3);
          return h;
        },
        "into a view"}},
      {"write into a view after a read",
       {[](small_net&, const Tensor& h) {
          const Tensor column = h.select(1, 0);
          column.mul_(h.sum().item<double>());
          return h;
        },
        "aten::item"}},
      {"stale view",
       {[](small_net&, const Tensor& h) {
          const Tensor column = h.narrow(1, 0, 1);
          return h.mul_(2) + column;
        },
        "since changed in place"}},
      {"sum in place",
       {[](small_net&, const Tensor& h) { return torch::ones({5, 4}).add_(h); }, "writes into"}},
      {"changed operand",
       {[](small_net&, const Tensor& h) {
          const Tensor shift = torch::ones({4});
          Tensor shifted = h + shift;
          shift.zero_();
          return shifted;
        },
        "needs an earlier call"}},
      {"gradient penalty",
       {[](small_net& net, const Tensor& h) {
          return h * torch::autograd::grad({h.sum()}, {net.first}, {}, true, true)[0].mean();
        },
        "takes a gradient"}},
      {"gradient by a result, which might be unused",
       {[](small_net&, const Tensor& h) {
          const tensors seed{torch::ones({5, 4})};
          return h + torch::autograd::grad({h.sin()}, {h}, seed, true, true, true)[0];
        },
        "takes a gradient"}},
      {"backward pass",
       {[](small_net&, const Tensor& h) {
          h.sum().backward({}, true);
          return h;
        },
        "takes a gradient"}},
      {"gradient by a new leaf",
       {[](small_net&, const Tensor& h) {
          const Tensor mix = (h.detach() * 2).requires_grad_();
          return h * torch::autograd::grad({mix.sin().sum()}, {mix}, {}, true, true, true)[0];
        },
        "leaf of its own"}},
      {"frozen for a while",
       {[](small_net& net, const Tensor& h) {
          net.first.set_requires_grad(false);
          const Tensor fixed = torch::linear(net.x, net.first);
          net.first.set_requires_grad(true);
          return h * fixed;
        },
        "freezes"}},
      {"other weights for a while",
       {[](small_net& net, const Tensor& h) {
          const torch::NoGradGuard no_grad;
          const Tensor own = net.first.data();
          net.first.set_data(own * 2);
          const Tensor other = torch::linear(net.x, net.first);
          net.first.set_data(own);
          const torch::AutoGradMode again(true);
          return h * other;
        },
        "needs an earlier call"}},
      {"operand changed through a pointer",
       {[](small_net&, const Tensor& h) {
          const Tensor shift = torch::ones({4});
          Tensor shifted = h + shift;
          shift.accessor<float, 1>()[2] = 5;
          return shifted;
        },
        "changes or freezes"}},
      {"shape from the data",
       {[](small_net&, const Tensor& h) { return h * torch::where(h > 0)[0].numel(); },
        "aten::where"}},
      {"hook on a view whose base then changes",
       {[](small_net&, const Tensor& h) {
          const Tensor part = h.narrow(1, 0, 1);
          part.register_hook([](const Tensor& gradient) { return gradient * 3; });
          return h.mul_(2) + part;
        },
        "LibTorch"}},
      {"data",
       {[](small_net& net, const Tensor& h) {
          const Tensor fixed = h.detach() * 2;
          fixed.data().add_(net.second);
          return h + fixed;
        },
        "reaches into"}},
      {"denormal number",
       {[](small_net&, const Tensor& h) { return h + (h.detach().relu() + 1e-38).log(); },
        "number is out of range"}},
      {"other thread",
       {[](small_net&, const Tensor& h) {
          Tensor result;
          std::thread([&] { result = h.exp(); }).join();
          return result;
        },
        "reaches into"}},
      {"autocast",
       {[](small_net&, const Tensor& h) {
          const drover::autocast lowered(torch::kBFloat16);
          return h.matmul(torch::ones({4, 4}) / 3).to(torch::kFloat32);
        },
        "autocast"}},
      {"float64",
       {[](small_net&, const Tensor& h) { return h.to(torch::kFloat64).exp().to(torch::kFloat32); },
        "not in float32"}},
      {"order of samples",
       {[](small_net&, const Tensor& h) { return h.repeat({1, 500}).flip(0).slice(1, 0, 4); },
        "samples of a large"}},
  };
  return all;
}

}  // namespace

TEST_CASE("what a recording cannot see runs on LibTorch, from the first step or from a later one") {
  const int from = GENERATE(0, 3);
  for (const auto& [name, trap] : traps()) {
    CAPTURE(name, from);
    small_net net;
    bool on = false;
    const auto loss = [&, &between = trap.first] {
      return net.loss([&](const Tensor& h) { return on ? between(net, h) : h; });
    };
    idle_step idle({net.first, net.second}, loss);
    for (int step = 0; step != from + 12; ++step) {
      CAPTURE(step);
      on = step >= from && step < from + 4;
      REQUIRE(idle.is_like(loss));
      if (step < from) CHECK(idle.is_compiled());
      if (on) CHECK_THAT(idle.step.describe(), ContainsSubstring(trap.second));
    }
    CHECK(idle.is_compiled());
  }
}

TEST_CASE("a result that is kept is real, and so is the state that the next step takes from it") {
  const auto trained = [](bool compiled) {
    torch::manual_seed(2);
    torch::nn::GRU gru(2, 3);
    Tensor state = torch::zeros({1, 4, 3});
    Tensor hidden;
    drover::optim::SGD sgd(gru->parameters(), 0.1);
    int number = 0;
    drover::training_step step{sgd, [&](const Tensor& x) {
                                 const auto [all, last] = gru(x, state);
                                 const Tensor doubled = all * 2;
                                 if (number >= 2) state = last.detach();
                                 if (number == 2) (hidden = doubled).retain_grad();
                                 return doubled.square().mean();
                               }};
    if (!compiled) step.use_libtorch();
    for (; number != 6; ++number) step(torch::randn({5, 4, 2}));
    return torch::cat({state.flatten(), hidden.flatten(), hidden.grad().flatten(),
                       gru->parameters()[0].flatten()});
  };
  CHECK(is_close(trained(true), trained(false)));
}

TEST_CASE(
    "a changed number, mode, branch, weight or tensor is followed at once, and stays compiled") {
  small_net net;
  torch::nn::BatchNorm1d norm(4);
  int number = 0;
  Tensor scale = torch::ones({4});
  const auto loss = [&] {
    return net.loss([&](const Tensor& h) {
      const Tensor y = norm(h * scale) * (0.1 * number) + number;
      return number % 3 == 0 ? y.relu().pow(2 + (number % 2)) : y.clamp_max(number / 7.0);
    });
  };
  idle_step idle({net.first, net.second, norm->weight}, loss);
  for (; number != 30; ++number) {
    CAPTURE(number);
    norm->train(number % 5 != 0);
    net.first.set_requires_grad(number % 4 != 0);
    net.second.detach().mul_(0.99);
    if (number % 7 == 0) net.first.set_data(torch::randn({3, 4}).t());
    scale = scale + 0.01;
    net.x = torch::randn({5 + (number % 2), 3});
    REQUIRE(idle.is_like(loss));
    CHECK(idle.is_compiled());
  }
}

TEST_CASE("a batch norm's statistics are up to date for whatever reads them later in the step") {
  const int reader = GENERATE(0, 1, 2, 3);
  CAPTURE(reader);
  const auto trained = [&](bool compiled) {
    small_net net;
    torch::nn::BatchNorm1d norm(3);
    drover::optim::SGD sgd({net.first, norm->weight}, 0.1);
    drover::training_step step{
        sgd, [&] {
          norm->train();
          const Tensor h = norm(net.x);
          norm->train(reader == 0);
          Tensor more = reader < 2 ? norm(net.x * 2) : norm->running_mean;
          if (reader == 3) more = more.exp();
          return torch::linear(h + more + net.x.slice(1, 0, 1), net.first).square().mean();
        }};
    if (!compiled) step.use_libtorch();
    for (int i = 0; i != 3; ++i) step();
    CHECK(step.describe().starts_with("It is compiled") == (compiled && reader == 0));
    return torch::cat({net.first.flatten(), norm->running_var});
  };
  CHECK(is_close(trained(true), trained(false)));
}

TEST_CASE("these compile, and have LibTorch's result") {
  const std::map<std::string, habit> habits{
      {"memory that is gone before the end",
       [](small_net&, const Tensor& h) {
         std::vector<float> local{1, 2, 3, 4};
         Tensor shifted = h - torch::from_blob(local.data(), {4});
         std::ranges::fill(local, 1e9F);
         return shifted;
       }},
      {"below autograd",
       [](small_net& net, const Tensor& h) {
         std::optional<at::AutoDispatchBelowADInplaceOrView> below(std::in_place);
         const Tensor fixed = torch::linear(net.x, net.first);
         below.reset();
         return h * fixed;
       }},
      {"offset",
       [](small_net&, const Tensor& h) { return h * h[2].narrow(0, 1, 2).storage_offset(); }},
      {"ties",
       [](small_net&, const Tensor& h) {
         const Tensor top = (h * 0) + 0.7;
         return h * (top == top.max()).to(torch::kFloat32);
       }},
      {"one seed for two masks", [](small_net&, const Tensor& h) {
         const auto dropped = [&] {
           torch::manual_seed(7);
           return torch::dropout(h, 0.5, true);
         };
         return h + dropped() - dropped();
       }}};
  for (const auto& [name, between] : habits) {
    CAPTURE(name);
    small_net net;
    const auto loss = [&net, own = std::bind_front(between, std::ref(net))] {
      return net.loss(own);
    };
    idle_step idle({net.first, net.second}, loss);
    for (int step = 0; step != 2; ++step) REQUIRE(idle.is_like(loss));
    CHECK_THAT(idle.step.describe(), StartsWith("It is compiled"));
  }
}

TEST_CASE("a loss whose calls never repeat is compiled only at first") {
  small_net net;
  std::int64_t rows = 0;
  drover::prediction_step predict{[&] { return torch::linear(torch::ones({rows, 3}), net.first); }};
  for (rows = 1; rows != 131; ++rows) {
    predict();
    REQUIRE(predict.describe().starts_with("It is compiled") == (rows <= 128));
  }
  CHECK_THAT(predict.describe(), ContainsSubstring("over 128 forms"));
}

TEST_CASE("a bad index throws at its call, so a state that the loss keeps stays whole") {
  torch::nn::Embedding table(4, 3);
  drover::optim::SGD sgd(table->parameters(), 0.1);
  Tensor state = torch::zeros({3});
  drover::training_step step{sgd, [&](const Tensor& codes) {
                               const Tensor h = table(codes) + state;
                               if (codes.max().item<int>() > 2) state = h.detach();
                               return h.square().mean();
                             }};
  step(torch::tensor({0, 1}));
  CHECK_THROWS_WITH(step(torch::tensor({0, 4})), ContainsSubstring("index out of range"));
  CHECK(state.equal(torch::zeros({3})));
}

TEST_CASE("a weight that has outgrown its optimiser's state is refused") {
  const Tensor grown = weight({2, 3});
  drover::optim::Adam adam({grown}, 0.1);
  drover::training_step step{adam, [&] { return grown.square().sum(); }};
  step();
  grown.set_data(torch::ones({200, 3}));
  CHECK_THROWS_WITH(step(), ContainsSubstring("Make a new optimiser"));
}

TEST_CASE("a hook on a weight runs") {
  small_net net;
  const auto loss = [&] { return net.loss(std::identity{}); };
  idle_step idle({net.first, net.second}, loss);
  REQUIRE(idle.is_like(loss));
  net.first.register_hook([](const Tensor& gradient) { return gradient * 0.5; });
  REQUIRE(idle.is_like(loss));
  CHECK_THAT(idle.step.describe(), ContainsSubstring("a weight has a hook"));
}

TEST_CASE(
    "a gradient that the program keeps is not overwritten, and one outside the optimiser adds up") {
  small_net net;
  drover::optim::SGD sgd({net.first}, 0.0);
  drover::training_step step{sgd, [&] { return net.loss(std::identity{}); }};
  step();
  const Tensor held = net.first.grad();
  const Tensor before = held.clone();
  const Tensor once = net.second.grad().clone();
  step();
  CHECK(is_close(net.second.grad(), 2 * once));
  net.x = net.x * 2;
  step();
  CHECK(held.equal(before));
}

TEST_CASE("bad inputs get LibTorch's errors, change nothing, and leave the step usable") {
  torch::nn::Embedding table(4, 3);
  torch::nn::BatchNorm1d norm(3);
  drover::optim::Adam adam(table->parameters(), 0.1);
  bool throws = false;
  drover::training_step step{adam, [&](const Tensor& codes, const Tensor& labels) {
                               const Tensor h = norm(table(codes));
                               if (throws) throw std::runtime_error("mine");
                               return torch::cross_entropy_loss(h, labels);
                             }};
  const Tensor good = torch::tensor({0, 1, 2});
  step(good, good);
  const Tensor before = table->weight.detach().clone();
  CHECK_THROWS_WITH(step(torch::tensor({0, 1, 4}), good), ContainsSubstring("index out of range"));
  CHECK_THROWS_WITH(step(good, torch::tensor({0, 1, 3})), ContainsSubstring("out of bounds"));
  CHECK_THROWS_WITH(step(good, torch::tensor({0, 1})), ContainsSubstring("batch_size"));
  throws = true;
  CHECK_THROWS_WITH(step(good, good), "mine");
  throws = false;
  CHECK(table->weight.equal(before));
  for (int i = 0; i != 3; ++i) step(good, good);
  CHECK_THAT(step.describe(), StartsWith("It is compiled"));
}

TEST_CASE("a step that runs on LibTorch has its random numbers, and a wide layer runs there") {
  const auto trained = [](bool watched) {
    torch::manual_seed(3);
    torch::nn::Sequential net(torch::nn::Linear(2, 300), torch::nn::BatchNorm1d(300),
                              torch::nn::Dropout(), torch::nn::Linear(300, 300));
    drover::optim::Adam adam(net->parameters(), 0.01);
    drover::training_step step{adam,
                               [&](const Tensor& x) { return net->forward(x).square().mean(); }};
    if (!watched) step.use_libtorch();
    for (int i = 0; i != 5; ++i) step(torch::randn({6, 2}));
    CHECK_THAT(step.describe(), ContainsSubstring(watched ? "90000 weights" : "use_libtorch"));
    return torch::cat({net->parameters()[0].flatten(), net->buffers()[0]});
  };
  CHECK(trained(true).equal(trained(false)));
}

TEST_CASE("a layer of 256 units is compiled only for a batch that fills most of a vector") {
  const std::int64_t samples = GENERATE(4, 8);
  torch::nn::Linear net(256, 256);
  drover::optim::Adam adam(net->parameters(), 0.01);
  drover::training_step step{adam, [&](const Tensor& x) { return net(x).square().mean(); }};
  step(torch::randn({samples, 256}));
  CHECK_THAT(step.describe(),
             ContainsSubstring(samples == 4 ? "too few samples" : "It is compiled"));
}

TEST_CASE("in a step that cannot be compiled, each recurrent layer runs as it does outside one") {
  const bool before_the_layers = GENERATE(false, true);
  drover::nn::LSTM tuned(2, 5);
  torch::nn::GRU stock(5, 5);
  const auto outputs = [&](const Tensor& x) {
    const Tensor first = before_the_layers ? torch::linear(x, torch::eye(2)).cumsum(0) : x;
    return std::get<0>(stock(std::get<0>(tuned(first)))).cumsum(0);
  };
  drover::prediction_step predict{outputs};
  const torch::NoGradGuard no_grad;
  const Tensor x = torch::randn({9, 20, 2});
  for (int i = 0; i != 3; ++i) CHECK(predict(x).equal(outputs(x)));
}

TEST_CASE("a compiled step's bits depend neither on the threads nor on the steps before it") {
  const auto trained = [](int threads, bool starts_anew) {
    const auto restore = c10::make_scope_exit(
        [before = torch::get_num_threads()] { torch::set_num_threads(before); });
    torch::set_num_threads(threads);
    torch::manual_seed(4);
    torch::nn::LSTM lstm(torch::nn::LSTMOptions(2, 5).num_layers(2).dropout(0.2));
    torch::nn::Sequential head(torch::nn::BatchNorm1d(5), torch::nn::Dropout(),
                               torch::nn::Linear(5, 1));
    drover::optim::Adam adam(lstm->parameters(), 0.01);
    const auto loss = [&](const Tensor& x) {
      return head->forward(std::get<0>(lstm(x))[-1]).square().mean();
    };
    drover::training_step step{adam, loss};
    for (int i = 0; i != 6; ++i) {
      const Tensor x = torch::randn({40, 150, 2});
      starts_anew ? drover::training_step{adam, loss}(x) : step(x);
    }
    if (!starts_anew) CHECK_THAT(step.describe(), StartsWith("It is compiled"));
    return torch::cat({lstm->parameters()[0].flatten(), head->buffers()[1]});
  };
  CHECK(trained(1, false).equal(trained(3, true)));
}

TEST_CASE("a prediction has no gradient, is its own tensor, and works under inference mode") {
  small_net net;
  drover::prediction_step predict{[&](const Tensor& x) { return torch::linear(x, net.first).t(); }};
  const Tensor first = predict(net.x);
  const c10::InferenceMode inference;
  const Tensor second = predict(net.x * 2);
  CHECK_THAT(predict.describe(), StartsWith("It is compiled"));
  CHECK_FALSE(first.requires_grad());
  CHECK((is_close(first, torch::linear(net.x, net.first).t()) && is_close(second, first * 2)));
}

}  // namespace compiled
