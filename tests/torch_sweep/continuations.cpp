// Real models that train on: for longer, or as forks with other settings.

#include <cstdint>
#include <filesystem>
#include <map>
#include <vector>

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

}  // namespace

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
