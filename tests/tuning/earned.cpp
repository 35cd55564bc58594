// What a trial has earned is never lost.

#include <cmath>
#include <fstream>
#include <map>
#include <string>
#include <vector>

#include <catch2/generators/catch_generators.hpp>

#include <drover/os/descriptor.hpp>

#include "tuning/learner.hpp"

namespace learner {
namespace {

using drover::detail::read_text;

/// Gets worse after two epochs, and has no score but what it returns.
double overfits(drover::trial& trial, bool with_checkpoint) {
  int steps = 0;
  if (with_checkpoint) trial.keep(steps);
  for ([[maybe_unused]] const int epoch : trial.epochs(2)) ++steps;
  return steps;
}

drover::sweep_options on_to(const fs::path& dir, int epochs, std::size_t best = 0) {
  drover::sweep_options options = in(dir);
  options.train_longer = {.epochs = epochs, .best = best};
  return options;
}

}  // namespace

TEST_CASE("trials that diverge or fail as they train longer keep their scores and models") {
  const double mishap = GENERATE(std::nan(""), -1.0);
  const support::scratch dir;
  const std::vector<config> configs{{.lr = 1, .script = {{9}}},
                                    {.lr = 1, .script = {{2, 1, 3, mishap}}}};
  const std::string model = read_text(run(configs, in(dir.path()), 2).best().best_model);
  const results got = run(configs, on_to(dir.path(), 5, 1), 2);
  CHECK(got.best().number == 1);
  CHECK(got.best().score == 1);
  CHECK(got.best().status == (mishap == -1 ? trial_status::failed : trial_status::diverged));
  CHECK(
      (read_text(got.best().best_model) == model && read_text(dir / "best.safetensors") == model));
  CHECK(drover::read_sweep<config>(dir.path()).best().number == 1);
}

TEST_CASE("so do those whose score is what they return") {
  const support::scratch dir;
  drover::process_pool pool{with_workers(1)};
  const std::vector configs{true, false};
  const std::string model =
      read_text(drover::sweep<overfits>(pool, configs, in(dir.path()))[0].best_model);
  for (const int epochs : {4, 6}) {
    const auto got = drover::sweep<overfits>(pool, configs, on_to(dir.path(), epochs));
    for (const auto& each : got) {
      CHECK(each.score == 2);
      CHECK(each.metrics.at("loss") == std::map<int, double>{{2, 2}, {epochs, epochs}});
    }
    CHECK((read_text(got[0].best_model) == model));
  }
}

TEST_CASE("a sweep deletes no file that it did not write") {
  const support::scratch dir;
  const std::vector<config> one{{.lr = 0.1}};
  run(one, in(dir.path()), 2);
  drover::save_safetensors(dir / "best.safetensors", {{"mine", std::vector{1.0}}});  // by the link
  const std::string mine = read_text(dir / "best.safetensors");
  CHECK(run(one, on_to(dir.path(), 4), 2).finished());
  CHECK((read_text(dir / "trials/0/yours-1.safetensors") == mine));

  fs::create_directories(dir / "other/snapshots");
  std::ofstream(dir / "other/snapshots/holiday.jpg") << "sand";
  CHECK(run(drover::pbt{rates(), {.members = 2}}, in(dir / "other"), 2).finished());
  CHECK(read_text(dir / "other/snapshots/holiday.jpg") == "sand");
}

}  // namespace learner
