#include <cmath>
#include <cstdlib>
#include <vector>

#include "tuning/learner.hpp"

namespace learner {
namespace {

const std::vector<config>& four_rates() {
  static const std::vector<config> configs{{.lr = 0.1}, {.lr = 1e-4}, {.lr = 0.03}, {.lr = 1e-3}};
  return configs;
}

drover::sweep_options longer(const fs::path& dir, drover::train_longer wish) {
  drover::sweep_options options = in(dir);
  options.train_longer = wish;
  return options;
}

std::vector<int> epochs_of(const results& all) {
  std::vector<int> epochs;
  for (const auto& [number, trial] : trials_of(all)) epochs.push_back(trial.epochs);
  return epochs;
}

/// Counts its warm-up's epochs in ones, and the rest in hundreds.
int warm_up_and_train(drover::trial& trial, bool with_checkpoint) {
  int steps = 0;
  if (with_checkpoint) trial.keep(steps);
  for ([[maybe_unused]] const int epoch : trial.epochs(2)) {
    steps += 1;
    trial.report("loss", static_cast<double>(trial.number()));
  }
  if (trial.pruned()) return steps;
  for ([[maybe_unused]] const int epoch : trial.epochs(3)) steps += 100;
  return steps;
}

}  // namespace

TEST_CASE("trials that train longer end as if they had been that long from the start") {
  const support::scratch dir;
  run(four_rates(), in(dir / "a"), 3);
  require_same(run(four_rates(), longer(dir / "a", {.epochs = 5}), 3),
               run(four_rates(), in(dir / "b"), 5));
  const results seven = run(four_rates(), longer(dir / "a", {.epochs = 7}), 3);
  require_same(seven, run(four_rates(), in(dir / "c"), 7));
  for (const result& each : seven) require_no_saved_epoch_lost(dir / "a", each.number);

  for (const auto& options :
       {longer(dir / "a", {.epochs = 7}), longer(dir / "a", {.epochs = 4}), in(dir / "a")}) {
    const results again = run(four_rates(), options, 3);
    require_same(again, seven);
    CHECK(again.best().attempts == 3);
  }
}

TEST_CASE("the best few train longer even if they were pruned, and are chosen only once") {
  const support::scratch dir;
  drover::sweep_options options = longer(dir / "a", {.epochs = 6, .best = 2});
  options.asha = drover::asha{};
  const results got = run(four_rates(), options, 3);
  CHECK(epochs_of(got) == std::vector{6, 1, 6, 1});
  CHECK((got[1].status == trial_status::completed && got[1].stopped_by == stop_reason::none));
  for (const result& each : got) require_true_weights(each);

  // The best diverges as it trains on. The next best does not take its place.
  const std::vector<config> configs{{.lr = 1, .script = {{1, 1, std::nan("")}}},
                                    {.lr = 1, .script = {{2}}}};
  for (int time = 0; time != 2; ++time) {
    CHECK(epochs_of(run(configs, longer(dir / "b", {.epochs = 3, .best = 1}), 2)) ==
          std::vector{3, 2});
  }
}

TEST_CASE("when all train longer the pruned stay as they are, and patience still holds") {
  const support::scratch dir;
  drover::sweep_options options = longer(dir.path(), {.epochs = 9});
  options.patience = 2;
  const results got =
      run({{.lr = 1, .script = {{1}}}, {.lr = 1, .script = {{9, 8, 7, 6}}}, {.lr = 1}}, options, 5);
  CHECK(epochs_of(got) == std::vector{3, 6, 9});
  CHECK(trials_of(got).at(0).attempts == 1);
  CHECK(trials_of(got).at(1).stopped_by == stop_reason::patience);
}

TEST_CASE("only the last loop gets longer, with or without a checkpoint") {
  const support::scratch dir;
  drover::process_pool pool{with_workers(1)};
  const auto got = drover::sweep<warm_up_and_train>(pool, std::vector{true, false},
                                                    longer(dir.path(), {.epochs = 6}));
  CHECK((got[0].value == 402 && got[1].value == 402));

  drover::sweep_options options = longer(dir / "pruned", {.epochs = 6, .best = 2});
  options.asha = drover::asha{};
  const auto revived = drover::sweep<warm_up_and_train>(pool, std::vector{true, true}, options);
  CHECK((revived[1].attempts == 2 && revived[1].value == 402));
}

TEST_CASE("a wish to train longer can be lowered or withdrawn, and raised again") {
  const support::scratch dir;
  const std::vector<config> configs{{.lr = 1, .script = {{9, 8, 7, 6, -1}}}};
  const drover::sweep_options nine = longer(dir.path(), {.epochs = 9, .best = 1});
  CHECK(run(configs, nine, 2)[0].status == trial_status::failed);
  SECTION("lowered") { CHECK(run(configs, longer(dir.path(), {.epochs = 4}), 2).finished()); }
  SECTION("withdrawn") { CHECK(run(configs, in(dir.path()), 2).best().value->epochs == 4); }
  ::setenv("MENDED", "1", 1);
  const results mended = run(configs, nine, 2);
  ::unsetenv("MENDED");
  CHECK(mended.best().value->epochs == 9);
}

TEST_CASE("a wish to train longer that makes no sense is explained") {
  const support::scratch dir;
  CHECK_THROWS_WITH(run(four_rates(), longer(dir.path(), {.best = 1}), 1),
                    ContainsSubstring("needs epochs"));
  CHECK_THROWS_WITH(
      run(four_rates(), {.dir = dir.path(), .train_longer = {{.epochs = 2, .best = 1}}}, 1),
      ContainsSubstring("needs a metric"));
}

}  // namespace learner
