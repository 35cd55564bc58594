// Folders with repeats, forks, verdicts and an extension, as they were first written. Edit neither
// them nor the function that wrote them.

#include <cstdlib>
#include <filesystem>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <drover/sweep.hpp>

#include "support/stored_folder.hpp"

namespace first_tuning {
namespace {

/// Returns the sum of its epochs' rates. With UNFINISHED set, it fails in its fourth epoch.
int train(drover::trial& trial, int rate) {
  int sum = 0;
  trial.keep(sum, rate);
  for (const int epoch : trial.epochs(3)) {
    if (epoch == 3 && std::getenv("UNFINISHED") != nullptr) throw std::runtime_error("not yet");
    sum += rate;
    trial.report("sum", sum + trial.repeat());
  }
  return sum;
}

auto run_sweep(const std::filesystem::path& dir, const std::string& kind) {
  drover::process_pool pool{{.workers = 1, .threads_per_worker = 1, .handle_signals = false}};
  drover::sweep_options options{.dir = dir,
                                .maximize = "sum",
                                .quiet = true,
                                .repeats = 2,
                                .train_longer = {{.epochs = 5, .best = 1}}};
  if (kind == "population") {
    const auto rates = drover::search_space<int>{}.integer(std::identity{}, 1, 99);
    return drover::sweep<train>(pool, drover::pbt{rates, {.interval = 2}, {30, 10}}, options);
  }
  options.asha = drover::asha{};
  return drover::sweep<train>(pool, std::vector{30, 10}, options);
}

}  // namespace

TEST_CASE("a stored population, and a stored pruned sweep, are read and continued") {
  const std::string kind = GENERATE("population", "pruned");
  const support::stored_folder dir(__FILE__, kind);
  CHECK_FALSE(drover::read_sweep<int>(dir.path()).finished());
  const auto got = run_sweep(dir.path(), kind);
  REQUIRE(got.finished());
  CHECK(got.size() == (kind == "population" ? 3 : 2));
  const auto& best = got.best();
  const int sum = best.parent ? (2 * 30) + (3 * best.config) : 5 * 30;
  CHECK((best.value == sum && best.score == sum + 0.5));
  CHECK(best.metrics.at("sum").size() == 5);
  CHECK(got[got.size() - 1].stopped_by ==
        (kind == "population" ? drover::stop_reason::replacement : drover::stop_reason::asha));
}

TEST_CASE("store those sweeps, unfinished, in the present format", "[.store]") {
  ::setenv("UNFINISHED", "1", 1);
  for (const char* kind : {"population", "pruned"}) {
    const support::scratch dir;
    REQUIRE_FALSE(run_sweep(dir.path(), kind).finished());
    support::store(dir);
    std::filesystem::rename("stored", kind);
  }
}

}  // namespace first_tuning
