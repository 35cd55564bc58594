// A user's program and the folder that it left, both as they were at the first release. Neither may
// change: if this stops compiling or passing, so do users' programs. Beside the formats it pins all
// that a folder relies on: fingerprints, seeds, random configs and the order of an epoch's samples.

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <numeric>
#include <optional>
#include <stdexcept>
#include <string>
#include <tuple>
#include <unordered_set>
#include <variant>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <drover/drover.hpp>
#include <drover/sweep.hpp>

#include "support/stored_folder.hpp"

namespace first_release {

// NOLINTBEGIN(misc-use-internal-linkage): fields have names only in a type with linkage
enum class activation : std::uint8_t { relu, tanh };

struct config {
  double rate = 0;
  float dropout = 0;
  int width = 0;
  activation kind = activation::relu;
  std::optional<std::string> label = "caf\xc3\xa9, \"x\"";
  std::vector<int> layers{};

  friend bool operator==(const config&, const config&) = default;
};

struct outcome {
  std::uint64_t seed = 0;
  std::vector<std::int64_t> samples{};  // in the order in which they were seen
  std::size_t restored = 0;             // how many of them came from a checkpoint
  std::map<std::string, std::variant<int, std::tuple<bool, double>>> notes{};
  std::string bytes{};
  drover::shared_tensor tensor{};
};
// NOLINTEND(misc-use-internal-linkage)

namespace {

/// Trial 1 is pruned and 2 diverges. With UNFINISHED set, 3 fails within an epoch and 4 after one.
outcome train(drover::trial& trial, const config& c, drover::shared_tensor data,
              const std::string& name, const std::unordered_set<std::string>& /*long_list*/) {
  const std::size_t number = trial.number();
  const bool fails = std::getenv("UNFINISHED") != nullptr;
  drover::prefetch_queue batches{drover::rows(data),
                                 {.batch_size = 4, .shuffle = true, .seed = trial.seed()}};
  outcome all{.seed = trial.seed(), .notes = {{name, c.width}}, .tensor = data};
  drover::queue_position position;
  if (trial.keep(all, position)) batches.seek(position);
  all.restored = all.samples.size();
  for (const int epoch : trial.epochs(3)) {
    if (fails && number == 4 && epoch == 2) throw std::runtime_error("after an epoch");
    for (const auto& [samples] : batches.epoch(epoch)) {
      for (const std::int64_t each : samples.values<std::int64_t>()) all.samples.push_back(each);
      position = batches.position();
      if (fails && number == 3 && all.samples.size() == 20) {
        trial.save_mid_epoch();
        throw std::runtime_error("within an epoch");
      }
    }
    const double loss = number == 1 ? 100 : 20 - static_cast<double>(number) - epoch;
    trial.report("loss", number == 2 && epoch == 1 ? std::nan("") : loss);
    all.notes["last"] = std::tuple(true, -INFINITY);
    trial.save();
  }
  all.bytes = number == 0 ? std::string(5000, 'x') : "\xff";  // too long for the journal; not UTF-8
  return all;
}

auto run_sweep(const std::filesystem::path& dir, std::size_t trials) {
  std::vector<std::int64_t> numbers(12);
  std::iota(numbers.begin(), numbers.end(), 0);
  const auto configs = drover::random_search<config>(trials, 7)
                           .log_uniform(&config::rate, 1e-4, 1)
                           .uniform(&config::dropout, 0, 0.5)
                           .integer(&config::width, -100, 100)
                           .choice(&config::kind, {activation::relu, activation::tanh})
                           .choice(&config::layers, {{}, {8, 4}});
  drover::process_pool pool{{.workers = 1, .threads_per_worker = 1, .handle_signals = false}};
  return drover::sweep<train>(
      pool, configs,
      {.dir = dir,
       .minimize = "loss",
       .asha = drover::asha{.first_rung = 1, .reduction = 4},
       .seed = 3,
       .quiet = true},
      drover::arena().copy(numbers), std::string("width"),
      std::unordered_set{std::string(40, 'a'), std::string(40, 'b'), std::string()});
}

}  // namespace

TEST_CASE("a folder of each version is continued as if it had never stopped") {
  const support::stored_folder old(__FILE__, GENERATE("version_1", "version_2"));
  const auto got = run_sweep(old.path(), 6);
  const auto wanted = run_sweep(support::scratch().path(), 6);
  INFO(got.summary());
  REQUIRE(got.finished());
  REQUIRE(got.size() == 6);
  for (std::size_t rank = 0; rank != got.size(); ++rank) {
    const auto& is = got[rank];
    const auto& was = wanted[rank];
    CAPTURE(is.number);
    CHECK(is.attempts == std::array{1U, 1U, 1U, 2U, 2U, 1U}.at(is.number));
    CHECK(is.value->restored == std::array{0U, 0U, 0U, 20U, 24U, 0U}.at(is.number));
    CHECK(std::tie(is.number, is.config, is.status, is.score, is.epochs) ==
          std::tie(was.number, was.config, was.status, was.score, was.epochs));
    if (is.status != drover::trial_status::diverged) CHECK(is.metrics == was.metrics);
    CHECK(std::tie(is.value->seed, is.value->samples, is.value->notes, is.value->bytes) ==
          std::tie(was.value->seed, was.value->samples, was.value->notes, was.value->bytes));
    CHECK(is.value->tensor.values<std::int64_t>().back() == 11);
    CHECK(std::filesystem::exists(is.best_model));
  }
  CHECK(got[4].status == drover::trial_status::pruned);
  CHECK(got[5].status == drover::trial_status::diverged);
}

TEST_CASE("a position in a checkpoint means the same samples, for every order") {
  using samples = std::vector<std::int64_t>;
  const auto first_of = [](const auto& order, std::int64_t count) {
    samples all = drover::epoch_samples(order, count, 2, 5);
    all.resize(4);
    return all;
  };
  CHECK(first_of(drover::shuffled{}, 1 << 20) == samples{876845, 690681, 761688, 100883});
  CHECK(first_of(drover::shuffled{}, (1 << 20) + 1) == samples{277441, 60482, 536522, 894654});
  CHECK(first_of(drover::weighted(std::vector{1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0}, 10), 7) ==
        samples{1, 2, 2, 6});
  CHECK(first_of(drover::sharded{drover::shuffled{}, {.index = 1, .count = 3}}, 100) ==
        samples{82, 13, 80, 51});
}

TEST_CASE("store an unfinished sweep in the present format", "[.store]") {
  const support::scratch dir;
  ::setenv("UNFINISHED", "1", 1);
  REQUIRE_FALSE(run_sweep(dir.path(), 5).finished());
  support::store(dir);
}

}  // namespace first_release
