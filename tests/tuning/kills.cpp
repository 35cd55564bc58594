// Sweeps that use every feature at once, under real kills and in several copies.

#include <unistd.h>

#include <cstdio>
#include <deque>
#include <set>
#include <string_view>

#include <catch2/catch_session.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "simulator/variable.hpp"
#include "support/rounds.hpp"
#include "sweep/subject.hpp"
#include "tuning/learner.hpp"

namespace learner {
namespace {

constexpr std::size_t searched = 12;

/// The folder's name says which sweep it holds.
results run_named(const fs::path& dir) {
  drover::sweep_options options{.dir = dir, .minimize = "loss", .quiet = true, .repeats = 2};
  options.train_longer = {.epochs = 10, .best = 2};
  if (dir.extension() == ".stacked") options.stack_size = 5;
  if (dir.stem() == "population") {
    return run(drover::pbt{rates(), {.members = 4, .interval = 2}}, options, 7, 2);
  }
  if (dir.stem() == "grid") return run(drover::random_search(rates(), searched), options, 7, 2);
  options.asha = drover::asha{.reduction = 2};
  if (dir.stem() == "front") {
    options.also_minimize = {"rate"};
    ::setenv("REPORTS_RATE", "1", 1);
  }
  options.patience = 3;
  return run(drover::tpe{rates(), {.trials = searched}}, options, 7, 2);
}

const results& unbroken_population() {
  static const results all = run_named(support::scratch() / "population");
  return all;
}

const results& unbroken_grid() {
  static const results all = run_named(support::scratch() / "grid");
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
  if (dir.stem() == "grid") return require_same(got, unbroken_grid());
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

TEST_CASE("copies that are killed and added at seeded moments end each trial once") {
  const simulator::variable stale("LD_PRELOAD", GENERATE(as<std::string>{}, "", STALE_ATTRIBUTES));
  drover::generator random(18);
  for (const char* name :
       {"grid", "population", "search", "front", "population.stacked", "search.stacked"}) {
    CAPTURE(name);
    for (int left = support::rounds(4, 100); left > 0;) {
      ::alarm(240);
      const support::scratch dir;
      const auto lines = [&] {
        std::ptrdiff_t count = 0;
        for (int slot = 0; slot != 8; ++slot) {
          count += std::ranges::count(
              drover::detail::read_text(dir / name / concat("journal/shard-", slot, ".log")), '\n');
        }
        return count;
      };
      std::deque<support::subject> copies;
      for (int started = 0; started != 2; ++started)
        copies.emplace_back(std::vector<std::string>{dir / name});
      for (; left > 0; --left) {
        const auto enough = lines() + random.below(60);
        if (!copies.back().run_until([&] { return lines() >= enough; })) break;
        const auto among_the_last =
            static_cast<std::size_t>(random.below(std::min<std::int64_t>(std::ssize(copies), 3)));
        copies[copies.size() - 1 - among_the_last].kill_tree();
        copies.emplace_back(std::vector<std::string>{dir / name});
      }
      for (support::subject& each : copies)
        REQUIRE((each.wait() == 0 || WTERMSIG(each.wait()) == SIGKILL));
      require_sound(dir / name);
    }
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
