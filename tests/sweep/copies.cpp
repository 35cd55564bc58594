// Several copies on one folder, each a thread with a pool of its own.

#include <poll.h>
#include <sys/inotify.h>
#include <sys/stat.h>

#include <barrier>
#include <filesystem>
#include <fstream>
#include <future>
#include <latch>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include <catch2/catch_test_macros.hpp>

#include <drover/sweep.hpp>
#include <drover/sweep/detail/store/journal.hpp>

#include "small_sweep.hpp"

namespace {
namespace copies {

using namespace small_sweep;

void reports(drover::trial& trial, int config) { trial.report("loss", config); }

TEST_CASE("of two different sweeps that start together, one is refused") {
  for (int round = 0; round != 10; ++round) {
    const support::scratch dir;
    std::barrier together(2);
    const auto finishes = [&](unsigned seed) {
      drover::process_pool pool{{.workers = 1, .handle_signals = false}};
      drover::sweep_options options = by_loss(dir.path());
      options.seed = seed;
      together.arrive_and_wait();
      try {
        return drover::sweep<reports>(pool, std::vector{0, 1, 2}, options).finished();
      } catch (const drover::error&) {
        return false;
      }
    };
    auto first = std::async(std::launch::async, finishes, 1);
    const bool second = finishes(2);
    CHECK(first.get() != second);
  }
}

/// It chooses nothing until the page has been written.
struct slow_search {
  std::optional<int> ask() {
    while (!exists(dir / "report.html")) {
      const drover::detail::unique_fd events(::inotify_init1(IN_CLOEXEC));
      ::inotify_add_watch(events.get(), dir.c_str(), IN_CREATE | IN_MOVED_TO);
      pollfd change{.fd = events.get(), .events = POLLIN, .revents = 0};
      if (!exists(dir / "report.html") && ::poll(&change, 1, 60'000) == 0) return std::nullopt;
    }
    return asked++ == 0 ? std::optional(1) : std::nullopt;
  }
  static void tell(int /*config*/, double /*score*/) {}

  fs::path dir;
  int asked = 0;
};

TEST_CASE("the page is written while a search has the turn to choose") {
  const support::scratch dir;
  drover::process_pool pool{{.workers = 1, .handle_signals = false}};
  CHECK(drover::sweep<reports>(pool, slow_search{dir.path()}, by_loss(dir.path())).size() == 1);
}

/// Once there is a named pipe, trial 0 waits at it for trial 3.
void meets(drover::trial& trial, int config, const fs::path& pipe) {
  if (!exists(pipe)) throw std::runtime_error("no pipe");
  for ([[maybe_unused]] const int epoch : trial.epochs(1)) trial.report("loss", config);
  if (config == 0) const std::ifstream waits(pipe);
  if (config == 3) const std::ofstream arrives(pipe);
}

TEST_CASE("a copy that joins shares the retries of a run, and must have the same list") {
  const support::scratch dir;
  drover::sweep_options options = by_loss(dir / "run");
  const std::vector configs{0, 1, 2, 3};
  REQUIRE_FALSE(run_on<meets>(options, configs, dir / "pipe").finished());
  REQUIRE(::mkfifo((dir / "pipe").c_str(), 0600) == 0);

  std::promise<void> began;
  drover::sweep_options watched = options;
  watched.on_report = [&](const drover::trial_event& event) {
    if (event.trial == 0) began.set_value();
  };
  auto first =
      std::async(std::launch::async, [&] { return run_on<meets>(watched, configs, dir / "pipe"); });
  began.get_future().wait();
  CHECK_THROWS_WITH(run_on<meets>(options, {0, 1, 4, 2, 3}, dir / "pipe"),
                    ContainsSubstring("has other configs"));
  CHECK(run_on<meets>(options, configs, dir / "pipe").finished());
  CHECK(first.get().finished());
}

struct setting {
  double x = 0;
};

void waits_for_pipe(drover::trial& trial, setting config, const fs::path& folder) {
  for ([[maybe_unused]] const int epoch : trial.epochs(1)) trial.report("loss", config.x);
  if (trial.number() < 2) const std::ifstream waits(folder / std::to_string(trial.number()));
}

TEST_CASE("copies take over the trial of one that came and went unseen") {
  using namespace drover::detail::trials;
  const support::scratch dir;
  for (const char* pipe : {"0", "1"}) REQUIRE(::mkfifo((dir / pipe).c_str(), 0600) == 0);
  std::latch busy(2);
  const auto finishes = [&] {
    drover::process_pool pool{{.workers = 1, .handle_signals = false}};
    drover::sweep_options options = by_loss(dir / "run");
    options.on_report = [&](const drover::trial_event& event) {
      if (event.trial < 2) busy.count_down();
    };
    drover::tpe search{drover::search_space<setting>{}.uniform(&setting::x, 0, 1), {.trials = 3}};
    return drover::sweep<waits_for_pipe>(pool, search, options, dir.path()).finished();
  };
  auto first = std::async(std::launch::async, finishes);
  auto second = std::async(std::launch::async, finishes);
  busy.wait();
  journal_writer unseen(journal_file(dir / "run", 2), 0);
  unseen.append(trial_record{.trial = 2, .config = encode(setting{0.5})});
  unseen.append(attempt_record{.trial = 2, .attempt = 1});
  unseen.flush();
  for (const char* pipe : {"0", "1"}) const std::ofstream arrives(dir / pipe);
  CHECK(first.get());
  CHECK(second.get());
}

}  // namespace copies
}  // namespace
