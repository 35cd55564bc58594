#pragma once

// A stand-in for training, whose weight depends on its seed and on the rate of every epoch.

#include <algorithm>
#include <cmath>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <drover/sweep.hpp>

#include "support/scratch.hpp"

namespace learner {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;
using drover::stop_reason;
using drover::trial_status;
using drover::detail::concat;

struct config {
  double lr = 0;
  /// If there are any, the losses of each repeat by epoch; the last lasts. -1 throws, and
  /// -2 crashes.
  std::vector<std::vector<double>> script{};
  bool reports_early = false;

  /// In a stack, only those that are alike in this may go together.
  bool shape() const { return lr > 0.5; }

  friend bool operator==(const config&, const config&) = default;
};

struct model {
  std::uint64_t seed = 0;
  std::uint64_t trail = 0;  ///< a hash of all its steps
  double distance = 1;
  int epochs = 0;

  /// A rate near 0.1 is best.
  void step(double lr) {
    trail = drover::generator(trail ^ seed).fork(std::llround(lr * 1e9))();
    const double noise = drover::generator(trail).uniform() / 100;
    distance *= 1 - (0.3 / (1 + std::abs(std::log10(lr) + 1))) + noise;
    ++epochs;
  }

  friend bool operator==(const model&, const model&) = default;
};

using results = drover::sweep_results<config, model>;
using result = results::value_type;

inline double loss_of(const config& c, const model& net, int repeat, int epoch) {
  if (c.script.empty()) return net.distance;
  const std::vector<double>& losses = c.script.at(static_cast<std::size_t>(repeat));
  const double loss = losses.at(std::min(static_cast<std::size_t>(epoch), losses.size() - 1));
  if (loss == -1 && std::getenv("MENDED") == nullptr) throw std::runtime_error("bad luck");
  if (loss == -2) std::raise(SIGKILL);
  return loss;
}

/// Leaves in the trial's file "steps" a line for each epoch that begins.
inline model train(drover::trial& trial, const config& c, int epochs) {
  model net{.seed = trial.seed()};
  double lr = c.lr;
  if (c.reports_early) trial.report("early", 1);
  trial.keep(net, lr);
  for (const int epoch : trial.epochs(epochs)) {
    std::ofstream(trial.dir() / "steps", std::ios::app) << concat(epoch, '\n');
    net.step(lr);
    if (std::getenv("REPORTS_RATE") != nullptr) trial.report("rate", lr);
    trial.report("loss", loss_of(c, net, trial.repeat(), epoch));
    trial.save();
  }
  return net;
}

/// The same for a stack. Each epoch leaves in a member's file "stacks" its stack's size and first
/// trial.
inline std::vector<model> train_stack(drover::trial_group& group,
                                      const std::vector<config>& configs, int epochs) {
  static_cast<void>(drover::common(configs, &config::shape));
  auto nets =
      drover::each(group, [](const drover::trial& one) { return model{.seed = one.seed()}; });
  auto rates = drover::each(configs, &config::lr);
  group.keep(nets, rates);
  for (const int epoch : group.epochs(epochs)) {
    std::vector<double> losses;
    for (std::size_t i = 0; i != group.size(); ++i) {
      std::ofstream(group[i].dir() / "steps", std::ios::app) << concat(epoch, '\n');
      std::ofstream(group[i].dir() / "stacks", std::ios::app)
          << concat(group.size(), ' ', group[0].number(), '\n');
      nets[i].step(rates[i]);
      losses.push_back(loss_of(configs[i], nets[i], group[i].repeat(), epoch));
    }
    group.report("loss", losses);
    group.save();
  }
  return nets;
}

inline drover::sweep_options in(const fs::path& dir) {
  return {.dir = dir, .minimize = "loss", .quiet = true};
}

inline drover::pool_options with_workers(std::size_t count) {
  return {.workers = count, .threads_per_worker = 1, .handle_signals = false};
}

/// In stacks, if the options give their size.
template <class Search = const std::vector<config>&>
results run(Search&& search, const drover::sweep_options& options, int epochs,
            std::size_t workers = 1) {
  drover::process_pool pool{with_workers(workers)};
  return options.stack_size > 0 ? drover::sweep<train_stack>(pool, search, options, epochs)
                                : drover::sweep<train>(pool, search, options, epochs);
}

inline drover::search_space<config> rates() {
  return drover::search_space<config>{}.log_uniform(&config::lr, 1e-4, 1);
}

/// Each trial by itself, by number.
inline std::map<std::size_t, result> trials_of(const results& all) {
  std::map<std::size_t, result> trials;
  for (const result& each : all) {
    if (each.repeats.empty()) trials[each.number] = each;
    for (const result& repeat : each.repeats) trials[repeat.number] = repeat;
  }
  return trials;
}

/// The trial has the weights that its configs would give in one go.
inline void require_true_weights(const result& trial) {
  REQUIRE(trial.value);
  model expected{.seed = trial.value->seed};
  for (int epoch = 0; epoch != trial.epochs; ++epoch) {
    const auto later = trial.schedule.upper_bound(epoch);
    expected.step(trial.schedule.empty() ? trial.config.lr : std::prev(later)->second.lr);
  }
  REQUIRE(*trial.value == expected);
  REQUIRE(std::ssize(trial.metrics.at("loss")) == trial.epochs);
}

/// No epoch began again once it was saved, which it is before the next begins.
inline void require_no_saved_epoch_lost(const fs::path& dir, std::size_t number) {
  std::ifstream steps(dir / "trials" / std::to_string(number) / "steps");
  int latest = 0;
  for (int epoch = 0; steps >> epoch; latest = epoch) REQUIRE(epoch >= latest);
}

inline void require_same(const results& got, const results& wanted) {
  INFO(got.summary());
  REQUIRE(got.finished());
  REQUIRE(got.size() == wanted.size());
  const auto expected = trials_of(wanted);
  for (const auto& [number, trial] : trials_of(got)) {
    const result& other = expected.at(number);
    REQUIRE((trial.config == other.config && trial.value == other.value));
    REQUIRE((trial.metrics == other.metrics && trial.status == other.status));
    REQUIRE((trial.parent == other.parent && trial.stopped_by == other.stopped_by));
  }
}

}  // namespace learner
