// A folder is continued by a program that has been edited since.

#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <variant>
#include <vector>

#include <catch2/generators/catch_generators.hpp>

#include <drover/os/descriptor.hpp>

#include "tuning/learner.hpp"

namespace learner {

// NOLINTBEGIN(misc-use-internal-linkage): fields have names only in a type with linkage
enum class at_first : std::uint8_t { relu, tanh, count };
enum class prepended : std::uint8_t { gelu, relu, tanh, count };
enum class appended : std::uint8_t { relu, tanh, gelu, count };

struct sgd {
  double lr = 1;
};
struct adam {
  double lr = 1;
};

struct sized {
  double lr = 1;
  int batch = 32;
};
// NOLINTEND(misc-use-internal-linkage)

namespace {

template <class Config, class Value = double, class... Arguments>
Value nothing(drover::trial& /*trial*/, Config /*config*/, Arguments... /*arguments*/) {
  return {};
}

/// Its last loop runs to `Total` times the config, after a first one if that is negative.
template <int Total>
void counts(drover::trial& trial, int times) {
  int steps = 0;
  trial.keep(steps);
  if (times < 0) {
    for ([[maybe_unused]] const int epoch : trial.epochs(1)) ++steps;
  }
  for ([[maybe_unused]] const int epoch : trial.epochs(Total * std::abs(times))) {
    trial.report("loss", -++steps);
  }
}

template <auto Function, class Search, class... Arguments>
auto sweep_in(const drover::sweep_options& options, Search search, Arguments... arguments) {
  drover::process_pool pool{with_workers(1)};
  return drover::sweep<Function>(pool, search, options, arguments...);
}

}  // namespace

TEST_CASE("an enum whose numbers have changed their meaning is refused") {
  const support::scratch dir;
  const auto options = in(dir.path());
  const auto renamed = ContainsSubstring(R"(had "relu=0", which this program reads as "gelu=0")");
  SECTION("in a config") {
    sweep_in<nothing<at_first>>(options, std::vector{at_first::relu, at_first::tanh});
    CHECK_THROWS_WITH(sweep_in<nothing<prepended>>(
                          options, std::vector{prepended::gelu, prepended::relu, prepended::tanh}),
                      renamed);
    CHECK_THROWS_WITH(drover::read_sweep<prepended>(dir.path()), renamed);
    const std::vector more{appended::gelu, appended::relu, appended::tanh};
    CHECK(sweep_in<nothing<appended>>(options, more).size() == 3);
    CHECK(sweep_in<nothing<appended>>(options, more).finished());
  }
  SECTION("in an argument") {
    sweep_in<nothing<int, double, at_first>>(options, std::vector{1}, at_first::relu);
    CHECK_THROWS_WITH(
        (sweep_in<nothing<int, double, prepended>>(options, std::vector{1}, prepended::gelu)),
        renamed);
  }
  SECTION("in a value") {
    sweep_in<nothing<int, at_first>>(options, std::vector{1});
    CHECK_THROWS_WITH((sweep_in<nothing<int, prepended>>(options, std::vector{1})), renamed);
  }
}

TEST_CASE("so is a variant whose alternatives have changed places") {
  const support::scratch dir;
  using before = std::variant<sgd, adam>;
  using after = std::variant<adam, sgd>;
  sweep_in<nothing<before>>(in(dir.path()), std::vector<before>{sgd{}});
  CHECK_THROWS_WITH(sweep_in<nothing<after>>(in(dir.path()), std::vector<after>{adam{}}),
                    ContainsSubstring("sgd=0") && ContainsSubstring("adam=0"));
}

TEST_CASE("a search whose fixed settings have changed is refused, but its bounds may change") {
  const support::scratch dir;
  const auto search = [&](sized base, double high, std::size_t trials) {
    const auto space = drover::search_space<sized>(base).log_uniform(&sized::lr, 1e-3, high);
    return sweep_in<nothing<sized>>(
        in(dir.path()),
        drover::tpe{space, {.trials = trials, .start = {{.lr = 1e-3, .batch = 8}}}});
  };
  search({}, 1, 3);
  CHECK_THROWS_WITH(search({.batch = 256}, 1, 3),
                    ContainsSubstring(R"("batch":256)") && ContainsSubstring("not searched"));
  CHECK(search({.lr = 7}, 2e-3, 4).size() == 4);
}

TEST_CASE("a function that plans other epochs is refused, unless the old trials train longer") {
  const int sign = GENERATE(1, -1);
  const support::scratch dir;
  drover::sweep_options options = in(dir.path());
  sweep_in<counts<3>>(options, std::vector{sign});
  const std::string journal = drover::detail::read_text(dir / "journal/shard-0.log");
  CHECK_THROWS_WITH(sweep_in<counts<6>>(options, std::vector{sign, sign}),
                    ContainsSubstring("planned 3 epochs for trial 0, and now plans 6") &&
                        ContainsSubstring("train_longer"));
  CHECK((drover::detail::read_text(dir / "journal/shard-0.log") == journal));

  SECTION("a config may have a total of its own") {
    CHECK(sweep_in<counts<3>>(options, std::vector{sign, 2 * sign}).best().epochs == 6);
  }
  SECTION("train_longer evens them") {
    options.train_longer = {.epochs = 6};
    const auto got = sweep_in<counts<6>>(options, std::vector{sign, sign});
    CHECK((got[0].epochs == 6 && got[1].epochs == 6));
  }
}

TEST_CASE("results say which build of the program earned them") {
  const support::scratch dir;
  const auto first = sweep_in<counts<1>>(in(dir.path()), std::vector{1});
  CHECK_THAT(first[0].build, ContainsSubstring(concat(fs::file_size("/proc/self/exe"), " bytes")));
  CHECK_THAT(first.summary(), !ContainsSubstring("builds"));

  const fs::path program = fs::read_symlink("/proc/self/exe");
  const auto made = fs::last_write_time(program);
  fs::last_write_time(program, made + std::chrono::seconds(1));
  CHECK(sweep_in<counts<2>>(in(dir.path()), std::vector{1}).best().epochs == 1);  // nothing runs
  CHECK_THROWS_WITH(sweep_in<counts<2>>(in(dir.path()), std::vector{1, 2}),
                    ContainsSubstring("now plans 2"));
  const auto both = sweep_in<counts<1>>(in(dir.path()), std::vector{1, 2});
  fs::last_write_time(program, made);
  CHECK((both[1].build == first[0].build && both[0].build != first[0].build));
  CHECK_THAT(both.summary(), ContainsSubstring("from 2 builds"));
  CHECK_THAT(drover::detail::read_text(dir / "results.csv"),
             ContainsSubstring("program build") && ContainsSubstring(both[0].build));
}

}  // namespace learner
