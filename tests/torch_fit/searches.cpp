// A fit is a sweep like any other.

#include <algorithm>
#include <cstdlib>
#include <set>
#include <vector>

#include <catch2/catch_approx.hpp>

#include "subject.hpp"
#include "support/python.hpp"

namespace fitting {

TEST_CASE("each fold stops by itself, and keeps its best epoch") {
  const support::scratch dir;
  const table data(90);
  const Tensor y = data.signal + (2 * torch::randn({90}));
  const results got = fit({{.width = 64, .epochs = 500, .patience = 4}},
                          divided({data.x, y}, {.folds = 5}), in(dir.path()));
  const std::vector<int>& best = got[0].value->best_epochs;
  CHECK(std::set(best.begin(), best.end()).size() > 1);
  CHECK(got[0].epochs == std::ranges::max(best) + 4);
  CHECK(got.model().metrics().at("val_loss") == Catch::Approx(*got[0].score).epsilon(1e-4));
}

TEST_CASE("each optimiser and schedule learns, in its own way") {
  using enum drover::schedule_kind;
  const support::scratch dir;
  const table data;
  const results got = fit({{},
                           {.schedule = cosine},
                           {.schedule = one_cycle},
                           {.lr = 0.3, .epochs = 30},
                           {.lr = 0.3, .epochs = 30, .schedule = plateau},
                           {.optimiser = drover::optimiser_kind::sgd}},
                          divided({data.x, data.y}, {.folds = 1}), in(dir.path()));
  std::set<double> scores;
  for (const auto& each : got) scores.insert(each.score.value_or(1));
  CHECK(scores.size() == 6);
  CHECK(*scores.rbegin() < 0.1);
}

TEST_CASE("a refit's rate falls though it has no scores to find a plateau in") {
  const support::scratch dir;
  const table data;
  const auto folds = divided({data.x, data.y});
  const results got = fit({{.lr = 0.3, .epochs = 40, .schedule = drover::schedule_kind::plateau}},
                          folds, in(dir.path()));
  CHECK(rmse(drover::refit<make>(pool(), got.best(), folds).predict(data.x), data.y) <
        2 * got.model().metrics().at("val_rmse"));
}

TEST_CASE("a trial whose latest model is not saved yet gives the one that is") {
  const support::scratch dir;
  const table data;
  const auto folds = divided({data.x, data.y});
  const results early = fit({{.epochs = 1}}, folds, in(dir / "early"));
  fs::copy_file(early[0].best_model, fit({{.epochs = 3}}, folds, in(dir / "late"))[0].best_model,
                fs::copy_options::overwrite_existing);
  CHECK(drover::read_fit<make>(dir / "late")
            .ensemble()
            .predict(data.x)
            .equal(early.model().predict(data.x)));
}

TEST_CASE("a config is pruned by its folds together, and keeps the model of its score") {
  const support::scratch dir;
  const table data;
  drover::sweep_options options = in(dir.path());
  options.asha = drover::asha{.reduction = 2};
  const auto space =
      drover::search_space<config>({.epochs = 8}).log_uniform(&config::lr, 1e-5, 0.1);
  const results got = drover::fit<make>(pool(), drover::tpe{space, {.trials = 12}},
                                        divided({data.x, data.y}), options);
  REQUIRE(got.finished());
  CHECK_THAT(got.summary(), ContainsSubstring("by asha"));
  for (std::size_t rank = 0; rank != got.size(); ++rank) {
    CHECK(got[rank].attempts == 1);
    CHECK(got.model(rank).metrics().at("val_loss") ==
          Catch::Approx(*got[rank].score).epsilon(1e-4));
  }
}

TEST_CASE("a population's forks go on from their parents' folds, at their own rates") {
  const support::scratch dir;
  const table data;
  const auto space =
      drover::search_space<config>({.epochs = 9}).log_uniform(&config::lr, 1e-4, 0.01);
  const results got = drover::fit<make>(pool(), drover::pbt{space, {.members = 4, .interval = 3}},
                                        divided({data.x, data.y}), in(dir.path()));
  INFO(got.summary());
  REQUIRE(got.finished());
  CHECK(std::ranges::any_of(got, [](const auto& each) { return each.parent.has_value(); }));
  for (std::size_t rank = 0; rank != got.size(); ++rank) {
    CHECK(got.model(rank).metrics().at("val_loss") ==
          Catch::Approx(*got[rank].score).epsilon(1e-4));
  }
}

TEST_CASE("a fit trains for longer in a later run as it would in the same one") {
  const support::scratch dir;
  const table data;
  const auto folds = divided({data.x, data.y});
  drover::sweep_options options = in(dir / "a");
  fit({{.dropout = 0.1, .epochs = 2}}, folds, options);
  options.train_longer = {.epochs = 5};
  const results longer = fit({{.dropout = 0.1, .epochs = 2}}, folds, options);
  options.dir = dir / "b";
  CHECK(longer[0].epochs == 5);
  CHECK(longer.model().predict(data.x).equal(
      fit({{.dropout = 0.1, .epochs = 2}}, folds, options).model().predict(data.x)));
}

TEST_CASE("a fit trades its loss against its weights, and an ensemble keeps the bounds") {
  const support::scratch dir;
  const table data;
  drover::sweep_options options = in(dir.path());
  options.also_minimize = {"weights"};
  options.at_most = {{"weights", 100}, {"val_mae", 100}};
  const results got = fit({{.width = 1}, {.width = 8}, {.lr = 1e-3, .width = 16}, {.width = 32}},
                          divided({data.x, data.y}), options);
  REQUIRE(got.pareto_front().size() == 2);
  CHECK(got.pareto_front().back().other_values.at("weights") == 6);
  CHECK_THAT(got.ensemble().describe(), !ContainsSubstring("width=32"));
}

TEST_CASE("a config that diverges at once has no model, and the others have theirs") {
  const support::scratch dir;
  const table data;
  const results got = fit({{.lr = 1e30, .optimiser = drover::optimiser_kind::sgd}, {}},
                          divided({data.x, data.y}), in(dir.path()));
  CHECK(got[1].status == drover::trial_status::diverged);
  CHECK_THROWS_WITH(got.model(1), ContainsSubstring("no such model"));
  CHECK(rmse(got.ensemble().predict(data.x), data.y) < 15);
}

TEST_CASE("the page shows the folds, the predictions, the baselines and a best value at an edge") {
  const char* const chromium = std::getenv("DROVER_TEST_CHROMIUM");
  if (chromium == nullptr || *chromium == '\0') SKIP("DROVER_TEST_CHROMIUM is not set");
  const support::scratch dir;
  const table data;
  drover::sweep_options options = in(dir / "numbers");
  options.also_minimize = {"weights"};
  fit({{.lr = 1e-4, .width = 8}, {.lr = 1e-3, .width = 32}, {.lr = 1e-2}},
      divided({data.x, data.y}), options);
  fit({{.loss = "classes", .lr = 1e-4}, {.loss = "classes"}, {.loss = "classes", .lr = 30}},
      divided({data.x, torch::where(data.signal > 0, 7, -1)}), in(dir / "classes"));
  support::run_python({"-B", SUITE_FOLDER "/check_page.py", chromium, dir.path()});
}

}  // namespace fitting
