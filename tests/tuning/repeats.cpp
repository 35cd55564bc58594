#include <cmath>
#include <cstddef>
#include <cstdlib>
#include <optional>
#include <set>
#include <vector>

#include <catch2/catch_approx.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "sweep/subject.hpp"
#include "tuning/learner.hpp"

namespace learner {
namespace {

config scripted(std::vector<std::vector<double>> losses) {
  return {.lr = 0.1, .script = std::move(losses)};
}

drover::sweep_options repeated(const fs::path& dir, int repeats) {
  drover::sweep_options options = in(dir);
  options.repeats = repeats;
  return options;
}

/// Gives its configs in turn, and keeps what it is told.
struct listener {
  std::optional<config> ask() {
    return asked < configs.size() ? std::optional(configs[asked++]) : std::nullopt;
  }
  void tell(const config& /*unused*/, double score) { told.push_back(score); }

  std::vector<config> configs;
  std::size_t asked = 0;
  std::vector<double> told{};
};

void train_without_checkpoint(drover::trial& trial, double loss) {
  for ([[maybe_unused]] const int epoch : trial.epochs(3)) trial.report("loss", loss);
}

}  // namespace

TEST_CASE("a config is ranked by the mean of its repeats, and shown with their spread") {
  const support::scratch dir;
  const std::vector configs{scripted({{0}, {9}, {9, 6}}), scripted({{3}, {4}, {5}})};
  const results got = run(configs, repeated(dir.path(), 3), 2, 2);
  REQUIRE(got.size() == 2);
  CHECK(got.finished());
  CHECK(got.best().number == 3);
  CHECK(*got.best().score == Catch::Approx(4));
  CHECK(*got.best().spread == Catch::Approx(1));
  CHECK(*got[1].score == Catch::Approx(5));
  CHECK(got[1].metrics.at("loss").at(1) == Catch::Approx(6));
  CHECK(got[1].attempts == 3);
  CHECK(got[1].repeats.at(2).score == 6);
  CHECK(got[1].best_model == got[1].repeats.at(0).best_model);

  std::set<std::uint64_t> seeds;
  for (const auto& [number, trial] : trials_of(got)) seeds.insert(trial.value->seed);
  CHECK(seeds.size() == 6);
  const results once = run(configs, in(dir / "once"), 2);
  CHECK(once.best().value == got[1].repeats.at(0).value);
  CHECK((once.best().repeats.empty() && !once.best().spread));

  CHECK_THROWS_WITH(run(configs, repeated(dir.path(), 2), 2),
                    ContainsSubstring("count of repeats was 3, and is now 2"));
  CHECK_THROWS_WITH(run(configs, repeated(dir.path(), 0), 2), ContainsSubstring("from 1 to 1000"));
}

TEST_CASE("a search is told each config's mean once, or NaN if a repeat failed") {
  const support::scratch dir;
  listener search{{scripted({{1}, {2}}), scripted({{-1}, {2}}), scripted({{5}, {7}})}};
  listener again = search;
  CHECK_FALSE(run(search, repeated(dir.path(), 2), 1).finished());
  run(again, repeated(dir.path(), 2), 1);
  for (const listener& each : {search, again}) {
    REQUIRE(each.told.size() == 3);
    CHECK((each.told[0] == 1.5 && std::isnan(each.told[1]) && each.told[2] == 6));
  }
}

TEST_CASE("successive halving keeps or ends all of a config's repeats, by their mean") {
  const support::scratch dir;
  drover::sweep_options options = repeated(dir.path(), 2);
  options.asha = {.first_rung = 2, .reduction = 2};
  // Alone, the first repeats would be judged the other way round.
  const results got =
      run({scripted({{4}, {4}}), scripted({{0}, {9}}), scripted({{5}, {1}})}, options, 6);
  CHECK(got.finished());
  const auto trials = trials_of(got);
  for (const auto& [number, trial] : trials) {
    const bool poor = number / 2 == 1;
    CHECK(trial.epochs == (poor ? 2 : 6));
    CHECK(trial.stopped_by == (poor ? stop_reason::asha : stop_reason::none));
    require_true_weights(trial);
    require_no_saved_epoch_lost(dir.path(), number);
  }
  CHECK(got[2].status == trial_status::pruned);
  // A pause does not send the reports before it again.
  CHECK(support::occurrences(support::journal_of(dir.path()), R"("epoch":1,)") == trials.size());
}

TEST_CASE("a report from before the checkpoint does not cost a paused trial its curve") {
  const support::scratch dir;
  drover::sweep_options options = repeated(dir.path(), 2);
  options.asha = drover::asha{};
  const results got = run({{.lr = 0.1, .reports_early = true}}, options, 4);
  REQUIRE(got[0].repeats.size() == 2);
  for (const result& repeat : got[0].repeats) require_true_weights(repeat);
}

TEST_CASE("each repeat has its own patience, and needs no checkpoint for it") {
  const std::size_t workers = GENERATE(1U, 3U);
  const support::scratch dir;
  drover::sweep_options options = repeated(dir / "a", 2);
  options.patience = 2;
  const results got =
      run({scripted({{5, 6, 7, 8, 9}, {5, 4.9, 4.8, 4.7, 4.6, 4.5}})}, options, 6, workers);
  CHECK((got[0].status == trial_status::completed && got[0].stopped_by == stop_reason::patience));
  CHECK(*got[0].score == Catch::Approx(4.75));
  REQUIRE(got[0].repeats.size() == 2);
  CHECK((got[0].repeats[0].epochs == 3 && got[0].repeats[0].stopped_by == stop_reason::patience));
  CHECK((got[0].repeats[1].epochs == 6 && got[0].repeats[1].stopped_by == stop_reason::none));

  options.dir = dir / "b";
  options.patience = 1;
  drover::process_pool pool{with_workers(workers)};
  CHECK(drover::sweep<train_without_checkpoint>(pool, std::vector{1.0}, options).finished());
}

TEST_CASE("one repeat that diverges ends the others, and the config has no score") {
  const support::scratch dir;
  drover::sweep_options options = repeated(dir.path(), 2);
  options.patience = 3;
  const results got = run({scripted({{1, std::nan("")}, {1}}), scripted({{9}, {9}})}, options, 20);
  CHECK((got.finished() && got.best().number == 2));
  CHECK((got[1].status == trial_status::diverged && !got[1].score));
  CHECK(got[1].repeats[1].stopped_by == stop_reason::divergence);
}

TEST_CASE("the repeats of one that has failed wait until it is mended") {
  const support::scratch dir;
  drover::sweep_options options = repeated(dir.path(), 2);
  options.asha = drover::asha{};
  const std::vector configs{scripted({{1}, {2, -1, 2}})};
  const results first = run(configs, options, 5);
  CHECK((first[0].status == trial_status::failed && !first.finished()));
  CHECK_THAT(first[0].error, ContainsSubstring("bad luck"));
  CHECK(
      (first[0].repeats[0].status == trial_status::unfinished && first[0].repeats[0].epochs == 3));

  ::setenv("MENDED", "1", 1);
  const results second = run(configs, options, 5);
  ::unsetenv("MENDED");
  CHECK((second.finished() && second[0].epochs == 5));
}

TEST_CASE("a trial that must pause says so if it has no checkpoint") {
  const support::scratch dir;
  drover::sweep_options options = repeated(dir.path(), 2);
  options.asha = drover::asha{};
  drover::process_pool pool{with_workers(1)};
  const auto got = drover::sweep<train_without_checkpoint>(pool, std::vector{1.0}, options);
  CHECK_THAT(got[0].error, ContainsSubstring("has no checkpoint"));
}

TEST_CASE("tpe is continued and extended with no config twice") {
  const support::scratch dir;
  const auto search = [](std::size_t trials) {
    return drover::tpe{rates(), {.trials = trials, .seed = 3, .start = {{.lr = 0.5}}}};
  };
  const results whole = run(search(14), in(dir / "whole"), 1);
  CHECK(trials_of(whole).at(0).config.lr == 0.5);
  CHECK(run(search(11), in(dir / "parts"), 1).finished());
  require_same(run(search(14), in(dir / "parts"), 1), whole);

  const auto few = drover::search_space<config>{}.choice(&config::lr, {0.1, 0.2, 0.3, 0.4, 0.5});
  run(drover::tpe{few, {.trials = 3}}, repeated(dir / "few", 2), 1);
  const results got = run(drover::tpe{few, {.trials = 8}}, repeated(dir / "few", 2), 1);
  std::set<double> seen;
  for (const result& each : got) seen.insert(each.config.lr);
  CHECK((got.size() == 5 && seen.size() == 5 && got.finished()));
}

TEST_CASE("the page learns from each kind of search which settings are logarithmic") {
  const support::scratch dir;
  run(drover::tpe{rates(), {.trials = 2}}, in(dir / "0"), 1);
  run(drover::pbt{rates(), {.members = 2}}, in(dir / "1"), 2);
  run(drover::random_search(rates(), 2), in(dir / "2"), 1);
  run(drover::random_search<config>(2).log_uniform(&config::lr, 0.1, 1), in(dir / "3"), 1);
  run(drover::random_search<config>(2).uniform(&config::lr, 0.1, 1), in(dir / "4"), 1);
  for (int i = 0; i != 5; ++i) {
    const std::string page = drover::detail::read_text(dir / concat(i, "/report.html"));
    CHECK(support::occurrences(page, R"("name":"lr","kind":"parameter","log":true)") ==
          (i < 4 ? 1 : 0));
  }
}

TEST_CASE("tpe follows the sweep's direction") {
  const support::scratch dir;
  const auto late_distance = [&](const drover::sweep_options& options) {
    double sum = 0;
    for (const result& each : run(drover::tpe{rates(), {.trials = 24}}, options, 1)) {
      if (each.number >= 12) sum += std::abs(std::log10(each.config.lr) + 1);
    }
    return sum;
  };
  CHECK_THROWS_WITH(late_distance({.dir = dir / "none"}), ContainsSubstring("tpe learns from"));
  drover::sweep_options highest = in(dir / "highest");
  std::swap(highest.minimize, highest.maximize);
  CHECK(2 * late_distance(in(dir / "lowest")) < late_distance(highest));
}

}  // namespace learner
