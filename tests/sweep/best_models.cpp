// The best model is the one that earned the score. Each model here is the loss that it reports.

#include <array>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <vector>

#include <catch2/generators/catch_generators.hpp>

#include "support/forked.hpp"
#include "sweep/small_sweep.hpp"

namespace small_sweep {
namespace {

void report_twice(drover::trial& trial, int kill_at) {
  constexpr std::array losses{8.0, 4.0, 1.0, 6.0, 7.0, 5.0};
  double model = 0;
  trial.keep(model);
  for (const int epoch : trial.epochs(3)) {
    for (int half = 2 * epoch; half != 2 * epoch + 2; ++half) {
      trial.report("loss", model = losses.at(static_cast<std::size_t>(half)));
      if (half == kill_at && first_attempt()) std::raise(SIGKILL);
    }
    trial.save();
  }
}

TEST_CASE("a report that is replaced takes its model with it, wherever the trial is killed") {
  const support::scratch dir;
  drover::sweep_options options = by_loss(dir.path());
  options.task.retries = 1;
  for (const auto& each : run_on<report_twice>(options, {-1, 0, 1, 2, 3, 4, 5})) {
    CAPTURE(each.config);
    CHECK(each.score == 4);
    CHECK(model_in(each.best_model) == 4);
    CHECK(support::entries_in(each.best_model.parent_path()) == 2);
  }
}

void lucky_at_first(drover::trial& trial, int saves) {
  double model = 0;
  trial.keep(model);
  for (const int epoch : trial.epochs(3)) {
    const bool lucky = epoch == 1 && first_attempt();
    trial.report("loss", model = lucky ? 1 : 5 + epoch);
    if (lucky) std::raise(SIGKILL);
    if (saves != 0) trial.save();
  }
}

TEST_CASE("a report that a kill undoes takes its model with it") {
  const support::scratch dir;
  drover::sweep_options options = by_loss(dir.path());
  options.task.retries = GENERATE(0U, 1U);
  for (const auto& each : run_on<lucky_at_first>(options, {0, 1})) {
    CHECK(each.score == (options.task.retries == 0U ? 1 : 5));
    CHECK(model_in(each.best_model) == each.score);
  }
}

void second_thoughts(drover::trial& trial, int /*config*/) {
  double model = 0;
  trial.keep(model);
  for (const int epoch : trial.epochs(3)) {
    trial.report("loss", model = 5 - epoch);
    trial.save();
  }
  trial.report("loss", model = 9);
}

TEST_CASE("a report after the loop replaces the last epoch's, and its model") {
  const support::scratch dir;
  CHECK(run_on<second_thoughts>(by_loss(dir.path())).best().score == 4);
  CHECK(model_in(dir / "best.safetensors") == 4);
}

enum class leaving : std::uint8_t { at_the_end, by_break, by_return, after_saving, with_no_loop };

double ranked_by_value(drover::trial& trial, leaving how) {
  double model = 10;
  trial.keep(model);
  if (how == leaving::with_no_loop) {
    model = 3;
    trial.save();
    return model;
  }
  for (const int epoch : trial.epochs(4)) {
    trial.report("train", --model);
    if (epoch == 2 && how == leaving::by_break) break;
    if (epoch == 2 && how == leaving::by_return) return model;
    trial.save();
    if (epoch == 2 && how == leaving::after_saving) break;
  }
  if (how != leaving::at_the_end && first_attempt()) std::raise(SIGKILL);
  return model;
}

TEST_CASE("a trial that is ranked by what it returns has that model, however its loop ended") {
  using enum leaving;
  const support::scratch dir;
  drover::sweep_options options = by_loss(dir.path());
  options.task.retries = 1;
  for (const auto& each : run_on<ranked_by_value, leaving>(
           options, {at_the_end, by_break, by_return, after_saving, with_no_loop})) {
    CAPTURE(each.config);
    CHECK(each.score == std::array{6, 7, 7, 7, 3}.at(static_cast<std::size_t>(each.config)));
    REQUIRE_FALSE(each.best_model.empty());
    CHECK(model_in(each.best_model) == each.score);
  }
}

double saves_its_own(drover::trial& trial, int keeps) {
  double steps = 0;
  if (keeps != 0) trial.keep(steps);
  for (const int epoch : trial.epochs(2)) {
    trial.report("train", ++steps);
    if (epoch == 0)
      drover::save_safetensors(trial.dir() / "best.safetensors", {{"own", std::vector{1}}});
  }
  return 1;
}

TEST_CASE("a best.safetensors that the trial wrote by itself is its best model") {
  const support::scratch dir;
  for (const auto& each : run_on<saves_its_own>(by_loss(dir.path()), {0, 1})) {
    CHECK(drover::arena().load(each.best_model, "own").item<int>() == 1);
  }
}

double scales_between_loops(drover::trial& trial, int /*config*/) {
  double model = 1;
  trial.keep(model);
  for ([[maybe_unused]] const int epoch : trial.epochs(2)) ++model;
  model *= 10;
  try {
    for (const int epoch : trial.epochs(9)) {
      if (epoch == 3 && first_attempt()) std::raise(SIGKILL);
      if (epoch == 4) throw std::runtime_error("enough");
      ++model;
      trial.save();
    }
  } catch (const std::runtime_error&) {
    // The loop is over.
  }
  return model;
}

TEST_CASE("code between two loops acts once, and a loop that a caught error ends leaves a model") {
  const support::scratch dir;
  drover::sweep_options options = by_loss(dir.path());
  options.task.retries = 1;
  const auto best = run_on<scales_between_loops>(options).best();
  CHECK((best.score == 32 && best.attempts == 2));
  CHECK(model_in(best.best_model) == 32);
}

void worsens(drover::trial& trial, int /*config*/) {
  double model = 1;
  trial.report("loss", model);
  trial.keep(model);
  for ([[maybe_unused]] const int epoch : trial.epochs(2)) trial.report("loss", ++model);
}

TEST_CASE(
    "a report from before the checkpoint has its model, and a corrected metric no wrong one") {
  const support::scratch dir;
  CHECK(model_in(run_on<worsens>(by_loss(dir / "a")).best().best_model) == 1);

  drover::sweep_options misspelt = by_loss(dir / "b");
  misspelt.minimize = "los";
  said_during([&] { run_on<worsens>(misspelt); });
  const auto corrected = run_on<worsens>(by_loss(dir / "b")).best();
  CHECK(corrected.score == 1);
  CHECK(corrected.best_model.empty());  // the folder has only the last weights
}

}  // namespace
}  // namespace small_sweep
