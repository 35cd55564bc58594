// Sweeps that use every feature at once, under real kills and in real shards.

#include <unistd.h>

#include <array>
#include <cstdio>
#include <optional>
#include <set>
#include <string_view>

#include <catch2/catch_session.hpp>

#include "support/rounds.hpp"
#include "sweep/subject.hpp"
#include "tuning/learner.hpp"

namespace learner {
namespace {

constexpr std::size_t searched = 12;

/// The folder's name says which sweep it holds. The shard comes from the environment.
results run_named(const fs::path& dir) {
  drover::sweep_options options{.dir = dir, .minimize = "loss", .quiet = true, .repeats = 2};
  options.train_longer = {.epochs = 10, .best = 2};
  if (dir.extension() == ".stacked") options.stack_size = 5;
  if (dir.stem() == "population") {
    return run(drover::pbt{rates(), {.members = 4, .interval = 2}}, options, 7, 2);
  }
  options.asha = drover::asha{.reduction = 2};
  options.patience = 3;
  return run(drover::tpe{rates(), {.trials = searched}}, options, 7, 2);
}

const results& unbroken_population() {
  static const results all = run_named(support::scratch() / "population");
  return all;
}

/// A trial finishes once, and once more if it is then chosen to train longer.
void require_each_end_once(const fs::path& dir) {
  std::string journals;
  for (const auto& each : fs::directory_iterator(dir / "journal")) {
    journals += drover::detail::read_text(each.path());
  }
  const std::size_t ends = support::occurrences(journals, R"("outcome":"completed")") +
                           support::occurrences(journals, R"("outcome":"pruned")");
  REQUIRE(ends == (drover::read_sweep<config>(dir).size() + 2) * 2);
}

/// It does not depend on the order in which trials ended.
void require_sound(const fs::path& dir) {
  const results got = drover::read_sweep<config, model>(dir);
  INFO(got.summary());
  REQUIRE(got.finished());
  for (const auto& [number, trial] : trials_of(got)) {
    require_true_weights(trial);
    require_no_saved_epoch_lost(dir, number);
  }
  require_each_end_once(dir);
  std::set<double> configs;
  for (const result& each : got) {
    configs.insert(each.config.lr);
    REQUIRE(each.repeats.at(0).epochs == each.repeats.at(1).epochs);
  }
  REQUIRE(std::ranges::count(got, 10, &result::epochs) == 2);
  if (dir.stem() == "population") return require_same(got, unbroken_population());
  REQUIRE((got.size() == searched && configs.size() == searched));
  REQUIRE(trials_of(got).rbegin()->first + 1 == 2 * searched);
}

}  // namespace

TEST_CASE("kills of a population, and of a pruned search, lose nothing and repeat nothing") {
  drover::generator random(16);
  for (const char* name : {"population", "search"}) {
    for (int left = support::rounds(15, 100); left > 0;) {
      ::alarm(240);  // the watchdog's limit is for each sweep
      const support::scratch dir;
      left -= support::finish_despite_kills(dir / name, left, random);
      require_sound(dir / name);
    }
  }
}

TEST_CASE("kills of the same in stacks lose nothing and repeat nothing") {
  drover::generator random(17);
  for (const char* name : {"population.stacked", "search.stacked"}) {
    for (int left = support::rounds(10, 50); left > 0;) {
      ::alarm(240);
      const support::scratch dir;
      left -= support::finish_despite_kills(dir / name, left, random, 120);
      require_sound(dir / name);
    }
  }
}

TEST_CASE("shards share a population or a search, though one is killed and another starts late") {
  for (const char* name : {"population", "search", "population.stacked", "search.stacked"}) {
    const support::scratch dir;
    std::array<std::optional<support::subject>, 3> shards;
    const auto start = [&](std::size_t index) {
      ::setenv("DROVER_SHARD", concat(index, "/3").c_str(), 1);
      shards.at(index).emplace(std::vector<std::string>{dir / name});
      ::unsetenv("DROVER_SHARD");
    };
    start(0);
    start(1);
    shards[0]->run_until([&] { return support::journal_of(dir / name).size() > 8000; });
    shards[0]->kill_tree();
    start(2);
    start(0);
    for (auto& each : shards) REQUIRE(each->wait() == 0);
    require_sound(dir / name);
  }
}

}  // namespace learner

int main(int argc, char** argv) try {
  drover::init(argc, argv);
  if (argc == 3 && std::string_view(argv[1]) == "subject") {
    learner::run_named(argv[2]);
    return 0;
  }
  return Catch::Session().run(argc, argv);
} catch (const std::exception& e) {
  std::fprintf(stderr, "%s\n", e.what());
  return 1;
}
