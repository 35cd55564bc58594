// Several objectives, bounds, and the callbacks.

#include <algorithm>
#include <cmath>
#include <set>
#include <thread>

#include "tuning/learner.hpp"

namespace learner {
namespace {
namespace objectives {

/// The loss falls with the size, and with the epochs until the third. Waste makes both worse.
struct shape {
  double size = 1;
  double waste = 0;
  bool late = false;  ///< it reports its cost only at the end
};

void train_shape(drover::trial& trial, const shape& c) {
  int nothing = 0;
  trial.keep(nothing);
  const double cost = c.size + c.waste + trial.repeat();
  for (const int epoch : trial.epochs(4)) {
    trial.report("loss", (1 / c.size) + c.waste + std::abs(epoch - 2));
    if (!c.late) trial.report("cost", cost);
    trial.report("speed", -cost - epoch);
    trial.save();
  }
  if (c.late) trial.report("cost", cost);
}

drover::sweep_options by_cost(const fs::path& dir) {
  drover::sweep_options options = in(dir);
  options.also_minimize = {"cost"};
  return options;
}

template <class Search = const std::vector<shape>&>
drover::sweep_results<shape> run_shapes(Search&& search, const drover::sweep_options& options) {
  drover::process_pool pool{with_workers(1)};
  return drover::sweep<train_shape>(pool, search, options);
}

std::vector<std::size_t> front_of(const drover::sweep_results<shape>& all) {
  std::vector<std::size_t> numbers;
  for (const auto& each : all.pareto_front()) numbers.push_back(each.number);
  return numbers;
}

using numbers = std::vector<std::size_t>;

TEST_CASE("the front has the configs that none beats in every objective") {
  const support::scratch dir;
  const std::vector<shape> configs{{1}, {2, 0.4}, {4}, {2}, {8, 0, true}, {1, 2}};
  const auto got = run_shapes(configs, by_cost(dir.path()));
  CHECK(front_of(got) == numbers{4, 2, 3, 0});
  CHECK(front_of(drover::read_sweep<shape>(dir.path())) == front_of(got));
  CHECK(got.best().other_values == std::map<std::string, double>{{"cost", 8}});
  CHECK_THAT(got.summary(),
             ContainsSubstring("The Pareto front has 4 configs:\n  trial 4: loss 0.125, cost 8"));
  CHECK_THAT(drover::detail::read_text(dir / "results.csv"),
             ContainsSubstring("score,cost of model,on front,"));

  drover::sweep_options other = in(dir.path());
  other.also_maximize = {"speed"};
  const auto again = run_shapes(configs, other);
  CHECK(again.best().other_values.at("speed") == -10);  // at the best epoch, and not the last
  CHECK(again.best().attempts == 1);
}

TEST_CASE("a config that breaks a bound is neither the best nor on the front") {
  const support::scratch dir;
  drover::sweep_options options = by_cost(dir.path());
  options.repeats = 2;
  options.at_most = {{"cost", 4.4}};  // the mean of the repeats is half more than the size
  options.at_least = {{"speed", -100}};
  const std::vector<shape> configs{{8}, {4}, {2}, {1}};
  const auto got = run_shapes(configs, options);
  CHECK(front_of(got) == numbers{4, 6});
  CHECK(got.best().config.size == 2);
  CHECK((got[2].config.size == 4 && !got[2].within_bounds && got[2].score == 0.25));

  options.at_most = {{"cots", 4.4}};
  CHECK_THROWS_WITH(run_shapes(configs, options).best(),
                    ContainsSubstring("No trial has reported \"cots\""));
}

TEST_CASE("asha prunes by the front, and not without all the objectives") {
  const support::scratch dir;
  for (const bool late : {false, true}) {
    drover::sweep_options options = by_cost(dir / concat(late));
    options.asha = drover::asha{};
    options.repeats = 2;
    std::vector<shape> configs;
    for (const double waste : {0.0, 1.0}) {
      for (const double size : {8, 4, 2, 1}) configs.push_back({size, waste, late});
    }
    for (const auto& each : run_shapes(configs, options)) {
      CAPTURE(late, each.config.size, each.config.waste);
      CHECK((each.status == trial_status::pruned) == (!late && each.config.waste > 0));
    }
  }
}

TEST_CASE("tpe spreads along the front, and keeps within a bound") {
  const support::scratch dir;
  const auto space = drover::search_space<shape>{}
                         .log_uniform(&shape::size, 0.25, 16)
                         .uniform(&shape::waste, 0, 4);
  const auto later = [&](const drover::sweep_options& options, auto holds) {
    const auto got = run_shapes(drover::tpe{space, {.trials = 80}}, options);
    return std::ranges::count_if(
        got, [&](const auto& each) { return each.number >= 40 && holds(each.config); });
  };
  const auto is_small = [](const shape& c) { return c.size < 2 && c.waste < 0.5; };
  CHECK(later(by_cost(dir / "front"), is_small) > 10);
  CHECK(later(by_cost(dir / "front"), [](const shape& c) { return c.size > 2 && c.waste < 0.5; }) >
        5);
  CHECK(later(in(dir / "plain"), is_small) < 5);
  drover::sweep_options bounded = in(dir / "bounded");
  bounded.at_most = {{"cost", 2}};
  CHECK(later(bounded, is_small) > 20);
}

TEST_CASE("objectives that make no sense are explained") {
  const support::scratch dir;
  drover::sweep_options options = by_cost(dir.path());
  CHECK_THROWS_WITH(run(drover::pbt{rates(), {.members = 2}}, options, 1),
                    ContainsSubstring("not for a population"));
  options.also_maximize = {"loss"};
  CHECK_THROWS_WITH(run_shapes({{}}, options), ContainsSubstring("named twice"));
  options.minimize.clear();
  CHECK_THROWS_WITH(run_shapes({{}}, options), ContainsSubstring("need a metric"));
}

TEST_CASE("callbacks hear of each report and each end once, and no trial waits for them") {
  const support::scratch dir;
  drover::sweep_options options = in(dir.path());
  options.repeats = 2;
  options.asha = drover::asha{};  // so that repeats pause, and come back with their reports
  std::multiset<std::string> heard;
  options.on_report = [&](const drover::trial_event& event) {
    while (!drover::read_sweep<shape>(dir.path()).finished()) std::this_thread::yield();
    if (event.metric != "loss") throw std::runtime_error("the tracker is down");
    heard.insert(
        concat(event.config.at("size"), ' ', event.repeat, ' ', event.epochs, ' ', event.value));
  };
  options.on_end = [&](const drover::trial_event& event) {
    heard.insert(concat(event.trial, ' ', to_string(event.status), ' ', event.value));
  };
  run_shapes({{2}, {1}}, options);
  CHECK(heard == std::multiset<std::string>{
                     "2.0 0 1 2.5", "2.0 0 2 1.5", "2.0 0 3 0.5", "2.0 0 4 1.5", "2.0 1 1 2.5",
                     "2.0 1 2 1.5", "2.0 1 3 0.5", "2.0 1 4 1.5", "1.0 0 1 3", "1.0 1 1 3",
                     "0 completed 0.5", "1 completed 0.5", "2 pruned 3", "3 pruned 3"});
}

}  // namespace objectives
}  // namespace
}  // namespace learner
