// Searches for an MLP on Fashion-MNIST: what they find, and the epochs that they take.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include <drover/sweep.hpp>

#include "../harness/side.hpp"
#include "fashion_mlp.hpp"

namespace {
namespace searches {

using fashion::config;
using results = drover::sweep_results<config>;

int epochs_of(const results& all) {
  int total = 0;
  for (const auto& trial : all) {
    total += trial.epochs - (trial.parent ? trial.schedule.rbegin()->first : 0);
  }
  return total;
}

/// 27 configs of 27 epochs. The arguments are the folder of the IDX files, and "asha" or "full".
void halving(bench::arguments given) {
  const fashion::dataset data = fashion::load(given[0]);
  const drover::random_search configs(fashion::whole_space(), 27);
  const auto asha = given[1] == "asha" ? std::optional(drover::asha{}) : std::nullopt;
  drover::process_pool pool;
  bench::serve("27 configs", [&](bench::round) {
    const results found = drover::sweep<fashion::train>(
        pool, configs,
        {.dir = bench::new_folder(), .maximize = "accuracy", .asha = asha, .quiet = true}, data,
        27);
    bench::check(found.finished(), "every trial to finish");
    return bench::figures{found.best().score.value_or(0), 1.0 * epochs_of(found)};
  });
}

constexpr std::size_t members = 8;
constexpr int longest = 16;
constexpr int budget = members * longest;

/// The test accuracy where the validation accuracy was highest, within the first `budget` epochs.
double accuracy_within_budget(const results& all) {
  std::vector<results::value_type> in_order(all.begin(), all.end());
  std::ranges::sort(in_order, {}, &results::value_type::number);
  int left = budget;
  double best = 0;
  double on_test = 0;
  for (const auto& trial : in_order) {
    const int inherited = trial.parent ? trial.schedule.rbegin()->first : 0;
    for (const auto& [epoch, accuracy] : trial.metrics.at("accuracy")) {
      if (epoch <= inherited || left-- <= 0 || accuracy <= best) continue;
      best = accuracy;
      on_test = trial.metrics.at("test accuracy").at(epoch);
    }
  }
  bench::check(left <= 0, "the whole budget to be spent");
  return on_test;
}

results search_by(const std::string& method, std::uint64_t seed, const fashion::dataset& data) {
  drover::process_pool pool;
  drover::sweep_options options{
      .dir = bench::new_folder(), .maximize = "accuracy", .seed = seed, .quiet = true};
  const auto run = [&](auto&& search) {
    results found = drover::sweep<fashion::train>(pool, search, options, data, longest);
    bench::check(found.finished(), "every trial to finish");
    return found;
  };
  const drover::random_search drawn(fashion::whole_space(), members, seed);
  if (method == "random") return run(drawn);
  if (method == "pbt") {
    return run(drover::pbt{
        fashion::optimiser_space(), {.interval = 2, .seed = seed}, {drawn.begin(), drawn.end()}});
  }
  options.asha = drover::asha{};
  for (std::size_t trials = members;; trials += members / 2) {
    results found = run(drover::tpe{fashion::whole_space(), {.trials = trials, .seed = seed}});
    if (epochs_of(found) >= budget) return found;
  }
}

/// The mean, least and greatest accuracy over five seeds. The arguments are the folder, and
/// "random", "tpe" or "pbt".
void equal_epochs(bench::arguments given) {
  const fashion::dataset data = fashion::load(given[0]);
  bench::serve("128 epochs", [&](bench::round) {
    std::array<double, 5> found{};
    for (std::uint64_t seed = 0; double& accuracy : found) {
      accuracy = accuracy_within_budget(search_by(given[1], ++seed, data));
    }
    return bench::figures{std::reduce(found.begin(), found.end()) / found.size(),
                          std::ranges::min(found), std::ranges::max(found)};
  });
}

const bench::side halving_side("search", halving);
const bench::side equal_epochs_side("equal_epochs", equal_epochs);

}  // namespace searches
}  // namespace
