// Ordinary models in stacks, beside the same models alone and on the CPU.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include <drover/exported.hpp>
#include <drover/fit.hpp>

#include "card.hpp"
#include "support/rounds.hpp"
#include "sweep/subject.hpp"
#include "torch_stack/group_sweep.hpp"

namespace stacked {
namespace {

namespace fs = std::filesystem;
namespace nn = torch::nn;
using Catch::Matchers::ContainsSubstring;
using torch::Tensor;

struct config {
  std::string model;
  double lr = 0.01;
  double decay = 0;
  double dropout = 0;
  int epochs = 2;
  int patience = 0;
  double save_every = 2;
  torch::Dtype precision = torch::kFloat32;
};

/// Each takes 4 steps of 3 features, of which the first is a code, and gives 3 numbers.
struct network : nn::Module {
  explicit network(const config& c) : kind(c.model) {
    if (kind == "tabular") {
      table = register_module("table", nn::Embedding(nn::EmbeddingOptions(5, 2).padding_idx(1)));
      body->extend(
          *nn::Sequential(nn::Linear(16, 6), nn::LayerNorm(nn::LayerNormOptions({6})), nn::GELU()));
    } else if (kind == "tcn") {
      body->extend(*nn::Sequential(
          nn::Conv1d(nn::Conv1dOptions(3, 3, 1).groups(3)), nn::Conv1d(3, 4, 2), nn::Tanh(),
          nn::Conv1d(nn::Conv1dOptions(4, 6, 2).dilation(2)), nn::Flatten()));
    } else if (kind == "batch norm") {
      body->extend(*nn::Sequential(nn::Linear(nn::LinearOptions(12, 6).bias(false)),
                                   nn::BatchNorm1d(6), nn::Tanh()));
    } else if (kind == "attention") {
      attention = register_module(
          "attention",
          nn::MultiheadAttention(nn::MultiheadAttentionOptions(6, 2).dropout(c.dropout)));
      body->push_back(nn::Linear(3, 6));
    } else if (kind == "lstm") {
      lstm = register_module(
          "lstm",
          nn::LSTM(nn::LSTMOptions(3, 6).num_layers(2).dropout(c.dropout).batch_first(true)));
    } else {
      body->extend(*nn::Sequential(nn::Linear(12, 6), nn::ReLU()));
    }
    head->extend(*nn::Sequential(nn::Dropout(c.dropout), nn::Linear(6, 3)));
  }

  Tensor forward(const Tensor& x) { return head->forward(features(x)); }

  Tensor features(const Tensor& x) {
    if (lstm) return std::get<0>(lstm(x)).select(1, -1);
    if (table)
      return body->forward(
          torch::cat({table(x.select(2, 0).to(torch::kInt64)), x.slice(2, 1)}, 2).flatten(1));
    if (kind == "tcn") return body->forward(x.mT());
    if (kind == "branching" && x.sum().item<float>() > 0) return -body->forward(x.flatten(1));
    if (!attention) return body->forward(x.flatten(1));
    const Tensor steps = body->forward(x).transpose(0, 1);
    return std::get<0>(attention(steps, steps, steps)).mean(0);
  }

  std::string kind;
  nn::Sequential body = register_module("body", nn::Sequential());
  nn::Sequential head = register_module("head", nn::Sequential());
  nn::Embedding table{nullptr};
  nn::MultiheadAttention attention{nullptr};
  nn::LSTM lstm{nullptr};
};

drover::learner make(const config& c) {
  const drover::training_options how{.lr = c.lr,
                                     .epochs = c.epochs,
                                     .patience = c.patience,
                                     .batch_size = 8,
                                     .weight_decay = c.decay,
                                     .schedule = drover::schedule_kind::cosine,
                                     .step = {.clip_norm = 1, .precision = c.precision},
                                     .save_every = drover::seconds(c.save_every)};
  if (c.model != "exported")
    return {std::make_shared<network>(c), drover::loss::cross_entropy, how};
  const fs::path file = fs::path(__FILE__).parent_path() / "../torch_exported/stored/lstm.pt2";
  auto net =
      std::make_shared<drover::exported_module>(file, drover::exported_options{.trust_eval = true});
  net->set_dropout(c.dropout);
  return {net,
          [](const Tensor& out, const Tensor& y) {
            return (out.reshape({y.size(0), -1}).mean(1) - y).square().mean();
          },
          how};
}

using results = drover::fit_results<config>;

/// Three folds train on 32, 33 and 33 of them.
drover::row_source<2> samples() {
  torch::manual_seed(1);
  const Tensor x =
      torch::cat({torch::randint(5, {49, 4, 1}).to(torch::kFloat32), torch::randn({49, 4, 2})}, 2);
  return drover::rows(drover::to_shared({}, x),
                      drover::to_shared({}, x.slice(1, 1).select(2, 1).argmax(1)));
}

results fit(drover::process_pool<>& pool, const std::vector<config>& configs,
            drover::sweep_options options, int folds = 1) {
  options.quiet = true;
  return drover::fit<make>(pool, configs, drover::cross_validation(samples(), {.folds = folds}),
                           options);
}

/// Each of `some` has a trial of its number in `all`.
void require_alike(const results& some, const results& all) {
  INFO(some.summary() << all.summary());
  for (std::size_t rank = 0; rank != some.size(); ++rank) {
    const auto other = std::ranges::find_if(
        all, [&](const auto& each) { return each.number == some[rank].number; });
    REQUIRE((some[rank].score && other->score));
    CAPTURE(other->number, other->config.dropout);
    CHECK(std::abs(some[rank].metrics.at("train_loss").rbegin()->second -
                   other->metrics.at("train_loss").rbegin()->second) < 1e-4);
    const Tensor wanted = all.model(static_cast<std::size_t>(other - all.begin())).out_of_fold();
    CHECK(torch::allclose(some.model(rank).out_of_fold(), wanted, 0, 1e-4, /*equal_nan=*/true));
  }
}

/// The first has no dropout.
std::vector<config> varied(const std::string& model, int count) {
  std::vector<config> all;
  for (int i = 0; i != count; ++i)
    all.push_back({model, 0.01 + (0.001 * i), 0.1 * i, 0.1 * (i % 4)});
  return all;
}

drover::process_pool<> on_cpu() { return drover::process_pool{{.workers = 1, .devices = "cpu"}}; }

TEST_CASE("models in a stack train as they do alone, and as on the CPU") {
  const support::scratch dir;
  drover::process_pool pool{on_first_card()};
  auto cpu = on_cpu();
  for (int turn = 0; const std::string model :
                     {"mlp", "tabular", "tcn", "batch norm", "attention", "lstm", "exported"}) {
    const int alone = support::rounds(3, 33);
    const results each = fit(pool, varied(model, alone), {.dir = dir / model, .stack_size = 1});
    std::vector<config> plain = varied(model, 2);
    plain[1].dropout = 0;
    require_alike(fit(cpu, plain, {.dir = dir / (model + " on the CPU")}),
                  fit(pool, plain, {.dir = dir / (model + " plain")}));
    for (const int size : support::runs_long() ? std::vector{2, 3, 8, 17, 32, 33}
                                               : std::vector{turn++ == 0 ? 33 : 2 + turn}) {
      CAPTURE(model, size);
      const results stacked =
          fit(pool, varied(model, size), {.dir = dir / drover::detail::concat(model, size)});
      CHECK_THAT(stacked.summary(),
                 ContainsSubstring("It is stacked, and is replayed as a CUDA graph."));
      size < alone ? require_alike(stacked, each) : require_alike(each, stacked);
    }
  }
}

TEST_CASE("checking a kernel at its first use changes no result") {
  const support::scratch dir;
  drover::process_pool pool{on_first_card()};
  const results first = fit(pool, {{"lstm", 0.02, 0, 0.3}}, {.dir = dir / "a"});
  CHECK(fit(pool, {{"lstm", 0.02, 0, 0.3}}, {.dir = dir / "b"})[0].metrics == first[0].metrics);
}

TEST_CASE("folds of different sizes stack, from the card's memory or from their queues") {
  const support::scratch dir;
  drover::process_pool pool{on_first_card()};
  auto cpu = on_cpu();
  const std::vector<config> configs{{"batch norm"}, {"mlp", 0.3, 0, 0, 9, 1}, {"batch norm", 0.02}};
  const results resident = fit(pool, configs, {.dir = dir / "a"}, 3);
  require_alike(fit(cpu, configs, {.dir = dir / "b"}, 3), resident);
  const auto queued = drover::cross_validation(drover::subset(samples(), 0, 49), {.folds = 3});
  require_alike(drover::fit<make>(pool, configs, queued, {.dir = dir / "c", .quiet = true}),
                resident);
}

TEST_CASE("a NaN in one member reaches no other") {
  const support::scratch dir;
  drover::process_pool pool{on_first_card()};
  for (const std::string model : {"batch norm", "attention", "lstm"}) {
    std::vector<config> configs(3, {model});
    configs[1].lr = 0.02;
    configs[2].lr = INFINITY;
    const results all = fit(pool, configs, {.dir = dir / model});
    CHECK(all[2].status == drover::trial_status::diverged);
    configs.pop_back();
    require_alike(fit(pool, configs, {.dir = dir / (model + " sound")}), all);
  }
}

TEST_CASE("a model that cannot stack trains alone, and the summary says why") {
  const support::scratch dir;
  drover::process_pool pool{on_first_card()};
  auto cpu = on_cpu();
  const std::vector<config> configs{{"branching"}, {"branching", 0.02}};
  const results got = fit(pool, configs, {.dir = dir / "a"});
  CHECK_THAT(got.summary(),
             ContainsSubstring("It trains alone on LibTorch, because it calls aten::item"));
  require_alike(fit(cpu, configs, {.dir = dir / "b"}), got);
  CHECK_FALSE(at::detail::getCUDAHooks().hasPrimaryContext(0));
}

TEST_CASE("a loop over a group stacks its ordinary modules, and continues a stored stack") {
  const support::scratch dir;
  drover::process_pool pool{on_first_card()};
  auto cpu = on_cpu();
  const std::vector<grouped::config> configs{{0.1}, {0.05}, {0.01}};
  const auto got = grouped::run(pool, configs, {.dir = dir / "a"});
  CHECK_THAT(got.summary(), ContainsSubstring("It is stacked, and is replayed as a CUDA graph."));
  for (std::size_t rank = 0; const auto& each : grouped::run(cpu, configs, {.dir = dir / "b"})) {
    CHECK(std::abs(*each.score - *got[rank++].score) < 1e-5);
  }
  grouped::check_stored_folder(pool);
}

TEST_CASE("models stack in bfloat16") {
  const support::scratch dir;
  drover::process_pool pool{on_first_card()};
  for (const std::string model : {"tabular", "attention"}) {
    std::vector<config> configs(3, {model});
    for (config& each : configs) each.precision = torch::kBFloat16;
    const results all = fit(pool, configs, {.dir = dir / (model + " stacked")});
    const results alone = fit(pool, configs, {.dir = dir / (model + " alone"), .stack_size = 1});
    CHECK_THAT(all.summary(), ContainsSubstring("3 trials: It is stacked"));
    CHECK(std::abs(*all[0].score - *alone[0].score) < 0.01);
  }
}

/// Each member's weights, after a loop that has this habit.
std::vector<Tensor> train_with_habit(drover::trial_group& group, const std::vector<int>& configs,
                                     const std::string& habit) {
  const torch::Device device = drover::torch_device();
  auto nets = drover::build_each(group, [&](std::size_t) {
    nn::Sequential net(nn::Linear(4, 4), nn::Linear(4, 4));
    net->to(device);
    return net;
  });
  auto adams = drover::build_each(
      group, [&](std::size_t i) { return drover::optim::Adam(nets[i]->parameters(), 0.01); });
  Tensor total = torch::zeros({1}, device);
  drover::group_step step{
      group, adams, [&](std::size_t i, const Tensor& x) {
        if (habit == "changes its batch") x.mul_(2);
        const Tensor column = x.select(1, 0);
        const Tensor loss = nets[i]->forward(column.contiguous().mul_(2) + column).square().mean();
        if (habit == "adds up") total += loss.detach();
        return loss;
      }};
  for (int count = 0; count != 7; ++count) {
    for (std::size_t i = 0; i != nets.size(); ++i) {
      const bool early = count < 2 + configs[i];
      for (const Tensor& each : nets[i]->ptr(0)->parameters())
        each.set_requires_grad(!early || habit == "adds up");
      for (const Tensor& each : nets[i]->ptr(1)->parameters())
        each.set_requires_grad(early || habit != "swaps");
    }
    step(torch::arange(24).view({3, 2, 4}).add(count).sin().to(device));
  }
  return drover::build_each(group, [&](std::size_t i) {
    return torch::cat({nn::utils::parameters_to_vector(nets[i]->parameters()), total})
        .detach()
        .cpu();
  });
}

TEST_CASE("members that freeze layers, write in place or share a sum train as on the CPU") {
  const support::scratch dir;
  drover::process_pool pool{on_first_card()};
  auto cpu = on_cpu();
  for (const std::string habit : {"unfreezes", "swaps", "adds up", "changes its batch"}) {
    const auto run = [&](drover::process_pool<>& on, const char* name) {
      return drover::sweep<train_with_habit>(on, std::vector{0, 1, 2},
                                             {.dir = dir / (habit + name), .quiet = true}, habit);
    };
    const auto got = run(pool, " a");
    CAPTURE(habit, got.summary());
    for (auto other = got.begin(); const auto& each : run(cpu, " b")) {
      if (habit == "changes its batch") {
        CHECK_THAT(each.error, ContainsSubstring("has changed its batch"));
        CHECK_THAT((other++)->error, ContainsSubstring("has changed its batch"));
      } else {
        CHECK(torch::allclose((other++)->value.value(), each.value.value(), 1e-5, 1e-5));
      }
    }
  }
}

/// Each member takes a third of the card.
std::vector<std::size_t> take_memory(drover::trial_group& group, const std::vector<int>& configs,
                                     std::int64_t bytes) {
  const Tensor held = torch::empty({std::ssize(configs), bytes},
                                   torch::device(drover::torch_device()).dtype(torch::kUInt8));
  return std::vector(group.size(), group.size());
}

TEST_CASE("a stack that runs out of the GPU's memory is split") {
  drover::process_pool pool{on_first_card()};
  const auto got = drover::sweep<take_memory>(
      pool, std::vector<int>(8), {.dir = support::scratch().path(), .quiet = true, .stack_size = 4},
      static_cast<std::int64_t>(first_card().total_bytes / 3));
  INFO(got.summary());
  for (const auto& each : got) CHECK(each.value == 2U);
}

TEST_CASE("a stacked fit that is killed at seeded moments ends as the unbroken one does") {
  first_card();
  const support::scratch dir;
  REQUIRE(run_subject((dir / "whole").c_str()) == 0);
  drover::generator random(17);
  for (int left = support::rounds(2, 100), round = 0; left > 0; ++round) {
    ::alarm(240);  // the watchdog's limit is for each sweep
    left -=
        support::finish_despite_kills(dir / std::to_string(round), std::min(left, 5), random, 25);
    require_alike(drover::read_fit<make>(dir / std::to_string(round)),
                  drover::read_fit<make>(dir / "whole"));
  }
}

}  // namespace
}  // namespace stacked

int run_subject(const char* dir) {
  drover::process_pool pool{{.workers = 1, .threads_per_worker = 1, .devices = "0"}};
  const std::vector<stacked::config> configs{{"batch norm", 0.01, 0.1, 0.2, 4, 0, 0},
                                             {"batch norm", 0.02, 0, 0.1, 5, 0, 0.01},
                                             {"lstm", 0.02, 0, 0.1, 3, 0, 0}};
  return stacked::fit(pool, configs, {.dir = dir}, 2).finished() ? 0 : 1;
}
