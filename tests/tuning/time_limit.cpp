#include <chrono>
#include <cstdlib>
#include <thread>
#include <vector>

#include "tuning/learner.hpp"

namespace learner {
namespace {

/// Its second epoch lasts until the trial is told to stop, unless the folder has a file "go".
model stall(drover::trial& trial, const config& c, const fs::path& dir) {
  model net{.seed = trial.seed()};
  trial.keep(net);
  for (const int epoch : trial.epochs(4)) {
    while (epoch == 1 && !exists(dir / "go") && !drover::this_task::stop_requested()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    net.step(c.lr);
    trial.report("loss", net.distance);
    trial.save();
  }
  return net;
}

int plus_one(int number) { return number + 1; }

drover::sweep_options limited(const fs::path& dir, double limit) {
  drover::sweep_options options = in(dir);
  options.time_limit = drover::seconds(limit);
  return options;
}

}  // namespace

TEST_CASE("a time limit finishes a sweep and leaves the pool, and a larger one goes on exactly") {
  const support::scratch dir;
  const std::vector<config> configs{{.lr = 0.1}, {.lr = 0.01}, {.lr = 0.001}};
  drover::process_pool pool{with_workers(1)};
  CHECK(pool.submit<plus_one>(0).get() == 1);
  const auto run_for = [&](double limit) {
    return drover::sweep<stall>(pool, configs, limited(dir / "a", limit), dir.path());
  };

  const results cut = run_for(0.3);
  CHECK(cut.finished());
  CHECK(drover::read_sweep<config>(dir / "a").finished());
  CHECK_THAT(cut.summary(),
             ContainsSubstring("time limit of 0.3s") && !ContainsSubstring("failed"));
  CHECK(std::ranges::count(cut, trial_status::completed, &result::status) == 0);
  CHECK(pool.submit<plus_one>(1).get() == 2);

  dir.write("go", "");
  CHECK(run_for(0.3).summary() == cut.summary());
  const results rest = run_for(3600);
  CHECK_THAT(rest.summary(), !ContainsSubstring("time limit"));
  require_same(rest, drover::sweep<stall>(pool, configs, in(dir / "b"), dir.path()));
}

TEST_CASE("a search with no count of trials needs a limit, and gives up if all of them fail") {
  const support::scratch dir;
  CHECK_THROWS_WITH(run(drover::tpe{rates()}, in(dir / "a"), 1), ContainsSubstring("time_limit"));
  CHECK_THROWS_WITH(run(drover::tpe{rates()}, limited(dir / "a", 0), 1),
                    ContainsSubstring("above 0"));
  drover::sweep_options longer = limited(dir / "a", 0.2);
  longer.train_longer = {.epochs = 2};
  CHECK_THROWS_WITH(run(drover::tpe{rates()}, longer, 1), ContainsSubstring("never does"));
  CHECK(run(drover::tpe{rates()}, limited(dir / "a", 0.2), 1).finished());

  const auto doomed =
      drover::search_space<config>({.script = {{-1}}}).log_uniform(&config::lr, 1e-4, 1);
  const results failed = run(drover::tpe{doomed}, limited(dir / "b", 3600), 1);
  CHECK_FALSE(failed.finished());
  CHECK_THAT(failed.summary(), ContainsSubstring("20 failed"));
}

}  // namespace learner
