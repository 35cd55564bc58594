#pragma once

// A sweep of stacks that uses every kind of part, for the CPU's tests and the GPU's.

#include <unistd.h>

#include <csignal>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include <drover/sweep.hpp>
#include <drover/torch.hpp>

#include "agreement.hpp"
#include "support/scratch.hpp"
#include "sweep/subject.hpp"

namespace stacked {

struct config {
  double lr = 0;
  double dropout = 0;
  std::int64_t width = 0;
  std::int64_t shape() const { return width; }
};

struct plan {
  bool graph = true;
  /// If it is a path, the worker is told to stop once, within the second epoch.
  std::string stops{};
};

struct outcome {
  drover::tensor_dict weights;
  double total_loss = 0;
  int steps = 0;
};

using results = drover::sweep_results<config, outcome>;

struct forecaster : nn::Module {
  forecaster(drover::trial_group& group, const std::vector<config>& configs)
      : width(drover::common(configs, &config::width)),
        lstm(register_module("lstm",
                             stack::LSTM(group, nn::LSTMOptions(2, width).batch_first(true)))) {
    head->push_back(stack::Dropout(group, drover::each(configs, &config::dropout)));
    head->push_back(stack::Linear(group, width, 4));
    head->push_back(nn::ReLU());
    head->push_back(stack::Linear(group, 4, 1));
  }

  std::int64_t width;
  stack::LSTM lstm;
  stack::Sequential head = register_module("head", stack::Sequential());
};

/// Each repeat trains on a fold of its own. An epoch has five batches, and a step takes two.
inline std::vector<outcome> train(drover::trial_group& group, const std::vector<config>& configs,
                                  const drover::shared_tensor& x, const plan& how) {
  const auto folds = drover::each(group, [&](const drover::trial& member) {
    return drover::k_fold(drover::rows(x, x.select(1, 2).slice(1, 0, 1)),
                          {.folds = 2, .fold = member.repeat()})
        .train;
  });
  drover::prefetch_queue batches{drover::side_by_side(folds),
                                 {.batch_size = 4, .shuffle = true, .seed = group.seed()}};
  forecaster net(group, configs);
  net.to(drover::torch_device());
  stack::AdamW adam(net.parameters(), drover::each(configs, &config::lr));
  drover::optim::WarmupLR warm_up(adam, 12);  // which the checkpoint finds by itself
  const auto loss = [&](const Tensor& inputs, const Tensor& targets) {
    return stack::mse_loss(net.head(net.lstm->last_step(stack::per_member(inputs))),
                           stack::per_member(targets));
  };
  drover::training_step step{adam, loss, {.clip_norm = 1, .accumulate = 2, .graph = how.graph}};
  Tensor totals = torch::zeros(std::ssize(configs), drover::torch_device());
  std::vector<int> steps(group.size());
  int all_steps = 0;

  drover::checkpoint state{group, net, step, batches, totals, steps, all_steps};
  for (const int epoch : group.epochs(4)) {
    Tensor losses;
    for (const auto& [inputs, targets] : drover::as_torch(batches.epoch(epoch))) {
      losses = step(inputs, targets);
      totals += losses;
      warm_up.step();
      for (std::size_t i = 0; i != steps.size(); ++i) steps[i] += 1 + group[i].repeat();
      if (++all_steps == 7 && !how.stops.empty() && std::filesystem::create_directory(how.stops)) {
        std::raise(SIGTERM);
      }
      group.interruption_point();
    }
    group.report("loss", totals / all_steps);
    state.save();
  }
  std::vector<outcome> all;
  for (std::int64_t i = 0; const int count : steps) {
    all.push_back({stack::state_dict(net, i), totals[i].item<double>(), count});
    ++i;
  }
  return all;
}

/// Twelve trials of two shapes.
inline results run(drover::process_pool<>& pool, drover::sweep_options options,
                   const plan& how = {}) {
  const std::vector<config> configs{{0.01, 0, 3}, {0.02, 0.2, 3}, {0.03, 0.1, 5},
                                    {0.04, 0, 3}, {0.05, 0.3, 3}, {0.06, 0, 5}};
  options.minimize = "loss";
  options.quiet = true;
  options.repeats = 2;
  const Tensor x = torch::arange(240).square().sin().view({40, 3, 2});
  return drover::sweep<train>(pool, configs, options, drover::to_shared(drover::arena(), x), how);
}

inline drover::pool_options two_workers() { return {.workers = 2, .threads_per_worker = 1}; }

inline int subject_main(const std::filesystem::path& dir) {
  drover::process_pool pool{two_workers()};
  return run(pool, {.dir = dir, .stack_size = 4}).finished() ? 0 : 1;
}

inline std::map<std::size_t, results::value_type> by_number(const results& all) {
  std::map<std::size_t, results::value_type> trials;
  for (const auto& each : all) {
    for (const auto& repeat : each.repeats) trials[repeat.number] = repeat;
  }
  return trials;
}

/// Every trial that completed has the same weights, reports and best model. Unless it is `exactly`,
/// they may differ in rounding.
inline void require_same(const results& got, const results& wanted, bool exactly = true) {
  INFO(got.summary());
  REQUIRE(got.finished());
  REQUIRE_THAT(got.summary(), !ContainsSubstring("warning"));
  const auto same = [&](const drover::tensor_dict& one, const drover::tensor_dict& other) {
    REQUIRE(one.size() == 8);
    for (const auto& [name, weight] : one) {
      CAPTURE(name);
      if (exactly) REQUIRE(weight.equal(other.at(name)));
      require_close(weight, other.at(name), 1);
    }
  };
  const auto expected = by_number(wanted);
  for (const auto& [number, trial] : by_number(got)) {
    CAPTURE(number);
    if (trial.status == drover::trial_status::pruned) continue;
    const auto& other = expected.at(number);
    same(trial.value->weights, other.value->weights);
    same(drover::read_state_dict(trial.best_model), drover::read_state_dict(other.best_model));
    REQUIRE(trial.value->steps == 20 * static_cast<int>(1 + (number % 2)));
    if (exactly) REQUIRE(trial.metrics == other.metrics);
  }
}

inline void check_kills(int count) {
  const support::scratch unbroken;
  REQUIRE(support::subject({unbroken.path()}).wait() == 0);
  drover::generator random(17);
  for (int left = count; left > 0;) {
    ::alarm(240);  // the watchdog's limit is for each sweep
    const support::scratch dir;
    left -= support::finish_despite_kills(dir.path(), left, random, 110);
    require_same(drover::read_sweep<config, outcome>(dir.path()),
                 drover::read_sweep<config, outcome>(unbroken.path()));
  }
}

}  // namespace stacked
