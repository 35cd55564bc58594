// What a space draws, and what it refuses.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <numeric>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <drover/sweep/search_space.hpp>

#include "model.hpp"

namespace searched {
namespace {

using Catch::Matchers::ContainsSubstring;
using drover::search_space;

template <class Config>
std::vector<Config> samples(const search_space<Config>& from, std::uint64_t count = 2000) {
  std::vector<Config> drawn;
  drawn.reserve(count);
  for (std::uint64_t i = 0; i != count; ++i) drawn.push_back(from.sample(drover::generator(i)));
  return drawn;
}

template <class Config>
std::set<Config> values_of(const search_space<Config>& from) {
  const std::vector<Config> drawn = samples(from);
  return {drawn.begin(), drawn.end()};
}

TEST_CASE("samples keep to their dimensions, and take all else from the bases") {
  for (const model& each : samples(everything(), 500)) {
    INFO(text(each));
    REQUIRE(allowed(each));
    REQUIRE(each.epochs == 9);
    REQUIRE(std::ranges::all_of(each.layers, [](const layer& l) { return l.note == "blank"; }));
    REQUIRE((each.schedule.index() == 1 || std::get<cosine>(each.schedule).restarts == 2));
  }
}

TEST_CASE("each dimension follows its distribution, apart from the others") {
  const std::vector<model> drawn = samples(everything());
  const auto about = [&](double share, auto holds) {
    return std::abs(static_cast<double>(std::ranges::count_if(drawn, holds)) / 2000 - share) < 0.04;
  };
  CHECK(about(0.25, [](const model& m) { return m.lr < 1e-4; }));
  CHECK(about(1.0 / 3, [](const model& m) { return m.dropout < 0.1F; }));
  CHECK(about(std::log(21) / std::log(2001), [](const model& m) { return m.batch <= 10; }));
  CHECK(about(0.2, [](const model& m) { return m.depth == 2; }));
  CHECK(about(1.0 / 3, [](const model& m) { return m.act == activation::tanh; }));
  CHECK(about(0.25, [](const model& m) { return m.momentum >= 0.5; }));
  CHECK(about(1.0 / 3, [](const model& m) { return m.layers.size() == 3; }));
  CHECK(about(0.5, [](const model& m) { return m.layers[0].width == m.layers.back().width; }));
  CHECK(about(0.25, [](const model& m) { return m.schedule.index() == 1 && m.lr < 1e-3; }));
  CHECK(about(3.0 / 7, [](const model& m) { return m.input.sigma < 0; }));
}

TEST_CASE("steps are the numbers that one would write, and reach both bounds") {
  constexpr std::identity itself;
  CHECK(values_of(search_space<double>{}.stepped(itself, -0.3, 0.4, 0.1)) ==
        std::set{-0.3, -0.2, -0.1, 0.0, 0.1, 0.2, 0.3, 0.4});
  CHECK(values_of(search_space<double>{}.stepped(itself, 1e-9, 1e-8, 4e-9)) ==
        std::set{1e-9, 5e-9, 9e-9});
  CHECK(values_of(search_space<float>{}.stepped(itself, 0, 0, 1)) == std::set{0.0F});
  CHECK(values_of(search_space<int>{}.log_integer(itself, 1, 4)) == std::set{1, 2, 3, 4});
  CHECK(values_of(search_space<bool>{}.integer(itself, false, true)) == std::set{false, true});

  constexpr std::int64_t least = std::numeric_limits<std::int64_t>::min();
  constexpr std::int64_t most = std::numeric_limits<std::int64_t>::max();
  CHECK(values_of(search_space<std::int64_t>{}.stepped(itself, least, most, most)) ==
        std::set<std::int64_t>{least, -1, most - 1});
}

TEST_CASE("reals keep six digits") {
  for (const double each : samples(search_space<double>{}.uniform(std::identity{}, 1, 9), 100)) {
    REQUIRE(each == std::round(each * 1e5) / 1e5);
  }
}

TEST_CASE("a list may be empty, and may hold numbers or other lists") {
  using row = std::vector<int>;
  const auto rows = search_space<row>{}.list(std::identity{}, 0, 2,
                                             search_space<int>{}.choice(std::identity{}, {4, 8}));
  CHECK(values_of(rows) == std::set<row>{{}, {4}, {8}, {4, 4}, {4, 8}, {8, 4}, {8, 8}});
  CHECK(values_of(search_space<std::vector<row>>{}.list(std::identity{}, 1, 2, rows)).size() ==
        7 + 7 * 7);
}

TEST_CASE("conditions nest, and those that exclude each other may share a field") {
  const space deep = space{}.integer(&model::depth, 1, 3);
  const space branches =
      space{{.batch = -1}}
          .choice(&model::optimizer, {"sgd", "adam", "lion"})
          .when(&model::optimizer, {"lion", "sgd"},
                deep.when(&model::depth, {3}, space{{.batch = -2}}.integer(&model::batch, 1, 1)))
          .when(&model::optimizer, {"adam"}, space{}.integer(&model::batch, 2, 2));
  std::set<std::string> seen;
  for (const model& m : samples(branches, 200)) {
    seen.insert(m.optimizer + ' ' + std::to_string(m.depth) + ' ' + std::to_string(m.batch));
  }
  CHECK(seen == std::set<std::string>{"adam 0 2", "lion 1 -1", "lion 2 -1", "lion 3 1", "sgd 1 -1",
                                      "sgd 2 -1", "sgd 3 1"});
  CHECK_THROWS_WITH(branches.when(&model::depth, {1}, space{}.integer(&model::batch, 5, 5))
                        .when(&model::optimizer, {"sgd"}, deep),
                    ContainsSubstring("one field twice"));
  CHECK_THROWS_WITH(branches.when(&model::batch, {1}, {}), ContainsSubstring("once"));
}

TEST_CASE("a dimension with nothing to draw from is refused") {
  const space none;
  CHECK_THROWS_WITH(none.uniform(&model::lr, 2, 1), ContainsSubstring("the lower first"));
  CHECK_THROWS_WITH(none.uniform(&model::lr, 0, INFINITY), ContainsSubstring("finite"));
  CHECK_THROWS_WITH(none.uniform(&model::dropout, 0, 1e39), ContainsSubstring("use a double"));
  CHECK_THROWS_WITH(none.log_uniform(&model::lr, 0, 1), ContainsSubstring("above zero"));
  CHECK_THROWS_WITH(none.log_integer(&model::batch, 0, 9), ContainsSubstring("above zero"));
  CHECK_THROWS_WITH(none.integer(&model::batch, 2, 1), ContainsSubstring("swap"));
  CHECK_THROWS_WITH(none.stepped(&model::batch, 1, 9, 0), ContainsSubstring("at least 1"));
  CHECK_THROWS_WITH(none.stepped(&model::lr, 0, 1, -0.1), ContainsSubstring("above zero"));
  CHECK_THROWS_WITH(none.stepped(&model::dropout, 0, 1, 1e-8), ContainsSubstring("too fine"));
  CHECK_THROWS_WITH(none.choice(&model::batch, {}), ContainsSubstring("at least one"));
  CHECK_THROWS_WITH(none.list(&model::layers, 2, 1, search_space<layer>{}),
                    ContainsSubstring("swap"));
}

TEST_CASE("a space in which a config could have two meanings is refused") {
  const space all = everything();
  const auto twice = ContainsSubstring("one field twice");
  CHECK_THROWS_WITH(all.uniform(&model::lr, 0, 1), twice);
  CHECK_THROWS_WITH(all.uniform(&model::momentum, 0, 1), twice);
  CHECK_THROWS_WITH(all.choice(&model::input, {{1, true}}), twice);
  CHECK_NOTHROW(all.choice([](model& m) -> auto& { return m.input.clipped; }, {false, true}));

  CHECK_THROWS_WITH(space{}.choice(&model::input, {{1, true}, {1, false}, {1, true}}),
                    ContainsSubstring("values 0 and 2"));
  CHECK_THROWS_WITH(space{}.choice(&model::lr, {NAN, 1, NAN}), ContainsSubstring("values 0 and 2"));
  CHECK_THROWS_WITH(space{}.choice(&model::layers, {{{1}}, {{1}, {1}}, {{1, "a"}}, {{1}, {1}}}),
                    ContainsSubstring("values 1 and 3"));
  CHECK_THROWS_WITH(space{}.choice(&model::schedule, {cosine{}, stairs{}, stairs{1}, stairs{1}}),
                    ContainsSubstring("values 2 and 3"));
  CHECK_THROWS_WITH(search_space<std::optional<int>>{}.choice(std::identity{},
                                                              {0, std::nullopt, 1, std::nullopt}),
                    ContainsSubstring("values 1 and 3"));
  CHECK_THROWS_WITH(
      space{}.one_of(&model::schedule, search_space<stairs>{}, search_space<stairs>{{2}}),
      ContainsSubstring("two spaces for one type"));
}

TEST_CASE("a condition that could never hold is refused") {
  const space all = everything();
  const space then = space{}.integer(&model::epochs, 1, 2);
  CHECK_THROWS_WITH(all.when(&model::optimizer, {"sgd", "Adam"}, then),
                    ContainsSubstring("value 1 of when"));
  CHECK_THROWS_WITH(all.when(&model::depth, {3}, then), ContainsSubstring("value 0 of when"));
  CHECK_THROWS_WITH(all.when(&model::depth, {}, then), ContainsSubstring("at least one"));
  const auto unsuitable = ContainsSubstring("add that dimension first");
  CHECK_THROWS_WITH(space{}.when(&model::depth, {0}, then), unsuitable);
  CHECK_THROWS_WITH(all.when(&model::lr, {0.1}, then), unsuitable);
  CHECK_THROWS_WITH(all.when(&model::schedule, {stairs{1}}, then), unsuitable);
}

TEST_CASE("a space past its limits is refused") {
  const auto item = search_space<layer>{}.integer(&layer::width, 1, 2);
  const space full = space{}.list(&model::layers, 999, 999, item);
  CHECK(full.sample(drover::generator(0)).layers.back().width != 0);
  CHECK_THROWS_WITH(full.uniform(&model::lr, 0, 1), ContainsSubstring("1000 dimensions"));
  CHECK_THROWS_WITH(space{}.list(&model::layers, 0, SIZE_MAX, item),
                    ContainsSubstring("fewer than 1000"));
  std::vector<int> many(1001);
  std::iota(many.begin(), many.end(), 0);
  CHECK_THROWS_WITH(space{}.choice(&model::batch, many), ContainsSubstring("1000 values"));
}

}  // namespace
}  // namespace searched
