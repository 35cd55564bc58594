#include <array>
#include <cmath>
#include <cstddef>
#include <string>
#include <vector>

#include <catch2/generators/catch_generators.hpp>

#include <drover/os/descriptor.hpp>

#include "tuning/learner.hpp"

namespace learner {
namespace {

drover::pbt<config> six_members() {
  return drover::pbt{rates(), {.members = 6, .interval = 2, .replaced_share = 0.34, .seed = 5}};
}

struct decaying {
  double lr = 0;
  double momentum = 0;
};

/// Halves the rate in each epoch, or both settings, and returns them.
decaying decay(drover::trial& trial, const decaying& c, bool both) {
  decaying now = c;
  trial.keep(now);
  for ([[maybe_unused]] const int epoch : trial.epochs(2)) {
    now = {.lr = now.lr / 2, .momentum = now.momentum / (both ? 2 : 1)};
    trial.report("loss", now.lr);
  }
  return now;
}

void turns_upward(drover::trial& trial, const config& /*c*/, double later) {
  trial.keep();
  for (const int epoch : trial.epochs(3)) {
    trial.report("loss", trial.number() > 0
                             ? 5
                             : std::array{1.0, later, later}.at(static_cast<std::size_t>(epoch)));
  }
}

double returns_its_score(drover::trial& trial, const config& c, int epochs) {
  model net;
  trial.keep(net);
  for ([[maybe_unused]] const int epoch : trial.epochs(epochs)) net.step(c.lr);
  return net.distance;
}

}  // namespace

TEST_CASE("forks of the best take the places of the worst, and train on with their own settings") {
  const support::scratch dir;
  const results got = run(six_members(), in(dir / "a"), 7);
  CHECK(got.finished());
  const auto trials = trials_of(got);
  REQUIRE(trials.size() == 6 + (3 * 2));
  std::map<int, std::vector<double>> losses;  // of the members after each ranked epoch
  for (const auto& [number, trial] : trials) {
    for (const int epoch : {2, 4, 6}) {
      if (trial.schedule.rbegin()->first < epoch && trial.epochs >= epoch) {
        losses[epoch].push_back(trial.metrics.at("loss").at(epoch));
      }
    }
  }
  for (auto& [epoch, values] : losses) {
    REQUIRE(values.size() == 6);
    std::ranges::sort(values);
  }
  for (const auto& [number, trial] : trials) {
    require_true_weights(trial);
    require_no_saved_epoch_lost(dir / "a", number);
    const std::map<int, double>& curve = trial.metrics.at("loss");
    CHECK((trial.stopped_by == stop_reason::replacement) == (trial.epochs < 7));
    if (trial.epochs < 7) CHECK(curve.at(trial.epochs) >= losses.at(trial.epochs)[4]);
    CHECK(trial.schedule.rbegin()->second == trial.config);
    REQUIRE(trial.parent.has_value() == (number >= 6));
    if (!trial.parent) continue;
    const int from = trial.schedule.rbegin()->first;
    const result& parent = trials.at(*trial.parent);
    CHECK(curve.at(from) == parent.metrics.at("loss").at(from));
    CHECK(curve.at(from) <= losses.at(from)[1]);
    CHECK(trial.value->seed == parent.value->seed);
    CHECK(trial.config.lr != parent.config.lr);
  }
  require_same(run(six_members(), in(dir / "b"), 7, 4), got);
  require_same(run(six_members(), in(dir / "a"), 7), got);
}

TEST_CASE("a fork that does no better keeps the model that earned its score") {
  const support::scratch dir;
  const std::vector<config> members{{.lr = 0.1, .script = {{1, 2, 3}}},
                                    {.lr = 0.1, .script = {{5}}}};
  const results got = run(drover::pbt{rates(), {.interval = 2}, members}, in(dir.path()), 3);
  const auto trials = trials_of(got);
  CHECK(trials.at(2).score == 1);
  CHECK(trials.at(2).best_model == dir / "trials/2/best.safetensors");
  CHECK(drover::detail::read_text(trials.at(2).best_model) ==
        drover::detail::read_text(trials.at(0).best_model));
}

TEST_CASE("the best of a population is the config that earned the score") {
  const support::scratch dir;
  // The first earns it, and then is replaced or diverges. Its fork outlives it, but does no better.
  drover::process_pool pool{with_workers(1)};
  const auto got = drover::sweep<turns_upward>(pool, drover::pbt{rates(), {.members = 2}},
                                               in(dir.path()), GENERATE(9.0, std::nan("")));
  REQUIRE(got[1].score == 1);
  CHECK(got.best().number == 0);
  CHECK(got.best().score == 1);
}

TEST_CASE("a population that could make no fork is an error") {
  const support::scratch dir;
  drover::process_pool pool{with_workers(1)};
  CHECK_THROWS_WITH(drover::sweep<returns_its_score>(pool, six_members(), in(dir / "a"), 5),
                    ContainsSubstring("Call trial.report in each epoch"));
  CHECK_THROWS_WITH(run(six_members(), in(dir / "b"), 2), ContainsSubstring("lower pbt_options"));
}

TEST_CASE("a member that fails or diverges is replaced, and holds up no other") {
  const support::scratch dir;
  const std::vector<config> members{{.lr = 0.1, .script = {{-1}}},
                                    {.lr = 0.1, .script = {{std::nan("")}}},
                                    {.lr = 0.1},
                                    {.lr = 0.01}};
  const auto trials = trials_of(run(drover::pbt{rates(), {}, members}, in(dir.path()), 2));
  REQUIRE(trials.size() == 6);
  CHECK(trials.at(0).status == trial_status::failed);
  CHECK((trials.at(1).status == trial_status::diverged && trials.at(1).epochs == 1));
  for (const std::size_t fork : {4U, 5U}) {
    CHECK((trials.at(fork).parent == 2 && trials.at(fork).status == trial_status::completed));
  }
}

TEST_CASE(
    "a fork scales a rate that its parent had lowered, and fails for any other such setting") {
  const support::scratch dir;
  const auto space = drover::search_space<decaying>{}
                         .uniform(&decaying::lr, 0.1, 1)
                         .uniform(&decaying::momentum, 0.1, 1);
  drover::process_pool pool{with_workers(1)};
  const drover::pbt population{space, {.members = 2}};
  const auto got = drover::sweep<decay>(pool, population, in(dir / "a"), false);
  const auto fork = std::ranges::find(got, 2U, [](const auto& each) { return each.number; });
  REQUIRE(fork != got.end());
  CHECK(fork->value->lr == fork->config.lr / 4);
  CHECK(fork->value->momentum == fork->config.momentum);
  CHECK_THAT(drover::sweep<decay>(pool, population, in(dir / "b"), true)[2].error,
             ContainsSubstring("this fork set momentum to"));
}

TEST_CASE("a fork starts again from its snapshot, and never from nothing") {
  const support::scratch dir;
  const std::vector<config> members{{.lr = 0.1, .script = {{1, -1}}}, {.lr = 0.1, .script = {{5}}}};
  const auto fork = [&] {
    return trials_of(run(drover::pbt{rates(), {}, members}, in(dir.path()), 2)).at(2);
  };
  REQUIRE_THAT(fork().error, ContainsSubstring("bad luck"));
  fs::remove_all(dir / "trials/2");
  fs::rename(dir / "snapshots", dir / "elsewhere");
  CHECK_THAT(fork().error, ContainsSubstring("the snapshot is missing or damaged"));

  fs::rename(dir / "elsewhere", dir / "snapshots");
  ::setenv("MENDED", "1", 1);
  const result mended = fork();
  ::unsetenv("MENDED");
  require_true_weights(mended);
  CHECK(fs::is_empty(dir / "snapshots"));
}

TEST_CASE("a population that makes no sense is explained") {
  const auto refusal = [](const drover::pbt_options& options, const char* reason) {
    CHECK_THROWS_WITH(drover::pbt(rates(), options), ContainsSubstring(reason));
  };
  refusal({.members = 1}, "from 2 to");
  refusal({.interval = 0}, "interval");
  refusal({.replaced_share = 0.6}, "at most 0.5");
  refusal({.factor = 0.8}, "above 1");
  refusal({.redraw_chance = 2}, "probability");
  const support::scratch dir;
  CHECK_THROWS_WITH(run(six_members(), {.dir = dir.path(), .minimize = "loss", .patience = 1}, 2),
                    ContainsSubstring("neither asha nor patience"));
}

}  // namespace learner
