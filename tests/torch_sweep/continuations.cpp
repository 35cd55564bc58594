// Real models that train on: for longer, or as forks with other settings.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <iterator>
#include <map>
#include <memory>
#include <numbers>
#include <optional>
#include <vector>

#include <catch2/catch_approx.hpp>
#include <torch/torch.h>

#include <drover/nn.hpp>
#include <drover/sweep.hpp>
#include <drover/torch.hpp>
#include <drover/torch/detail/process_state.hpp>

#include "support/catch_after_torch.hpp"
#include "support/scratch.hpp"

namespace continuations {
namespace {

struct setting {
  double lr = 0.01;
  double weight_decay = 0;
  double dropout = 0.1;
  std::int64_t width = 6;
};

/// A net, its optimiser, and a schedule that halves the rate in each epoch.
struct learner {
  explicit learner(const setting& c)
      : dropout(c.dropout),
        net(torch::nn::Linear(3, c.width), dropout, torch::nn::Linear(c.width, 1)),
        adam(net->parameters(), torch::optim::AdamWOptions(c.lr).weight_decay(c.weight_decay)),
        halving(adam, 1, 0.5) {}

  double epoch() {
    const torch::Tensor x = torch::randn({16, 3});
    adam.zero_grad();
    const torch::Tensor loss = torch::mse_loss(net->forward(x), x.sum(1, true));
    loss.backward();
    adam.step();
    halving.step();
    return loss.item<double>();
  }

  [[nodiscard]] torch::Tensor weights() const {
    return torch::nn::utils::parameters_to_vector(net->parameters()).detach();
  }

  torch::nn::Dropout dropout;
  torch::nn::Sequential net;
  drover::optim::AdamW adam;
  torch::optim::StepLR halving;
};

struct ending {
  std::uint64_t seed = 0;
  torch::Tensor weights;
};

ending train(drover::trial& trial, const setting& c, int epochs) {
  learner model(c);
  const drover::checkpoint state{trial, model.net, model.adam, model.halving};
  for ([[maybe_unused]] const int epoch : trial.epochs(epochs)) trial.report("loss", model.epoch());
  return {trial.seed(), model.weights()};
}

/// One unbroken loop, which changes the settings by hand.
torch::Tensor follow(const std::map<int, setting>& schedule, std::uint64_t seed, int epochs) {
  drover::detail::seed_generator(torch::kCPU, seed);
  learner model(schedule.at(0));
  for (int epoch = 0; epoch != epochs; ++epoch) {
    if (const auto next = schedule.find(epoch); next != schedule.end() && epoch > 0) {
      auto& options =
          dynamic_cast<torch::optim::AdamWOptions&>(model.adam.param_groups()[0].options());
      options.lr(options.lr() / std::prev(next)->second.lr * next->second.lr);
      options.weight_decay(next->second.weight_decay);
      model.dropout->options.p(next->second.dropout);
    }
    model.epoch();
  }
  return model.weights();
}

template <class Search>
auto run(Search&& search, const std::filesystem::path& dir, int epochs, int longer = 0) {
  drover::process_pool pool{{.workers = 2, .threads_per_worker = 1, .handle_signals = false}};
  drover::sweep_options options{.dir = dir, .minimize = "loss", .quiet = true};
  if (longer > 0) options.train_longer = {.epochs = longer};
  return drover::sweep<train>(pool, search, options, epochs);
}

struct scheduled {
  double lr = 0.01;
  std::int64_t steps = 2;
};

enum class plan : std::uint8_t {
  warm_up,
  late_warm_up,
  cosine,
  floored_cosine,
  unsaved_cosine,
  down_to_zero
};

/// Reports the rate of each epoch.
void follows(drover::trial& trial, const scheduled& c, plan chosen) {
  torch::nn::Linear net(1, 1);
  drover::optim::SGD sgd(net->parameters(), c.lr);
  std::unique_ptr<torch::optim::LRScheduler> schedule;
  const auto warm_up = [&] { schedule = std::make_unique<drover::optim::WarmupLR>(sgd, c.steps); };
  if (chosen == plan::warm_up) warm_up();
  if (chosen == plan::cosine || chosen == plan::unsaved_cosine) {
    schedule = std::make_unique<drover::optim::CosineAnnealingLR>(sgd, c.steps);
  }
  if (chosen == plan::floored_cosine) {
    schedule = std::make_unique<drover::optim::CosineAnnealingLR>(sgd, c.steps, 5e-4);
  }
  std::optional<drover::checkpoint> state;
  if (chosen != plan::unsaved_cosine) state.emplace(trial, sgd, net);
  if (chosen == plan::late_warm_up) warm_up();
  for (const int epoch : trial.epochs(4)) {
    auto& options = sgd.param_groups()[0].options();
    if (chosen == plan::down_to_zero) options.set_lr(c.lr * std::max(1 - (epoch / 4.0), 0.0));
    net->weight.mutable_grad() = torch::ones({1, 1});
    sgd.step();
    trial.report("rate", options.get_lr());
    trial.report("loss", net->weight.item<double>());
    if (schedule) schedule->step();
  }
}

template <class Search>
auto follow_plan(Search search, drover::sweep_options options, plan chosen) {
  drover::process_pool pool{{.workers = 2, .threads_per_worker = 1, .handle_signals = false}};
  options.minimize = "loss";
  options.quiet = true;
  return drover::sweep<follows>(pool, search, options, chosen);
}

drover::pbt<scheduled> searching_steps() {
  const auto space = drover::search_space<scheduled>{}
                         .log_uniform(&scheduled::lr, 1e-3, 0.1)
                         .integer(&scheduled::steps, 1, 6);
  return drover::pbt{space, {.members = 4, .replaced_share = 0.5, .redraw_chance = 0.5}};
}

}  // namespace

TEST_CASE("to train longer at a rate of 0 is refused, and the score stands") {
  const plan chosen = GENERATE(plan::cosine, plan::unsaved_cosine, plan::down_to_zero);
  const support::scratch dir;
  const std::vector<scheduled> one{{.steps = 4}};
  const auto before = follow_plan(one, {.dir = dir.path()}, chosen);
  const auto got = follow_plan(one, {.dir = dir.path(), .train_longer = {{.epochs = 50}}}, chosen);
  CHECK_THAT(got[0].error, Catch::Matchers::ContainsSubstring("brought the learning rate to 0"));
  CHECK(got[0].epochs < 8);
  CHECK(got.best().score == before.best().score);
  CHECK(follow_plan(one, {.dir = dir.path()}, chosen).finished());
}

TEST_CASE("a fork warms up as its own config says") {
  const support::scratch dir;
  const auto got = follow_plan(searching_steps(), {.dir = dir.path()},
                               GENERATE(plan::warm_up, plan::late_warm_up));
  INFO(got.summary());
  REQUIRE((got.finished() && got.size() == 10));
  for (const auto& trial : got) {
    for (const auto& [epochs, rate] : trial.metrics.at("rate")) {
      const scheduled& c = std::prev(trial.schedule.lower_bound(epochs))->second;
      CHECK(rate == Catch::Approx(c.lr * std::min(epochs / static_cast<double>(c.steps), 1.0)));
    }
  }
}

TEST_CASE("a fork follows its own cosine, unless its parent's has reached 0") {
  const support::scratch dir;
  const auto got = follow_plan(searching_steps(), {.dir = dir / "a"}, plan::floored_cosine);
  REQUIRE((got.finished() && got.size() == 10));
  for (const auto& trial : got) {
    for (const auto& [epochs, rate] : trial.metrics.at("rate")) {
      const scheduled& c = std::prev(trial.schedule.lower_bound(epochs))->second;
      const double angle =
          std::numbers::pi * std::min((epochs - 1) / static_cast<double>(c.steps), 1.0);
      CHECK(rate == Catch::Approx(5e-4 + ((c.lr - 5e-4) * (1 + std::cos(angle)) / 2)));
    }
  }
  const auto space = drover::search_space<scheduled>{}.integer(&scheduled::steps, 1, 6);
  const drover::pbt ended{space, {.redraw_chance = 0}, {{.steps = 1}, {.steps = 1}}};
  CHECK_THAT(follow_plan(ended, {.dir = dir / "b"}, plan::cosine).summary(),
             Catch::Matchers::ContainsSubstring("cannot change the length"));
}

TEST_CASE("a model that trains longer has the weights of one long run") {
  const support::scratch dir;
  const std::vector<setting> one(1);
  run(one, dir / "a", 2);
  const auto longer = run(one, dir / "a", 2, 5);
  const auto whole = run(one, dir / "b", 5);
  CHECK(longer[0].value->weights.equal(whole[0].value->weights));
  CHECK(longer[0].metrics == whole[0].metrics);
}

TEST_CASE("a fork has its parent's weights and optimiser, and its own rate, decay and dropout") {
  const support::scratch dir;
  const auto space = drover::search_space<setting>{}
                         .log_uniform(&setting::lr, 1e-3, 0.1)
                         .uniform(&setting::weight_decay, 0.1, 1)
                         .uniform(&setting::dropout, 0.1, 0.5);
  const auto got = run(drover::pbt{space, {.members = 4, .replaced_share = 0.5}}, dir.path(), 4);
  INFO(got.summary());
  REQUIRE((got.finished() && got.size() == 10));
  CHECK(got.summary().find("warning") == std::string::npos);
  for (const auto& trial : got) {
    CHECK(follow(trial.schedule, trial.value->seed, trial.epochs).equal(trial.value->weights));
  }
}

TEST_CASE("a fork of another shape fails, and says why") {
  const support::scratch dir;
  const auto space = drover::search_space<setting>{}.integer(&setting::width, 4, 100);
  const auto got = run(drover::pbt{space, {.members = 2, .redraw_chance = 0}}, dir.path(), 2);
  CHECK_THAT(got[2].error, Catch::Matchers::ContainsSubstring("out of the population's search"));
}

}  // namespace continuations
