// The moves of population-based training.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <set>
#include <string>
#include <variant>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <drover/sweep/search_space.hpp>

#include "model.hpp"

namespace searched {
namespace {

using Catch::Matchers::ContainsSubstring;
using drover::search_space;

template <class Value>
std::set<Value> moves(const search_space<Value>& within, const Value& from, double redraw = 0) {
  std::set<Value> reached;
  for (std::uint64_t seed = 0; seed != 100; ++seed) {
    reached.insert(within.perturb(from, drover::generator(seed), 1.25, redraw));
  }
  return reached;
}

TEST_CASE("a real is multiplied or divided, within its bounds, and can leave zero") {
  const auto line = search_space<double>{}.uniform(std::identity{}, -10, 10);
  CHECK(moves(line, 2.0) == std::set{1.6, 2.5});
  CHECK(moves(line, -2.0) == std::set{-2.5, -1.6});
  CHECK(moves(line, 9.0) == std::set{7.2, 10.0});
  CHECK(moves(line, 10.0) == std::set{8.0});
  CHECK(moves(line, 50.0) == std::set{8.0});
  CHECK(moves(line, 0.0) == std::set{-0.5, 0.4});
  CHECK(moves(search_space<float>{}.log_uniform(std::identity{}, 1e-4, 0.1), 0.1F) ==
        std::set{0.08F});
}

TEST_CASE("an integer or a stepped number moves by a step at least, and stays on its steps") {
  constexpr std::identity itself;
  const auto whole = search_space<int>{}.integer(itself, -1, 200);
  CHECK(moves(whole, 100) == std::set{80, 125});
  CHECK(moves(whole, 1) == std::set{0, 2});
  CHECK(moves(whole, -1) == std::set{0});
  CHECK(moves(search_space<int>{}.log_integer(itself, 1, 110), 100) == std::set{80, 110});
  CHECK(moves(search_space<int>{}.stepped(itself, 8, 256, 8), 128) == std::set{104, 160});
  CHECK(moves(search_space<double>{}.stepped(itself, 0, 0.5, 0.1), 0.2) == std::set{0.1, 0.3});
  CHECK(moves(search_space<int>{}.integer(itself, 3, 3), 3) == std::set{3});

  constexpr std::uint64_t most = std::numeric_limits<std::uint64_t>::max();
  const auto near_the_top = moves(search_space<std::uint64_t>{}.integer(itself, 0, most), most - 1);
  CHECK((near_the_top.size() == 2 && *near_the_top.begin() > most / 2));
}

TEST_CASE("a choice goes to a neighbour, unless it is drawn afresh or is not among the values") {
  using names = std::set<std::string>;
  const auto letters = search_space<std::string>{}.choice(std::identity{}, {"a", "b", "c", "d"});
  CHECK(moves<std::string>(letters, "c") == names{"b", "d"});
  CHECK(moves<std::string>(letters, "a") == names{"b"});
  CHECK(moves<std::string>(letters, "a", 1) == names{"a", "b", "c", "d"});
  CHECK(moves<std::string>(letters, "z") == names{"a", "b", "c", "d"});
}

TEST_CASE("a dimension is drawn afresh as often as asked") {
  const auto line = search_space<double>{}.uniform(std::identity{}, 0, 10);
  int afresh = 0;
  for (std::uint64_t seed = 0; seed != 2000; ++seed) {
    const double moved = line.perturb(1, drover::generator(seed), 2, 0.25);
    afresh += moved != 0.5 && moved != 2 ? 1 : 0;
  }
  CHECK(std::abs(afresh - 500) < 70);
}

TEST_CASE("a long walk stays in the space, and keeps the fields that are not searched") {
  const space all = everything();
  model now = all.sample(drover::generator(0));
  now.epochs = 77;
  now.input.clipped = true;
  now.layers[0].note = "mine";
  std::set<std::string> shapes;
  for (std::uint64_t seed = 0; seed != 500; ++seed) {
    auto* const smooth = std::get_if<cosine>(&now.schedule);
    if (smooth) smooth->restarts = 5;
    const model next = all.perturb(recorded(now), drover::generator(seed), 1.2, 0.3);
    INFO(text(next));
    REQUIRE(allowed(next));
    REQUIRE((next.epochs == 77 && next.input.clipped && next.layers[0].note == "mine"));
    REQUIRE((next.layers.size() == 1 || next.layers.back().note == "blank"));
    if (const auto* const still = std::get_if<cosine>(&next.schedule)) {
      REQUIRE(still->restarts == (smooth ? 5 : 2));
    }
    now = next;
    shapes.insert(now.optimizer + std::to_string(now.layers.size() * 10 + now.schedule.index()));
  }
  CHECK(shapes.size() == 2 * 3 * 2);
}

TEST_CASE("a config from outside the space is moved into it") {
  const model stray{.lr = NAN, .dropout = 5, .batch = -4, .optimizer = "lion"};
  for (std::uint64_t seed = 0; seed != 50; ++seed) {
    REQUIRE(allowed(everything().perturb(stray, drover::generator(seed), 1.2, 0)));
  }
}

TEST_CASE("a factor that moves nothing and a probability that is none are refused") {
  const drover::generator random(0);
  CHECK_THROWS_WITH(everything().perturb({}, random, 0.8, 0), ContainsSubstring("above 1"));
  CHECK_THROWS_WITH(everything().perturb({}, random, 1.2, 25), ContainsSubstring("from 0 to 1"));
}

}  // namespace
}  // namespace searched
