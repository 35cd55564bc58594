// Mistakes and mishaps around a sweep are named early, and cost no more than they must.

#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdio>
#include <fstream>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "support/forked.hpp"
#include "sweep/small_sweep.hpp"

namespace small_sweep {
namespace {

/// It gets past its second epoch only once the sweep has said something.
void awaits_warning(drover::trial& trial, int /*config*/, pid_t sweep) {
  for (const int epoch : trial.epochs(3)) {
    while (epoch == 1 && fs::file_size(concat("/proc/", sweep, "/fd/2")) == 0) ::usleep(1000);
    trial.report("val_loss", 1);
    trial.report("accuracy", 1);
  }
}

TEST_CASE("a metric that is not reported is named after the first epoch, with those that are") {
  const support::scratch dir;
  drover::sweep_options options = by_loss(dir.path());
  options.minimize = "valloss";
  options.task.timeout = drover::seconds(60);
  CHECK_THAT(
      said_during([&] { CHECK(run_on<awaits_warning>(options, {0}, ::getpid()).finished()); }),
      ContainsSubstring(R"(not reported "valloss" so far, only "accuracy", "val_loss")"));
}

void reports_seldom(drover::trial& trial, int level, int period) {
  for (const int epoch : trial.epochs(20)) {
    if ((epoch + 1) % period == 0) trial.report("loss", level);
  }
}

TEST_CASE("successive halving judges a trial at its first report from a rung on") {
  const support::scratch dir;
  drover::sweep_options options = by_loss(dir / "a");
  options.asha = drover::asha{};
  const auto results = run_on<reports_seldom>(options, {1, 2, 3}, 10);
  CHECK((results[0].epochs == 20 && results[1].epochs == 10 && results[2].epochs == 10));
  CHECK(results[2].status == trial_status::pruned);

  options.dir = dir / "b";
  CHECK_THAT(said_during([&] { run_on<reports_seldom>(options, {1, 2}, 20); }),
             ContainsSubstring("asha could not judge trial 0"));
}

double needs_data(drover::trial& trial, int config, int data) {
  double model = data;
  trial.keep(model);
  trial.save();
  if (data < 0) throw std::runtime_error("bad data");
  return model + config;
}

TEST_CASE("a folder that holds no result takes a new sweep, keeps the old one, and says so") {
  const support::scratch dir;
  const auto options = by_loss(dir.path());
  REQUIRE_FALSE(run_on<needs_data>(options, {0, 1}, -1).finished());
  said_during([&] { REQUIRE_FALSE(run_on<needs_data>(options, {2}, -1).finished()); });
  CHECK_THAT(said_during([&] { CHECK(run_on<needs_data>(options, {0, 1}, 5).best().score == 5); }),
             ContainsSubstring("no result, which is now in") && ContainsSubstring("replaced-2"));
  CHECK_THAT(drover::detail::read_text(dir / "replaced-1/logs/1.log"),
             ContainsSubstring("bad data"));
  CHECK_THROWS_WITH(run_on<needs_data>(options, {0, 1}, 6), ContainsSubstring("different sweep"));
}

void fails_oversize(drover::trial& trial, int size) {
  trial.report("size", size);
  throw std::runtime_error("too large");
}

TEST_CASE("a config that has failed is not within a bound that it broke") {
  const support::scratch dir;
  drover::sweep_options options = by_loss(dir.path());
  options.at_most = {{"size", 5}};
  CHECK_FALSE(run_on<fails_oversize>(options, {10})[0].within_bounds);
}

void deletes_folder(drover::trial& trial, int config, const fs::path& tally) {
  std::ofstream(tally, std::ios::app) << '.';
  if (config == 0) fs::remove_all(trial.dir() / "../../journal");  // as `rm -r` begins
}

TEST_CASE("a sweep whose folder is deleted stops at once") {
  const support::scratch dir;
  CHECK_THROWS_WITH(run_on<deletes_folder>(by_loss(dir / "a"), {0, 1, 2, 3, 4, 5, 6, 7}, dir / "n"),
                    ContainsSubstring("the folder was deleted"));
  CHECK(fs::file_size(dir / "n") <= 2);
}

/// Its worker gets SIGTERM after `steps` steps of every attempt.
int terminated(drover::trial& trial, int steps) {
  int done = 0;
  trial.keep(done);
  for ([[maybe_unused]] const int epoch : trial.epochs(1)) {
    for (int step = 0; done != 12; ++step, ++done) {
      if (step == steps) std::raise(SIGTERM);
      trial.interruption_point();
    }
  }
  return done;
}

TEST_CASE("a trial that is told to stop in every attempt fails, unless it gets further each time") {
  const support::scratch dir;
  drover::sweep_options options = by_loss(dir.path());
  options.minimize = "";
  const auto results = run_on<terminated>(options, {1, 0});
  CHECK((results[0].value == 12 && results[0].attempts == 12));
  CHECK((results[1].status == trial_status::failed && results[1].attempts == 5));
  CHECK_THAT(results[1].error, ContainsSubstring("SIGTERM in 5 attempts in a row"));
}

double floods_its_log(drover::trial& /*trial*/, int config) {
  if (config == 1) return 1;
  for (int i = 0; i != 101; ++i) std::puts(std::string(999, 'x').c_str());
  throw std::runtime_error("and then");
}

TEST_CASE("a trial that fails after its log has reached the limit on files fails alone") {
  const support::scratch dir;
  CHECK(support::forked([&] {
          ::close(STDOUT_FILENO);  // where the rest of the log goes
          ::close(STDERR_FILENO);
          support::lower_limit(RLIMIT_FSIZE, 100'000);
          const auto results = run_on<floods_its_log>(by_loss(dir.path()), {0, 1});
          return concat(to_string(results[0].status), ' ', to_string(results[1].status));
        }) == "completed failed");
}

/// Leaves a child behind that lives until the test lets go of a pipe.
struct forking_search {
  std::optional<int> ask() {
    if (child != 0) return std::nullopt;
    child = ::fork();
    if (child != 0) return 1;
    pipe.write = {};
    drover::detail::read_all(pipe.read.get());
    ::_exit(0);
  }
  static void tell(int /*config*/, double /*score*/) {}

  pid_t child = 0;
  drover::detail::pipe_ends pipe = drover::detail::make_pipe();
};

TEST_CASE("a child that was forked during a sweep does not keep its folder in use") {
  const support::scratch dir;
  forking_search search;
  drover::process_pool pool{{.workers = 1, .handle_signals = false}};
  drover::sweep<needs_data>(pool, search, by_loss(dir.path()), 1);
  CHECK_NOTHROW(run_on<needs_data>(by_loss(dir.path()), {1}, 1));
  search.pipe = {};
  ::waitpid(search.child, nullptr, 0);
}

double forks_and_goes_on(drover::trial& trial, int /*config*/) {
  double model = 1;
  trial.keep(model);
  const pid_t child = ::fork();
  if (child == 0) model = 2;
  if (child != 0) ::waitpid(child, nullptr, 0);
  if (child == 0) trial.save();
  return fs::exists(trial.dir() / "latest.safetensors") ? -1 : model;
}

TEST_CASE("a trial's forked child cannot save for it") {
  const support::scratch dir;
  CHECK(run_on<forks_and_goes_on>(by_loss(dir.path())).best().score == 1);
}

}  // namespace
}  // namespace small_sweep
