#include <map>
#include <string>
#include <vector>

#include <drover/os/descriptor.hpp>

#include "tuning/learner.hpp"

namespace learner {
namespace {

std::map<fs::path, std::pair<std::string, fs::file_time_type>> contents_of(const fs::path& dir) {
  std::map<fs::path, std::pair<std::string, fs::file_time_type>> all;
  for (const auto& entry : fs::recursive_directory_iterator(dir)) {
    all[entry] = {entry.is_regular_file() ? drover::detail::read_text(entry.path()) : "",
                  entry.last_write_time()};
  }
  return all;
}

/// Returns how its own sweep looks while it runs.
std::string look_at_own_sweep(drover::trial& trial, int /*unused*/) {
  const auto seen = drover::read_sweep<int>(trial.dir().parent_path().parent_path());
  return seen.finished() ? "finished" : concat(seen.size(), " so far");
}

}  // namespace

TEST_CASE("read_sweep gives what the sweep returned, and writes nothing") {
  const support::scratch dir;
  drover::sweep_options options = in(dir.path());
  std::swap(options.minimize, options.maximize);
  options.repeats = 2;
  const results returned = run(drover::pbt{rates(), {.members = 3}}, options, 3);
  std::ofstream(dir / "journal/shard-0.log", std::ios::app) << "a torn li";
  const auto before = contents_of(dir.path());

  const results read = drover::read_sweep<config, model>(dir.path());
  require_same(read, returned);
  CHECK(read.summary() == returned.summary());
  CHECK(read.best().number == returned.best().number);
  CHECK(read.best().best_model == returned.best().best_model);
  CHECK(read.best().schedule == returned.best().schedule);
  CHECK(drover::read_sweep<config>(dir.path()).best().score == returned.best().score);
  CHECK(contents_of(dir.path()) == before);
}

TEST_CASE("read_sweep knows that work remains, at whichever line the journal ends") {
  const support::scratch dir;
  SECTION("with a list") { run({{.lr = 0.1}, {.lr = 0.2}, {.lr = 0.3}}, in(dir.path()), 1); }
  SECTION("with tpe") { run(drover::tpe{rates(), {.trials = 3}}, in(dir.path()), 1); }
  SECTION("with training for longer") {
    drover::sweep_options options = in(dir.path());
    options.train_longer = {.epochs = 2, .best = 1};
    run({{.lr = 0.1}, {.lr = 0.2}}, options, 1);
  }
  const std::string journal = drover::detail::read_text(dir / "journal/shard-0.log");
  for (std::size_t size = 0; size != journal.size(); size = journal.find('\n', size) + 1) {
    INFO(journal.substr(0, size));
    dir.write("journal/shard-0.log", journal.substr(0, size));
    REQUIRE_FALSE(drover::read_sweep<config>(dir.path()).finished());
  }
  dir.write("journal/shard-0.log", journal);
  CHECK(drover::read_sweep<config>(dir.path()).finished());
}

TEST_CASE("read_sweep reads a sweep that is running, and refuses other types and folders") {
  const support::scratch dir;
  drover::process_pool pool{with_workers(1)};
  const auto got = drover::sweep<look_at_own_sweep>(pool, std::vector{7}, in(dir / "a"));
  CHECK(got[0].value == "1 so far");
  CHECK_THROWS_WITH(drover::read_sweep<config>(dir / "a"),
                    ContainsSubstring("config type is int32, not {lr: float64"));
  CHECK_THROWS_WITH((drover::read_sweep<int, double>(dir / "a")),
                    ContainsSubstring("returns is string, not float64"));
  CHECK_THROWS_WITH(drover::read_sweep<int>(dir / "b"), ContainsSubstring("holds no sweep"));
  CHECK_FALSE(fs::exists(dir / "b"));
}

}  // namespace learner
