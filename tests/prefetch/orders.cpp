#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <drover/prefetch.hpp>

#include "prefetch/helpers.hpp"

using namespace helpers;
using Catch::Matchers::ContainsSubstring;
using drover::epoch_samples;

namespace {

/// Admits 300 more samples each epoch.
struct curriculum {
  static indices arrange(std::int64_t /*samples*/, std::int64_t epoch,
                         drover::generator& /*random*/) {
    return count_up(0, 2 + 300 * epoch);
  }
};

template <drover::sample_order Order>
void check_against_a_queue(const Order& order) {
  drover::prefetch_queue queue{numbers{400}, {.batch_size = 64, .seed = 5, .threads = 2}, order};
  for (const std::int64_t epoch : {0, 1}) {
    CHECK(column<std::int64_t>(queue.epoch(epoch)) == epoch_samples(order, 400, epoch, 5));
  }
}

}  // namespace

TEST_CASE("an order alone gives the samples that a queue visits") {
  check_against_a_queue(drover::sequential{});
  check_against_a_queue(drover::shuffled{});
  check_against_a_queue(drover::weighted(count_up(0, 400), 1000));
  check_against_a_queue(drover::sharded{drover::shuffled{}, {.index = 1, .count = 3}});
  check_against_a_queue(drover::sharded{drover::block_shuffled{7, 3}, {.index = 1, .count = 3}});
  check_against_a_queue(curriculum{});
  CHECK(epoch_samples(drover::sequential{}, 5, 7) == count_up(0, 5));
}

TEST_CASE("a shuffle visits every sample once, anew each epoch") {
  constexpr std::int64_t table = drover::detail::permutation::largest_table;
  const std::int64_t size = GENERATE_COPY(as<std::int64_t>{}, 0, 1, 2, 1000, table + 1);
  const indices order = epoch_samples(drover::shuffled{}, size, 0);
  std::vector<char> seen(order.size());
  for (const std::int64_t sample : order) seen.at(static_cast<std::size_t>(sample)) = 1;
  CHECK(std::ranges::count(seen, 1) == size);
  if (size == 1000) CHECK(epoch_samples(drover::shuffled{}, size, 1) != order);
}

TEST_CASE("every arrangement of a small shuffle is equally likely") {
  std::map<indices, int> counts;
  for (int epoch = 0; epoch != 12000; ++epoch)
    ++counts[epoch_samples(drover::shuffled{}, 4, epoch)];
  REQUIRE(counts.size() == 24);
  double chi_squared = 0;
  for (const auto& [order, count] : counts) chi_squared += std::pow(count - 500, 2) / 500;
  CHECK(chi_squared < 57);  // 23 degrees of freedom: one chance in 10,000
}

TEST_CASE("neighbours in a huge shuffle are independent, and it takes no memory") {
  const std::int64_t size = GENERATE(as<std::int64_t>{}, 1'500'000, 3'000'000'000'000);
  drover::generator random(3);
  const auto order = drover::shuffled::arrange(size, 0, random);
  std::array<int, 256> high{};
  std::array<int, 256> low{};
  for (std::int64_t i = 0; i != 51200; i += 2) {
    ++high.at(static_cast<std::size_t>(order[i] * 16 / size * 16 + order[i + 1] * 16 / size));
    ++low.at(static_cast<std::size_t>(order[i] % 16 * 16 + order[i + 1] % 16));
  }
  for (const auto& counts : {high, low}) {
    double chi_squared = 0;
    for (const int count : counts) chi_squared += std::pow(count - 100, 2) / 100;
    CHECK(chi_squared < 348);  // 255 degrees of freedom: one chance in 10,000
  }
}

TEST_CASE("a shuffle by blocks visits every sample once") {
  drover::generator random(4);
  for (int round = 0; round != 300; ++round) {
    const std::int64_t size = random.below(1 + random.below(600));
    const auto any = [&](std::int64_t most) {
      return random.below(10) == 0 ? INT64_MAX : 1 + random.below(most);
    };
    const drover::block_shuffled order{.block_size = any(40), .blocks = any(6)};
    CAPTURE(size, order.block_size, order.blocks);
    indices visited = epoch_samples(order, size, round);
    std::ranges::sort(visited);
    REQUIRE(visited == count_up(0, size));
  }
}

TEST_CASE("a shuffle by blocks mixes a few at a time, and leaves no small group for the end") {
  // 17 blocks make groups of 6, 6 and 5, not 8, 8 and 1.
  const drover::block_shuffled order{.block_size = 100, .blocks = 8};
  const indices visited = epoch_samples(order, 1700, 0);
  CHECK(epoch_samples(order, 1700, 1) != visited);
  for (const auto& [begin, end] : {std::pair{0, 600}, {600, 1200}, {1200, 1700}}) {
    const std::set group(visited.begin() + begin, visited.begin() + end);
    const auto runs = std::ranges::count_if(
        group, [&](std::int64_t sample) { return !group.contains((sample + 1) % 1700); });
    CHECK((runs > 1 && runs <= (end - begin) / 100));
    // Samples from any one block would be within 100 of each other.
    const auto [least, most] =
        std::minmax_element(visited.begin() + end - 20, visited.begin() + end);
    CHECK(*most - *least > 100);
  }
}

TEST_CASE("in a shuffle by blocks any sample is as likely as another to come first or last") {
  std::array<std::array<int, 23>, 2> counts{};
  for (int epoch = 0; epoch != 4600; ++epoch) {
    const indices visited = epoch_samples(drover::block_shuffled{4, 2}, 23, epoch);
    ++counts[0].at(static_cast<std::size_t>(visited.front()));
    ++counts[1].at(static_cast<std::size_t>(visited.back()));
  }
  for (const auto& place : counts) {
    double chi_squared = 0;
    for (const int count : place) chi_squared += std::pow(count - 200, 2) / 200;
    CHECK(chi_squared < 55.5);  // 22 degrees of freedom: one chance in 10,000
  }
}

TEST_CASE("a shuffle by blocks resumes anywhere in a huge epoch") {
  const auto make = [] {
    return drover::prefetch_queue{
        numbers{3'000'000'000'000}, {.batch_size = 4, .seed = 9}, drover::block_shuffled{}};
  };
  const auto batch_after = [&](std::int64_t skipped, int read) {
    auto queue = make();
    queue.seek({.epoch = 2, .batches = skipped});
    for (const auto& batch : queue.epoch(2)) {
      if (read-- == 0) return elements<std::int64_t>(batch[0]);
    }
    return indices{};
  };
  const indices resumed = batch_after(700'000'000'003, 0);
  CHECK(resumed.size() == 4);
  CHECK(resumed == batch_after(700'000'000'000, 3));
}

TEST_CASE("weighted draws follow the weights, and never pick a weight of zero") {
  const drover::weighted order(std::vector<float>{0, 1, 0, 3, 6, 0}, 20000);
  const indices drawn = epoch_samples(order, 6, 0);
  const auto times = [&](std::int64_t sample) { return std::ranges::count(drawn, sample); };
  CHECK(times(1) + times(3) + times(4) == 20000);
  CHECK(std::abs(times(1) - 2000) < 170);  // four standard deviations
  CHECK(std::abs(times(3) - 6000) < 260);
  CHECK(epoch_samples(order, 6, 1) != drawn);
}

TEST_CASE("shards divide an epoch among them") {
  const bool equal = GENERATE(false, true);
  indices all;
  for (std::int64_t index = 0; index != 4; ++index) {
    const drover::sharded order{drover::shuffled{}, {.index = index, .count = 4, .equal = equal}};
    const indices part = epoch_samples(order, 22, 1);
    CHECK(part.size() == (index < 2 && !equal ? 6 : 5));
    all.insert(all.end(), part.begin(), part.end());
  }
  std::ranges::sort(all);
  CHECK(std::ranges::adjacent_find(all) == all.end());
}

TEST_CASE("a bad order is refused with the reason") {
  const auto weigh = [](const std::vector<double>& weights) { return drover::weighted(weights); };
  CHECK_THROWS_WITH(weigh({1, -2}), ContainsSubstring("sample 1 has weight -2"));
  CHECK_THROWS_WITH(weigh({std::numeric_limits<double>::quiet_NaN()}), ContainsSubstring("finite"));
  CHECK_THROWS_WITH(weigh({0, 0}), ContainsSubstring("above 0"));
  CHECK_THROWS_WITH(epoch_samples(weigh({1, 1}), 3, 0), ContainsSubstring("2 weights for 3"));
  CHECK_THROWS_WITH((drover::sharded{drover::sequential{}, {.index = 2, .count = 2}}),
                    ContainsSubstring("no shard 2 of 2"));
  CHECK_THROWS_WITH(epoch_samples(drover::block_shuffled{.blocks = 0}, 3, 0),
                    ContainsSubstring("not 1024 and 0"));
  drover::prefetch_queue queue{drover::rows(count_up(0, 9)), {}, curriculum{}};
  CHECK_THROWS_WITH(contents(queue.epoch(1)), "the order names sample 9, but the source has 9");
}
