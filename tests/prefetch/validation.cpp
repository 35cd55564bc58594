// How cross_validation divides samples, and what it learns of each training part.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <numeric>
#include <set>
#include <utility>
#include <vector>

#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <drover/arena.hpp>
#include <drover/prefetch.hpp>

namespace validation_tests {
namespace {

using Catch::Matchers::ContainsSubstring;
using drover::cross_validation;
using numbers = std::vector<double>;
using samples = std::vector<std::int64_t>;

drover::shared_tensor shared(const numbers& values, const drover::shape& sizes = {-1}) {
  return drover::arena().copy(drover::tensor_ref(values).reshape(sizes));
}

template <class Draw>
numbers drawn(std::int64_t count, Draw draw) {
  numbers all(static_cast<std::size_t>(count));
  for (double& each : all) each = static_cast<double>(draw());
  return all;
}

numbers noise(std::int64_t count, std::uint64_t seed = 1) {
  return drawn(count, [random = drover::generator(seed)]() mutable { return random.uniform(); });
}

/// How many of these samples have each value.
std::map<double, int> tally(const numbers& values, const samples& chosen) {
  std::map<double, int> counts;
  for (const std::int64_t each : chosen) ++counts[values.at(static_cast<std::size_t>(each))];
  return counts;
}

/// As scikit-learn's KFold and its kin do.
void require_each_held_out_once(const drover::validated<>& data, std::int64_t count) {
  samples all(static_cast<std::size_t>(count));
  std::iota(all.begin(), all.end(), 0);
  samples held_out;
  for (int fold = 0; fold != data.folds(); ++fold) {
    samples both = data.validation(fold);
    held_out.insert(held_out.end(), both.begin(), both.end());
    for (const std::int64_t each : data.train(fold)) both.push_back(each);
    std::ranges::sort(both);
    REQUIRE(both == all);
  }
  std::ranges::sort(held_out);
  REQUIRE(held_out == all);
}

}  // namespace

TEST_CASE("folds are even in size and in each class, to within one sample") {
  drover::generator random(GENERATE(range(0U, 30U)));
  const std::int64_t count = 30 + random.below(200);
  const int folds = 2 + static_cast<int>(random.below(6));
  const numbers labels =
      drawn(count, [&] { return std::min(random.below(9), random.below(9)) - 1; });
  const auto data = cross_validation(drover::rows(shared(noise(count)), shared(labels)),
                                     {.folds = folds, .seed = random()});
  require_each_held_out_once(data, count);
  for (int fold = 0; fold != folds; ++fold) {
    CHECK(std::abs(static_cast<double>(data.validation(fold).size()) -
                   (static_cast<double>(count) / folds)) < 1);
    auto held = tally(labels, data.validation(fold));
    for (const double label : std::set(labels.begin(), labels.end())) {
      CHECK(std::abs(held[label] -
                     (static_cast<double>(std::ranges::count(labels, label)) / folds)) < 1);
    }
  }
}

TEST_CASE("five positives in a hundred are in every part") {
  numbers labels(100);
  std::fill_n(labels.begin() + 40, 5, 1);
  const auto data = cross_validation(drover::rows(shared(noise(100)), shared(labels)),
                                     {.folds = GENERATE(1, 5), .seed = GENERATE(range(0U, 20U))});
  for (int fold = 0; fold != data.folds(); ++fold) {
    CHECK(tally(labels, data.validation(fold)) == std::map<double, int>{{0, 19}, {1, 1}});
  }
}

TEST_CASE("a group stays in one part, and the parts are as even as the groups allow") {
  drover::generator random(GENERATE(range(0U, 20U)));
  const numbers groups = drawn(300, [&] { return std::min(random.below(40), random.below(40)); });
  const auto data = cross_validation(drover::rows(shared(noise(300)), shared(noise(300, 2))),
                                     {.folds = 4, .groups = shared(groups)});
  require_each_held_out_once(data, 300);
  for (int fold = 0; fold != 4; ++fold) {
    const auto trained = tally(groups, data.train(fold));
    for (const auto& [group, size] : tally(groups, data.validation(fold)))
      CHECK_FALSE(trained.contains(group));
    CHECK(std::abs(std::ssize(data.validation(fold)) - 75) <= 3);
  }
}

TEST_CASE("windows walk forward in equal stretches, with a gap, and alike for any length") {
  const std::int64_t length = GENERATE(1, 9, 40);
  const auto data = cross_validation(
      drover::windows(shared(noise(240)), {.length = length, .horizon = 2}), {.folds = 3});
  REQUIRE(data.walks_forward());
  const std::int64_t reach = length + 1;  // from a window's first step to its target
  for (int fold = 0; fold != 3; ++fold) {
    const samples held_out = data.validation(fold);
    CHECK(held_out.size() == 40);
    CHECK(held_out.front() + reach == 120 + (40 * fold));
    CHECK(data.train(fold).front() == 0);
    CHECK(data.train(fold).back() + reach == held_out.front() - 1);
  }
}

TEST_CASE("windows that lie apart walk forward too") {
  CHECK(cross_validation(drover::windows(shared(noise(240)), {.length = 3, .stride = 8}))
            .walks_forward());
}

TEST_CASE("samples with one time stay together, and a fold trains only on earlier times") {
  drover::generator random(1);
  const numbers times = drawn(200, [&] { return random.below(30); });
  const auto data = cross_validation(drover::rows(shared(noise(200)), shared(noise(200, 2))),
                                     {.folds = 3, .groups = shared(times), .walk_forward = true});
  for (int fold = 0; fold != 3; ++fold) {
    CHECK(tally(times, data.train(fold)).rbegin()->first <
          tally(times, data.validation(fold)).begin()->first);
  }
}

TEST_CASE("windows that were cut beforehand share no step across parts, in whatever order") {
  const numbers series = noise(700);
  const std::size_t stride = GENERATE(1U, 3U);
  std::vector<std::size_t> starts(200);
  for (std::size_t i = 0; i != starts.size(); ++i) starts[i] = i * stride;
  std::ranges::shuffle(starts, drover::generator(1));
  if (stride == 1) starts.resize(GENERATE(200U, 160U, 100U));  // as train_test_split leaves them
  if (GENERATE(false, true)) std::ranges::sort(starts);
  numbers x;
  for (const std::size_t start : starts) x.insert(x.end(), &series[start], &series[start + 20]);
  const std::int64_t count = std::ssize(starts);
  const auto all = drover::rows(shared(x, {count, 20, 1}), shared(noise(count, 2)));
  CHECK(cross_validation(drover::subset(all, 0, count - 5)).walks_forward());
  const auto data = cross_validation(all, {.folds = 2});
  const numbers first_steps(starts.begin(), starts.end());
  for (int fold = 0; fold != 2; ++fold) {
    CHECK(tally(first_steps, data.train(fold)).rbegin()->first + 20 <=
          tally(first_steps, data.validation(fold)).begin()->first);
  }
}

TEST_CASE("lag tables and panels keep their order, with a gap between the parts") {
  const bool newest_first = GENERATE(false, true);
  const std::int64_t members = GENERATE(1, 5);
  const numbers series = noise(members * 112);
  numbers x;
  for (std::int64_t row = 0; row != 100 * members; ++row) {
    for (std::int64_t lag = 0; lag != 12; ++lag) {
      x.push_back(
          series[static_cast<std::size_t>(row + (members * (newest_first ? 11 - lag : lag)))]);
    }
  }
  const auto data = cross_validation(
      drover::rows(shared(x, {-1, 12}), shared(noise(100 * members))), {.folds = 2});
  CHECK(data.train(0).front() == 0);
  CHECK(data.validation(0).front() - data.train(0).back() == (11 * members) + 1);
  CHECK(data.validation(1).back() == (100 * members) - 1);
}

TEST_CASE("a part of some windows is a series, with the last values known") {
  const auto all = drover::windows(shared(noise(400)), {.length = 3, .stride = 8});
  const auto data = cross_validation(drover::subset(all, 10, 40));
  CHECK(data.walks_forward());
  CHECK(data.plan.last_known.value().values<double>()[0] == noise(400)[82]);
}

TEST_CASE("a column of ids does not make a table a series") {
  drover::generator random(1);
  const std::int64_t columns = GENERATE(2, 3);
  numbers x = drawn(300 * columns, [&] { return random.below(300); });
  for (std::int64_t row = 0; row != 300; ++row)
    x[static_cast<std::size_t>(row * columns)] = static_cast<double>(row);
  CHECK_FALSE(cross_validation(drover::rows(shared(x, {300, columns}), shared(noise(300))))
                  .walks_forward());
}

TEST_CASE("channels that come before the steps have a scale each") {
  numbers x = noise(1600);
  const auto dim = [&] {
    return cross_validation(drover::rows(shared(x, {100, 2, 8}), shared(noise(100))))
        .plan.feature_dims[0];
  };
  CHECK(dim() == 1);
  for (std::size_t i = 0; i != x.size(); ++i) x[i] *= i % 16 < 8 ? 1 : 1000;
  CHECK(dim() == 0);
}

TEST_CASE("a table of few distinct values is not taken for a series") {
  drover::generator random(GENERATE(range(0U, 200U)));
  const std::int64_t columns = 2 + random.below(20);
  const std::int64_t count = 16 << random.below(7);
  const std::int64_t values = 2 + random.below(5);
  const auto x =
      shared(drawn(count * columns, [&] { return random.below(values); }), {count, columns});
  CHECK_FALSE(cross_validation(drover::rows(x, shared(noise(count)))).walks_forward());
}

TEST_CASE("no statistic of a held-out part reaches a fold's scales") {
  const bool as_series = GENERATE(false, true);
  numbers x = noise(120);
  const auto divide = [&] {
    return as_series
               ? cross_validation(drover::windows(shared(x, {120, 1}), {.length = 5}), {.folds = 3})
               : cross_validation(drover::rows(shared(x, {120, 1}), shared(x)), {.folds = 3});
  };
  const auto before = divide();
  for (const std::int64_t sample : before.validation(1)) {
    for (std::int64_t step = 0; step != (as_series ? 6 : 1); ++step)
      x[static_cast<std::size_t>(sample + step)] = 1e6;
  }
  const auto after = divide();
  for (const std::size_t field : {0U, 1U}) {
    CHECK(after.plan.measured.scales[1][field].mean == before.plan.measured.scales[1][field].mean);
    CHECK(after.plan.measured.scales[1][field].stddev ==
          before.plan.measured.scales[1][field].stddev);
    CHECK(after.plan.measured.scales[2][field].mean[0] > 1000);
  }
}

TEST_CASE("a column that varies only by rounding is constant, and a small signal is not") {
  numbers x;
  for (int i = 0; i != 100; ++i) x.insert(x.end(), {i % 2 == 0 ? 0.3 : 0.1 + 0.2, 1e9 + (i % 2)});
  const auto data = cross_validation(drover::rows(shared(x, {100, 2}), shared(noise(100))));
  const auto& scale = data.plan.measured.scales.back().front();
  CHECK(scale.stddev[0] == 1);
  CHECK(scale.stddev[1] == Catch::Approx(0.5));
}

TEST_CASE("data that cannot be divided says why") {
  numbers x = noise(40);
  const auto table = drover::rows(shared(x, {20, 2}), shared(noise(20)));
  const auto refusal = [&](const drover::validation_options& options) {
    return cross_validation(table, options);
  };
  CHECK_THROWS_WITH(refusal({.folds = 0}), ContainsSubstring("from 1 to 100"));
  CHECK_THROWS_WITH(refusal({.folds = 21}), ContainsSubstring("fewer folds"));
  CHECK_THROWS_WITH(refusal({.groups = shared(x)}), ContainsSubstring("each of the 20 samples"));
  CHECK_THROWS_WITH(refusal({.groups = shared(numbers(20))}),
                    ContainsSubstring("more data or groups"));
  CHECK_THROWS_WITH(refusal({.held_out = 0.3}), ContainsSubstring("set folds to 1"));
  CHECK_THROWS_WITH(cross_validation(drover::windows(x, {.length = 3}), {.walk_forward = false}),
                    ContainsSubstring("windows overlap"));
  x[15] = NAN;
  CHECK_THROWS_WITH(cross_validation(drover::rows(shared(x, {20, 2}), shared(noise(20)))),
                    ContainsSubstring("the input of sample 7 has nan at [1]"));
}

}  // namespace validation_tests
