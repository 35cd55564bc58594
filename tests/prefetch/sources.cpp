#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <drover/arena.hpp>
#include <drover/prefetch.hpp>

#include "prefetch/helpers.hpp"
#include "support/forked.hpp"

using namespace helpers;
using Catch::Matchers::ContainsSubstring;
using drover::prefetch_queue;
using drover::shape;

namespace {

/// What every source owes a queue: the fields that it declares, and the same sample for an index
/// whatever batch, order or thread it is read in.
template <drover::sample_source Source>
void check_conformance(const Source& source, std::int64_t size) {
  REQUIRE(std::ssize(source) == size);
  const auto fields = source.fields();
  const auto reference = whole(source);
  for (const std::int64_t batch_size : {1, 4}) {
    prefetch_queue queue{source, {.batch_size = batch_size, .shuffle = true, .threads = 2}};
    indices seen;
    for (const auto& batch : queue.epoch(1)) {
      seen.insert(seen.end(), batch.samples().begin(), batch.samples().end());
      for (std::size_t f = 0; f != fields.size(); ++f) {
        REQUIRE(batch[f].dtype() == fields[f].type);
        REQUIRE(batch[f].is_contiguous());
        REQUIRE(reinterpret_cast<std::uintptr_t>(batch[f].data()) % 256 == 0);
        for (std::int64_t row = 0; const std::int64_t sample : batch.samples()) {
          REQUIRE(batch[f][row].shape() == fields[f].sample_shape);
          REQUIRE(bytes_of(batch[f][row++]) == bytes_of(reference[f][sample]));
        }
      }
    }
    std::ranges::sort(seen);
    CHECK(seen == count_up(0, size));
  }
}

drover::ragged_tensor sentences() {
  const std::vector<indices> rows{{1, 2, 3}, {4}, {}, {5, 6}, {}};
  return drover::ragged_tensor::from_rows(drover::arena(), rows);
}

/// Fills whole batches through a decoder that is neither thread-safe nor movable.
struct decoded {
  struct decoder {
    std::thread::id owner = std::this_thread::get_id();
    std::mutex immovable{};
  };
  std::shared_ptr<std::atomic<int>> opened = std::make_shared<std::atomic<int>>(0);
  std::int64_t broken = -1;

  static std::size_t size() { return 30; }
  static std::array<drover::field, 1> fields() { return {{{drover::dtype::int64, {2}}}}; }
  [[nodiscard]] decoder thread_state() const {
    ++*opened;
    return {};
  }
  void fill_batch(std::span<const std::int64_t> samples, drover::field_refs out,
                  drover::generator& /*random*/, decoder& state) const {
    if (state.owner != std::this_thread::get_id()) throw std::logic_error("another's decoder");
    const auto cells = out[0].view<std::int64_t, 2>();
    for (std::size_t i = 0; i != samples.size(); ++i) {
      if (samples[i] == broken) throw std::runtime_error("bad frame");
      cells(i, 0) = samples[i];
      cells(i, 1) = -samples[i];
    }
  }
};

struct dice {
  static std::int64_t size() { return 40; }
  static std::array<drover::field, 1> fields() { return {{{drover::dtype::uint64}}}; }
  static void fill_sample(std::int64_t /*index*/, drover::field_refs out,
                          drover::generator& random) {
    out[0].values<std::uint64_t>()[0] = random();
  }
};

template <class Source>
indices originals(const drover::subset<Source>& part) {
  indices all = count_up(0, part.size());
  for (std::int64_t& index : all) index = part.original(index);
  return all;
}

/// Every step that windows over a counting series touch.
template <class Source>
std::set<std::int64_t> steps_of(const Source& source) {
  const auto [inputs, targets] = whole(source);
  std::set<std::int64_t> steps;
  for (const std::int64_t step : elements<std::int64_t>(inputs)) steps.insert(step);
  for (const std::int64_t step : elements<std::int64_t>(targets)) steps.insert(step);
  return steps;
}

}  // namespace

static_assert(!drover::sample_source<int> && !drover::sample_source<indices>);

TEST_CASE("every kind of source conforms") {
  const auto cube = counting<float>({9, 4, 6});
  const auto plain = drover::rows(cube, counting<std::uint8_t>({9}), counting<std::int16_t>({9}));
  check_conformance(plain, 9);
  check_conformance(drover::rows(cube.transpose(0, 2).slice(1, 0, 4, 2)), 6);
  check_conformance(drover::rows(drover::padded(sentences(), {.length = 4}), count_up(0, 5)), 5);
  check_conformance(drover::windows(cube, {.length = 3, .target_length = 2}), 5);
  check_conformance(drover::subset(plain, {8, 0, 0, 3}), 4);
  check_conformance(drover::k_fold(plain, {.folds = 3, .shuffle = true}).train, 6);
  check_conformance(drover::time_split(decoded{}, 0.8).validation, 6);
  check_conformance(numbers{11}, 11);
  check_conformance(decoded{}, 30);
}

TEST_CASE("rows of any strided view equal a dense copy of it") {
  const auto cube = counting<std::int32_t>({6, 5, 4});
  drover::generator random(1);
  for (int round = 0; round != 200; ++round) {
    drover::shared_tensor view = cube;
    for (int change = 0; change != 3; ++change) {
      const auto dim = static_cast<int>(random.below(3));
      view = view.transpose(dim, static_cast<int>(random.below(3)));
      view = view.slice(dim, random.below(view.size(dim)), view.size(dim), 1 + random.below(2));
    }
    const auto [gathered] = whole(drover::rows(view));
    REQUIRE(gathered.shape() == view.shape());
    REQUIRE(bytes_of(gathered) == bytes_of(drover::arena().copy(view)));
  }
}

TEST_CASE("rows take named vectors, temporary ones, references and empty rows") {
  const std::vector<float> named{1, 2, 3};
  const auto source =
      drover::rows(named, count_up(7, 10), drover::tensor_ref(named), counting<float>({3, 0}));
  const auto [borrowed, owned, referred, empty] = whole(source);
  CHECK(elements<float>(borrowed) == named);
  CHECK(elements<std::int64_t>(owned) == indices{7, 8, 9});
  CHECK(elements<float>(referred) == named);
  CHECK(empty.shape() == shape{3, 0});

  CHECK_THROWS_WITH(drover::rows(named, count_up(0, 4)), ContainsSubstring("another has 4"));
  CHECK_THROWS_WITH(drover::rows(counting<float>({})), ContainsSubstring("scalar has no rows"));
}

TEST_CASE("ragged rows are padded to their batch's longest, with their lengths") {
  const auto source = drover::rows(sentences(), count_up(10, 15));
  CHECK(source.fields()[1].on_host);
  prefetch_queue queue{source, {.batch_size = 2}};
  CHECK(column<std::int64_t>(queue.epoch(0), 0) == indices{1, 2, 3, 4, 0, 0, 0, 0, 5, 6});
  CHECK(column<std::int64_t>(queue.epoch(0), 1) == indices{3, 1, 0, 2, 0});
  CHECK(column<std::int64_t>(queue.epoch(0), 2) == count_up(10, 15));
  std::vector<shape> shapes;
  for (const auto& [tokens, lengths, labels] : queue.epoch(0)) shapes.push_back(tokens.shape());
  CHECK(shapes == std::vector<shape>{{2, 3}, {2, 2}, {1, 0}});
}

TEST_CASE("padding may have a value and a fixed length, which cuts longer rows") {
  const auto [tokens, lengths] =
      whole(drover::rows(drover::padded(sentences(), {.value = -1, .length = 2})));
  CHECK(elements<std::int64_t>(tokens) == indices{1, 2, 4, -1, -1, -1, 5, 6, -1, -1});
  CHECK(elements<std::int64_t>(lengths) == indices{2, 1, 0, 2, 0});
  CHECK_THROWS_WITH(drover::padded(sentences(), {.value = 0.5}), ContainsSubstring("can hold"));
  CHECK_THROWS_WITH(drover::padded(sentences(), {.length = 0}), ContainsSubstring("1 or more"));
}

TEST_CASE("ragged values may be strided and have features") {
  const auto steps = counting<float>({2, 3}).transpose(0, 1);
  const auto ragged = drover::ragged_tensor::from_lengths(drover::arena(), steps, indices{1, 2});
  const auto [values, lengths] = whole(drover::rows(drover::padded(ragged, {.value = 9})));
  CHECK(values.shape() == shape{2, 2, 2});
  CHECK(elements<float>(values) == std::vector<float>{0, 3, 9, 9, 1, 4, 2, 5});
}

TEST_CASE("a window's target lies its horizon ahead") {
  const auto series = counting<std::int64_t>({8});
  const auto [inputs, targets] = whole(drover::windows(series, {.length = 3, .stride = 2}));
  CHECK(inputs.shape() == shape{3, 3});
  CHECK(elements<std::int64_t>(inputs) == indices{0, 1, 2, 2, 3, 4, 4, 5, 6});
  CHECK(targets.shape() == shape{3});
  CHECK(elements<std::int64_t>(targets) == indices{3, 5, 7});

  const auto far = whole(drover::windows(series, {.length = 4, .horizon = 2, .target_length = 2}));
  CHECK(elements<std::int64_t>(far[1]) == indices{5, 6, 6, 7});

  const auto table = counting<std::int64_t>({4, 2});
  const auto now = whole(drover::windows(table, table.select(1, 1), {.length = 3, .horizon = 0}));
  CHECK(now[0].shape() == shape{2, 3, 2});
  CHECK(elements<std::int64_t>(now[1]) == indices{5, 7});

  CHECK(drover::windows(series, {.length = 7}).size() == 1);
  CHECK_THROWS_WITH(drover::windows(series, {.length = 8}), ContainsSubstring("too short"));
  CHECK_THROWS_WITH(drover::windows(series, {.stride = 0}), ContainsSubstring("1 or more"));
  CHECK_THROWS_WITH(drover::windows(series, table, {}), ContainsSubstring("targets have 4"));
}

TEST_CASE("folds hold out every sample exactly once") {
  const bool shuffle = GENERATE(false, true);
  indices held_out;
  for (std::int64_t fold = 0; fold != 4; ++fold) {
    const auto [train, validation] =
        drover::k_fold(numbers{22}, {.folds = 4, .fold = fold, .shuffle = shuffle});
    CHECK(validation.size() == (fold < 2 ? 6 : 5));
    indices both = originals(train);
    for (const std::int64_t sample : elements<std::int64_t>(whole(validation)[0])) {
      both.push_back(sample);
      held_out.push_back(sample);
    }
    std::ranges::sort(both);
    CHECK(both == count_up(0, 22));
  }
  CHECK(std::ranges::is_sorted(held_out) != shuffle);
  std::ranges::sort(held_out);
  CHECK(held_out == count_up(0, 22));
}

TEST_CASE("splits of windows share no step, and leave out no more than they must") {
  const std::int64_t stride = GENERATE(1, 2, 5, 20);
  const auto source = drover::windows(
      counting<std::int64_t>({200}),
      {.length = GENERATE(1, 7), .horizon = GENERATE(0, 3), .stride = stride, .target_length = 2});

  const auto [early, late] = drover::time_split(source, 0.7);
  const std::int64_t clearance = *steps_of(late).begin() - *steps_of(early).rbegin();
  CHECK(clearance > 0);
  CHECK(clearance <= stride);
  CHECK(late.original(late.size() - 1) == source.size() - 1);

  const auto [train, validation] = drover::k_fold(source, {.folds = 3, .fold = 1});
  const auto trained = steps_of(train);
  CHECK(std::ranges::none_of(steps_of(validation), [&](auto s) { return trained.contains(s); }));
  CHECK((source.overlap() == 0 || *trained.rbegin() < *steps_of(validation).begin()));
}

TEST_CASE("windows of any length are scored on the same targets") {
  const auto targets_with = [](std::int64_t length) {
    const auto source =
        drover::windows(counting<std::int64_t>({203}), {.length = length, .horizon = 2});
    return std::pair(elements<std::int64_t>(whole(drover::time_split(source, 0.8).validation)[1]),
                     elements<std::int64_t>(
                         whole(drover::k_fold(source, {.folds = 3, .fold = 1}).validation)[1]));
  };
  CHECK(targets_with(3).first == count_up(162, 203));
  for (const std::int64_t length : {1, 24, 60}) CHECK(targets_with(length) == targets_with(3));
}

TEST_CASE("a source's own member called selection is left alone") {
  struct chosen : dice {
    static std::string selection() { return "cats"; }
  };
  drover::prefetch_queue queue{drover::subset(chosen{}, 0, 3)};
  CHECK(queue.epoch(0).size() == 1);
}

TEST_CASE("splits and subsets that cannot be made say why") {
  const auto overlapping = drover::windows(counting<float>({12}), {.length = 8});
  CHECK_THROWS_WITH(drover::time_split(overlapping, 0.5), ContainsSubstring("one part empty"));
  CHECK_THROWS_WITH(drover::time_split(numbers{9}, 80), ContainsSubstring("between 0 and 1"));
  CHECK_THROWS_WITH(drover::k_fold(overlapping, {.folds = 2, .shuffle = true}),
                    ContainsSubstring("turn shuffle off"));
  CHECK_THROWS_WITH(drover::k_fold(overlapping, {.folds = 2}), ContainsSubstring("none to train"));
  CHECK_THROWS_WITH(drover::k_fold(numbers{9}, {.fold = 5}), ContainsSubstring("fold 5 of 5"));
  CHECK_THROWS_WITH(drover::subset(numbers{9}, {1, 9}), ContainsSubstring("lists sample 9"));
  CHECK_THROWS_WITH(drover::subset(numbers{9}, 3, 10), ContainsSubstring("3 to 10 of 9"));
}

TEST_CASE("each thread makes its state once, and keeps it across epochs") {
  const decoded source;
  prefetch_queue queue{drover::subset(source, 0, 30), {.batch_size = 1, .threads = 3}};
  for (int epoch = 0; epoch != 5; ++epoch) CHECK(contents(queue.epoch(epoch)).size() == 30);
  CHECK(*source.opened <= 3);
}

TEST_CASE("a batch source's error lists the batch's samples") {
  prefetch_queue queue{decoded{.broken = 14}, {.batch_size = 10}};
  CHECK_THROWS_WITH(
      contents(queue.epoch(0)),
      "cannot read the batch of samples 10, 11, 12, 13, 14, 15, 16, 17 and 2 more: bad frame");
}

TEST_CASE("each sample of each epoch has its own random numbers, even if it is repeated") {
  prefetch_queue queue{drover::subset(dice{}, indices(40, 3)), {.batch_size = 8, .threads = 2}};
  const auto first = column<std::uint64_t>(queue.epoch(0));
  const auto second = column<std::uint64_t>(queue.epoch(1));
  CHECK(column<std::uint64_t>(queue.epoch(0)) == first);
  std::set distinct(first.begin(), first.end());
  distinct.insert(second.begin(), second.end());
  CHECK(distinct.size() == 80);
}

TEST_CASE("a batch too large for the cache is gathered exactly, whatever its rows' alignment") {
  constexpr std::int64_t width = 100'003;
  constexpr std::int64_t count = 180;
  std::vector<std::uint8_t> bytes(width * count);
  std::uint8_t* const cells = bytes.data();
  for (std::int64_t i = 0; i != width * count; ++i) cells[i] = static_cast<std::uint8_t>(i % 251);
  prefetch_queue queue{drover::rows(drover::tensor_ref(bytes).reshape({count, width})),
                       {.batch_size = count, .shuffle = true, .threads = 1}};
  std::int64_t right = 0;
  for (const auto& batch : queue.epoch(0)) {
    const std::byte* row = batch[0].data();
    for (const std::int64_t sample : batch.samples()) {
      right += std::memcmp(row, cells + (sample * width), width) == 0 ? 1 : 0;
      row += width;
    }
  }
  CHECK(right == count);
}

TEST_CASE("consecutive folds of five billion samples list none of them") {
  constexpr std::int64_t billion = 1'000'000'000;
  const std::string seen = support::forked([&] {
#if !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__)
    support::lower_limit(RLIMIT_AS, 2 * billion);
#endif
    const auto [train, validation] = drover::k_fold(numbers{5 * billion}, {.fold = 1});
    return drover::detail::concat(train.size(), ' ', train.original(billion - 1), ' ',
                                  train.original(billion), ' ', validation.original(0));
  });
  CHECK(seen == "4000000000 999999999 2000000000 1000000000");
}

TEST_CASE("rows that are all empty are still padded to a fixed length") {
  const auto empty =
      drover::ragged_tensor::from_rows(drover::arena(), std::vector<std::vector<int>>(2));
  const auto batch = whole(drover::rows(drover::padded(empty, {.value = 7, .length = 2})));
  CHECK(elements<int>(batch[0]) == std::vector{7, 7, 7, 7});
}
