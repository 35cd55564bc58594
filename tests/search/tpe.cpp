// TPE alone, and as a sweep drives it.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <drover/sweep/detail/run/adapters.hpp>
#include <drover/sweep/search.hpp>
#include <drover/sweep/tpe.hpp>

#include "model.hpp"

namespace searched {
namespace {

using Catch::Matchers::ContainsSubstring;
using drover::search_space;
using drover::tpe;
using drover::detail::trials::decode;
using drover::detail::trials::encode;

static_assert(drover::adaptive_search<tpe<model>, model>);

constexpr double no_score = std::numeric_limits<double>::quiet_NaN();

/// What a sweep has of a search.
template <class Config>
auto in_sweep(tpe<Config>& search, const drover::sweep_options& options = {}) {
  return drover::detail::trials::search_access::supply_from<Config>(search, options);
}

template <class Config>
std::optional<Config> ask_for(tpe<Config>& search, std::size_t number) {
  const auto config = in_sweep(search).ask(number);
  return config ? std::optional(decode<Config>(*config)) : std::nullopt;
}

template <class Config>
void adopt(tpe<Config>& search, const Config& config) {
  in_sweep(search).adopt(encode(config));
}

void tell_pruned(tpe<double>& search, double config, double score, int epochs) {
  in_sweep(search).tell(encode(config), {.score = score, .epochs = epochs});
}

double loss(const model& m) {
  return std::abs(std::log10(m.lr) + 2) + (m.act == activation::gelu ? 0 : 0.5) +
         (m.optimizer == "sgd" ? std::abs(m.momentum - 0.8) : 0.7) +
         std::abs(m.layers.back().width - 48) / 32.0;
}

/// Asks and tells until the search ends, and returns its configs.
template <class Config, class Score>
std::vector<Config> run(tpe<Config> search, Score score) {
  std::vector<Config> given;
  while (const std::optional<Config> next = search.ask()) {
    given.push_back(*next);
    search.tell(recorded(*next), score(*next));
  }
  return given;
}

template <class Config>
std::vector<std::string> texts(const std::vector<Config>& configs) {
  std::vector<std::string> all(configs.size());
  std::ranges::transform(configs, all.begin(), text<Config>);
  return all;
}

template <class Config>
std::size_t distinct(const std::vector<Config>& configs) {
  const std::vector<std::string> all = texts(configs);
  return std::set(all.begin(), all.end()).size();
}

search_space<double> unit_line() { return search_space<double>{}.uniform(std::identity{}, 0, 1); }

/// Of 40 searches that `inform` has told something, the share whose next choice satisfies `holds`.
template <class Config, class Inform, class Holds>
double share_of_choices(const search_space<Config>& within, Inform inform, Holds holds) {
  double count = 0;
  for (std::uint64_t seed = 0; seed != 40; ++seed) {
    tpe search{within, {.trials = 1000, .seed = seed}};
    inform(search);
    if (holds(search.ask().value())) ++count;
  }
  return count / 40;
}

/// Thirty points, evenly along the unit line.
std::vector<double> along_the_line() {
  std::vector<double> points(30);
  for (double i = 0.5; double& each : points) each = i++ / 30;
  return points;
}

TEST_CASE("tpe finds better configs than a random search, and keeps to the space") {
  int wins = 0;
  for (std::uint64_t seed = 0; seed != 10; ++seed) {
    const auto given = run(tpe{everything(), {.trials = 80, .seed = seed}}, loss);
    REQUIRE((given.size() == 80 && std::ranges::all_of(given, allowed)));
    const drover::random_search random(everything(), 80, seed);
    if (loss(std::ranges::min(given, {}, loss)) < loss(std::ranges::min(random, {}, loss))) ++wins;
  }
  CHECK(wins >= 9);
}

TEST_CASE("a seed decides the configs, and maximising is minimising the negative") {
  const auto first = texts(run(tpe{everything(), {.trials = 25, .seed = 1}}, loss));
  CHECK(first != texts(run(tpe{everything(), {.trials = 25, .seed = 2}}, loss)));

  const auto gain = [](const model& m) { return -loss(m); };
  CHECK(first == texts(run(tpe{everything(), {.trials = 25, .seed = 1, .maximize = true}}, gain)));
  CHECK(first != texts(run(tpe{everything(), {.trials = 25, .seed = 1}}, gain)));
}

TEST_CASE("a sweep's direction holds for the scores that were told before it, too") {
  const auto inform = [](tpe<double>& search) {
    for (const double x : along_the_line()) search.tell(x, x);
    in_sweep(search, {.maximize = "accuracy"});
  };
  CHECK(share_of_choices(unit_line(), inform, [](double x) { return x > 0.7; }) > 0.9);
}

TEST_CASE("tpe sees values that are good only together") {
  const auto square =
      search_space<cosine>{}.uniform(&cosine::floor, 0, 1).integer(&cosine::restarts, 0, 99);
  const auto on_the_diagonal = [](const cosine& c) { return (c.floor < 0.5) == (c.restarts < 50); };
  const auto inform = [&](tpe<cosine>& search) {
    for (const cosine& each : drover::random_search(square, 100)) {
      search.tell(each, on_the_diagonal(each) ? 0 : 1);
    }
  };
  CHECK(share_of_choices(square, inform, on_the_diagonal) > 0.9);
}

TEST_CASE("tpe gives each config of a finite space once, and then nothing") {
  const space small =
      space{}
          .choice(&model::optimizer, {"sgd", "adam"})
          .when(&model::optimizer, {"sgd"}, space{}.stepped(&model::momentum, 0.1, 0.3, 0.1))
          .list(&model::layers, 0, 2, search_space<layer>{}.log_integer(&layer::width, 1, 4))
          .uniform(&model::lr, 0.1, 0.1);
  constexpr std::size_t size = (3 + 1) * (1 + 4 + 4 * 4);
  const auto by_size = [](const model& m) { return static_cast<double>(m.layers.size()); };
  for (std::uint64_t seed = 0; seed != 3; ++seed) {
    const auto given = run(tpe{small, {.trials = 1000, .seed = seed}}, by_size);
    CHECK((given.size() == size && distinct(given) == size));
  }
  CHECK(run(tpe{space{}, {.trials = 5}}, by_size).size() == 1);

  const auto nine_floats = search_space<float>{}.uniform(std::identity{}, 1, 1 + 0x1p-20);
  const auto floats = run(tpe{nine_floats, {.trials = 100}}, [](float x) { return double{x}; });
  CHECK((floats.size() == 9 && distinct(floats) == 9));
}

TEST_CASE("tpe repeats nothing while no trial has ended, or all have failed") {
  const auto hundred = search_space<int>{}.integer(std::identity{}, 1, 100);
  tpe search{hundred, {.trials = 1000}};
  std::vector<int> running;
  while (const std::optional<int> next = search.ask()) running.push_back(*next);
  CHECK((running.size() == 100 && distinct(running) == 100));
  CHECK(distinct(run(tpe{hundred, {.trials = 1000}}, [](int) { return no_score; })) == 100);
}

TEST_CASE("a long search remembers its oldest good trials") {
  tpe search{unit_line(), {.trials = 2000}};
  for (const double x : along_the_line()) search.tell(0.9 + x / 10, 0);
  for (const double x : drover::random_search(unit_line(), 1500)) search.tell(x, 1 + x);
  CHECK(search.ask().value() > 0.8);
}

TEST_CASE("tpe keeps away from trials that are running or have failed") {
  const auto two_valleys = [](tpe<double>& search) {
    for (const double x : along_the_line()) search.tell(x, std::abs(std::abs(x - 0.5) - 0.25));
  };
  const auto left = [](double x) { return x < 0.5; };
  const auto crowding = [&](double centre, auto add) {
    return [=](tpe<double>& search) {
      two_valleys(search);
      for (const double x : along_the_line()) add(search, centre + (x - 0.5) / 5);
    };
  };
  const auto start = [](tpe<double>& search, double x) { adopt(search, x); };
  const auto fail = [](tpe<double>& search, double x) { search.tell(x, no_score); };
  CHECK(share_of_choices(unit_line(), crowding(0.25, start), left) < 0.1);
  CHECK(share_of_choices(unit_line(), crowding(0.75, start), left) > 0.9);
  CHECK(share_of_choices(unit_line(), crowding(0.25, fail), left) < 0.1);
  CHECK(share_of_choices(unit_line(), crowding(0.75, fail), left) > 0.9);
}

TEST_CASE("pruned trials rank after the others, by their epochs and then by their scores") {
  const auto high = [](double x) { return x > 0.7; };
  const auto share_after = [&](auto end) {
    const auto inform = [&](tpe<double>& search) {
      for (const double x : along_the_line()) end(search, x);
    };
    return share_of_choices(unit_line(), inform, high);
  };
  CHECK(share_after([&](auto& search, double x) {
          high(x) ? search.tell(x, 2 - x) : tell_pruned(search, x, x, 9);
        }) > 0.9);
  CHECK(share_after([](auto& search, double x) {
          tell_pruned(search, x, x, static_cast<int>(x * 10));
        }) > 0.9);
  CHECK(share_after([](auto& search, double x) { tell_pruned(search, x, -x, 3); }) > 0.9);
  CHECK(share_after([&](auto& search, double x) {
          high(x) ? tell_pruned(search, x, -x, 1) : search.tell(x, no_score);
        }) > 0.9);
}

TEST_CASE("given configs come first, as they are, and only once") {
  model mine = everything().sample(drover::generator(5));
  mine.lr = 0.0123456789;
  mine.epochs = 3;
  const std::vector start{mine, everything().sample(drover::generator(6))};
  const auto given = run(tpe{everything(), {.trials = 4, .start = start}}, loss);
  REQUIRE(distinct(given) == 4);
  CHECK(texts(std::vector{given[0], given[1]}) == texts(start));

  const auto four = search_space<int>{}.integer(std::identity{}, 1, 4);
  const tpe fresh{four, {.trials = 9, .start = {3, 1, 4}}};
  const auto any = [](int) { return 0.0; };
  tpe informed = fresh;
  informed.tell(1, 0);
  CHECK(run(informed, any) == std::vector{3, 4, 2});

  tpe copy = fresh;
  CHECK(ask_for(copy, 3) == 2);
  CHECK(ask_for(copy, 1) == 1);
  adopt(copy, 4);
  CHECK(ask_for(copy, 2) == std::nullopt);
}

TEST_CASE("a search that is told an earlier run's trials goes on as that run would have") {
  const tpe fresh{everything(), {.trials = 30, .seed = 3}};
  const std::vector<model> whole = run(fresh, loss);
  for (const std::ptrdiff_t done : {4, 21}) {
    std::vector before(whole.begin(), whole.begin() + done);
    tpe resumed = fresh;
    for (const model& each : before) adopt(resumed, recorded(each));
    std::ranges::reverse(before);
    for (const model& each : before) resumed.tell(recorded(each), loss(each));
    CHECK(texts(run(resumed, loss)) == texts(std::vector(whole.begin() + done, whole.end())));
  }
}

TEST_CASE("copies that know the same trials choose different configs") {
  tpe known{everything(), {.trials = 24}};
  for (const model& each : drover::random_search(everything(), 20)) known.tell(each, loss(each));
  std::vector<model> chosen;
  for (std::size_t number = 20; number != 25; ++number) {
    tpe copy = known;
    if (const auto next = ask_for(copy, number)) chosen.push_back(*next);
  }
  CHECK((chosen.size() == 4 && distinct(chosen) == 4));
}

TEST_CASE("configs from outside the space inform it, and take no place in it") {
  tpe search{everything(), {.trials = 20}};
  for (int i = 0; i != 12; ++i) {
    search.tell({.lr = i % 2 == 0 ? no_score : -1, .batch = -i, .optimizer = "lion"}, i);
  }
  const auto given = run(search, loss);
  CHECK((given.size() == 8 && std::ranges::all_of(given, allowed)));

  tpe evens{search_space<int>{}.stepped(std::identity{}, 2, 6, 2), {.trials = 9}};
  for (const int each : {0, 3, 4, 9}) evens.tell(each, 0);
  CHECK(distinct(run(evens, [](int) { return 0.0; })) == 2);

  const auto inform = [](tpe<double>& line) {
    for (const double x : along_the_line()) line.tell(x * 1.5, x * 1.5 > 1 ? 0 : 1 + x);
  };
  CHECK(share_of_choices(unit_line(), inform, [](double x) { return x > 0.7; }) > 0.9);
}

TEST_CASE("options that cannot be followed are refused") {
  const auto make = [](const drover::tpe_options<double>& options) {
    return tpe{unit_line(), options};
  };
  CHECK_THROWS_WITH(make({.trials = 1, .start = {0, 1}}), ContainsSubstring("raise .trials"));
  CHECK_THROWS_WITH(make({.trials = 5, .start = {0, 2}}),
                    ContainsSubstring("config 1") && ContainsSubstring("outside the space"));
  CHECK_THROWS_WITH(make({.trials = 5, .start = {0, 1, 0}}),
                    ContainsSubstring("config 2") && ContainsSubstring("an earlier one"));
}

}  // namespace
}  // namespace searched
