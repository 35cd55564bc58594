#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <set>
#include <span>
#include <stdexcept>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <drover/prefetch.hpp>

#include "prefetch/helpers.hpp"

using namespace helpers;
using Catch::Matchers::ContainsSubstring;
using drover::concatenated;

namespace {

/// Each sample is the number in its thread's state, which cannot move, and a random one.
struct tagged_part {
  struct state {
    std::int64_t tag;
    std::mutex pinned{};
  };

  std::int64_t tag;

  static std::int64_t size() { return 5; }
  static std::array<drover::field, 2> fields() {
    return {{{.type = drover::dtype::int64}, {.type = drover::dtype::uint64}}};
  }
  state thread_state() const { return {.tag = tag}; }
  static void fill_sample(std::int64_t /*index*/, drover::field_refs out, drover::generator& random,
                          const state& own) {
    out[0].values<std::int64_t>()[0] = own.tag;
    out[1].values<std::uint64_t>()[0] = random();
  }
};

struct shrinking_part {
  static std::int64_t size() { return 2; }
  static std::array<drover::field, 1> fields() { return {{{.sample_shape = {4}}}}; }
  static void fill_batch(std::span<const std::int64_t> /*samples*/, drover::field_refs out,
                         drover::generator& /*random*/) {
    out[0] = out[0].slice(1, 0, 3);
  }
};

}  // namespace

TEST_CASE("concatenated parts give the batches of the whole that they were cut from") {
  drover::generator random(GENERATE(range(std::uint64_t{0}, std::uint64_t{20})));
  const drover::arena arena;
  std::vector<std::vector<int>> lists(60);
  for (std::vector<int>& list : lists) {
    list.resize(static_cast<std::size_t>(random.below(1 + random.below(7))));
    std::ranges::generate(list, [&] { return static_cast<int>(random.below(1000)); });
  }
  const auto table = counting<float>({3, 60}).transpose(0, 1);
  drover::padding_options padding{.value = -1};
  if (random.below(4) == 0) padding.length = 3;
  const auto between = [&](std::int64_t begin, std::int64_t end) {
    const std::vector some(lists.begin() + begin, lists.begin() + end);
    return drover::rows(table.slice(0, begin, end),
                        drover::padded(drover::ragged_tensor::from_rows(arena, some), padding));
  };

  std::vector<drover::row_source<3>> parts;
  for (std::int64_t begin = 0; begin != 60; begin += parts.back().size()) {
    parts.push_back(between(begin, std::min<std::int64_t>(begin + random.below(12), 60)));
  }
  const concatenated all(parts);
  const concatenated nested(std::vector{drover::subset(all, 0, 25), drover::subset(all, 25, 60)});
  const drover::queue_options options{
      .batch_size = 1 + random.below(20), .shuffle = random.below(2) == 0, .threads = 2};
  const auto epoch_of = [&](const auto& source) {
    drover::prefetch_queue queue{source, options};
    return contents(queue.epoch(0));
  };
  CHECK((epoch_of(all) == epoch_of(between(0, 60))));
  CHECK((epoch_of(nested) == epoch_of(all)));
}

TEST_CASE("no window spans two parts, and splits keep overlapping ones apart") {
  const concatenated all(std::vector{drover::windows(count_up(0, 5), {.length = 2}),
                                     drover::windows(count_up(100, 104), {.length = 2})});
  const auto [inputs, targets] = whole(all);
  CHECK(elements<std::int64_t>(inputs) == indices{0, 1, 1, 2, 2, 3, 100, 101, 101, 102});
  CHECK(elements<std::int64_t>(targets) == indices{2, 3, 4, 102, 103});
  const auto [early, late] = drover::time_split(all, 0.7);
  CHECK(elements<std::int64_t>(whole(early)[1]) == indices{2});
  CHECK(elements<std::int64_t>(whole(late)[1]) == indices{102, 103});
}

TEST_CASE("each part has its own state and random numbers") {
  const auto [tags, draws] = whole(concatenated(std::vector<tagged_part>{{7}, {8}}));
  CHECK(elements<std::int64_t>(tags) == indices{7, 7, 7, 7, 7, 8, 8, 8, 8, 8});
  const auto drawn = draws.values<std::uint64_t>();
  CHECK(std::set(drawn.begin(), drawn.end()).size() == 10);
}

TEST_CASE("a feed can tell concatenations of different subsets apart") {
  const auto ending_at = [](std::int64_t end) {
    return drover::detail::selection_of(concatenated(
        std::vector{drover::subset(numbers{9}, 0, 3), drover::subset(numbers{9}, end - 3, end)}));
  };
  CHECK(ending_at(8) != ending_at(9));
}

TEST_CASE("a part's error names the part") {
  const numbers broken{4, [](std::int64_t index) {
                         if (index == 1) throw std::runtime_error("torn");
                       }};
  CHECK_THROWS_WITH(whole(concatenated(std::vector{numbers{3}, broken})),
                    ContainsSubstring("3, 4, 5, 6: in part 1, cannot read sample 1: torn"));
  CHECK_THROWS_WITH(whole(concatenated(std::vector<shrinking_part>(2))),
                    ContainsSubstring("part 0 replaced its view of field 0"));
}

TEST_CASE("parts that do not suit each other are refused") {
  const auto join = [](const auto& first, const auto& second) {
    return concatenated(
        std::vector{drover::rows(first), drover::rows(first), drover::rows(second)});
  };
  CHECK_THROWS_WITH(join(counting<float>({2, 3}), counting<float>({2, 4})),
                    ContainsSubstring("part 2: its field 0 is float32 [4]"));
  CHECK_THROWS_WITH(join(counting<float>({2}), counting<int>({2})), ContainsSubstring("int32"));
  const auto ragged =
      drover::ragged_tensor::from_rows(drover::arena(), std::vector<std::vector<int>>{{1}});
  CHECK_THROWS_WITH(join(drover::padded(ragged), drover::padded(ragged, {.value = 1})),
                    ContainsSubstring("same padding_options"));
  CHECK_THROWS_WITH(concatenated(std::vector<numbers>{}), ContainsSubstring("at least one"));
  CHECK_THROWS_WITH(concatenated(std::vector{numbers{INT64_MAX}, numbers{1}}),
                    ContainsSubstring("2^63"));
}
