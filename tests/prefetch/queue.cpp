#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <latch>
#include <limits>
#include <mutex>
#include <new>
#include <optional>
#include <ranges>
#include <set>
#include <stdexcept>
#include <string>
#include <thread>
#include <type_traits>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <drover/os/mapping.hpp>
#include <drover/prefetch.hpp>

#include "prefetch/helpers.hpp"

using namespace helpers;
using Catch::Matchers::ContainsSubstring;
using drover::prefetch_queue;
using drover::queue_options;
using drover::queue_position;

namespace {

auto noisy_queue(const queue_options& options) {
  return prefetch_queue{drover::rows(counting<float>({50, 7}), count_up(0, 50)), options,
                        drover::gaussian_noise{}};
}

/// Counts the samples that have been read, for a test to wait on.
struct tally {
  std::atomic<std::int64_t> read{0};

  numbers source(std::int64_t count) {
    return {count, [this](std::int64_t /*index*/) {
              ++read;
              read.notify_all();
            }};
  }
  void await(std::int64_t wanted) const {
    for (std::int64_t seen = read; seen < wanted; seen = read) read.wait(seen);
  }
};

enum class side { consumer, producers };

/// Returns once the kernel has steadily shown these states, a letter for each of one side's
/// threads. If it never does, the watchdog fails the test.
void await_states(side whose, const std::string& wanted) {
  for (int in_a_row = 0; in_a_row != 20; std::this_thread::yield()) {
    std::string states;
    for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
      pid_t id = 0;
      std::string name;
      std::string state;
      std::ifstream(task.path() / "stat") >> id >> name >> state;
      if (whose == side::consumer ? id == ::getpid() : name == "(drover-prefetch)") states += state;
    }
    in_a_row = states == wanted ? in_a_row + 1 : 0;
  }
}

}  // namespace

TEST_CASE("the last batch is truly short, or dropped") {
  const int threads = GENERATE(0, 2);
  const auto sizes = [&](std::int64_t rows, bool drop_last) {
    prefetch_queue queue{drover::rows(counting<float>({rows, 3})),
                         {.batch_size = 4, .drop_last = drop_last, .threads = threads}};
    const std::size_t promised = queue.epoch(0).size();
    indices found;
    for (const auto& batch : queue.epoch(0)) {
      CHECK(batch[0].shape() == drover::shape{batch.size(), 3});
      found.push_back(batch.size());
    }
    CHECK(found.size() == promised);
    return found;
  };
  CHECK(sizes(10, false) == indices{4, 4, 2});
  CHECK(sizes(10, true) == indices{4, 4});
  CHECK(sizes(8, false) == indices{4, 4});
  CHECK(sizes(1, false) == indices{1});
  CHECK(sizes(1, true).empty());
  CHECK(sizes(0, false).empty());
}

TEST_CASE("threads, depth and other queues cannot change a batch") {
  queue_options options{.batch_size = 4, .shuffle = true, .seed = 9, .threads = 0};
  const auto expected = contents(noisy_queue(options).epoch(3));
  options.threads = GENERATE(1, 2, 5);
  options.depth = GENERATE(1, 2, 7, 40);
  auto queue = noisy_queue(options);
  static_cast<void>(contents(queue.epoch(4)));
  static_cast<void>(contents(noisy_queue(options).epoch(0)));
  CHECK(contents(queue.epoch(3)) == expected);
  CHECK(contents(queue.epoch(3)) == expected);
}

TEST_CASE("no two seeds, epochs, batches or shards share their noise") {
  std::set<std::string> seen;
  std::size_t count = 0;
  for (const std::uint64_t seed : {0ULL, 1ULL, 1ULL << 32U, (1ULL << 32U) + 1}) {
    for (const std::int64_t shard : {0, 1}) {
      prefetch_queue queue{drover::rows(std::vector<float>(64)),
                           {.batch_size = 8, .seed = seed},
                           drover::sharded{drover::sequential{}, {.index = shard, .count = 2}},
                           drover::gaussian_noise{}};
      for (std::int64_t epoch = 0; epoch != 3; ++epoch) {
        for (const std::string& batch : contents(queue.epoch(epoch))) {
          seen.insert(batch);
          ++count;
        }
      }
    }
  }
  CHECK(count == 96);
  CHECK(seen.size() == count);
}

TEST_CASE("a queue resumes from any position with the batches of an unbroken run") {
  static_assert(std::is_aggregate_v<queue_position> &&
                std::is_trivially_copyable_v<queue_position>);
  const queue_options options{.batch_size = 8, .shuffle = true, .threads = GENERATE(0, 2)};
  auto unbroken = noisy_queue(options);
  const auto expected = contents(unbroken.epoch(2));
  CHECK(unbroken.position() == queue_position{2, 7});
  const auto following = contents(unbroken.epoch(3));

  for (std::int64_t done = 0; done <= 7; ++done) {
    auto queue = noisy_queue(options);
    queue.seek({2, done});
    CHECK(queue.position() == queue_position{2, done});
    CHECK(std::ssize(queue.epoch(2)) == 7 - done);
    CHECK(contents(queue.epoch(2)) == std::vector(expected.begin() + done, expected.end()));
    CHECK(queue.position() == queue_position{2, 7});
    CHECK(contents(queue.epoch(3)) == following);
    CHECK(contents(queue.epoch(2)) == expected);
  }
}

TEST_CASE("stopping and resuming after every batch neither repeats nor skips one") {
  indices seen;
  queue_position saved;
  while (saved.batches != 5) {
    prefetch_queue queue{numbers{10}, {.batch_size = 2, .threads = 2}};
    queue.seek(saved);
    for (const auto& batch : queue.epoch(0) | std::views::take(1)) {
      for (const std::int64_t value : elements<std::int64_t>(batch[0])) seen.push_back(value);
    }
    saved = queue.position();
  }
  CHECK(seen == count_up(0, 10));
}

TEST_CASE("producers run ahead by the depth, and the position ignores them") {
  tally samples;
  std::optional queue =
      prefetch_queue{samples.source(100), {.batch_size = 1, .threads = 3, .depth = 3}};
  {
    auto batches = queue->epoch(1);
    const auto next = batches.begin();
    samples.await(3);
    CHECK(queue->position() == queue_position{1, 0});
    CHECK(next->size() == 1);
    samples.await(4);
    CHECK(queue->position() == queue_position{1, 1});
  }
  queue.reset();
  CHECK(samples.read == 4);
}

TEST_CASE("a kept view outlives the queue and the data, and is never overwritten") {
  std::vector<drover::batch_tensor> kept;
  {
    prefetch_queue queue{drover::rows(counting<std::int64_t>({80, 2})),
                         {.batch_size = 2, .threads = GENERATE(0, 2), .depth = 2}};
    for (const auto& [values] : queue.epoch(0)) kept.push_back(values[1].slice(0, 1, 2));
    CHECK(queue.stats().extra_batches >= 34);
  }
  REQUIRE(kept.size() == 40);
  for (std::int64_t i = 0; const auto& view : kept) CHECK(view.item<std::int64_t>() == 4 * i++ + 3);
}

TEST_CASE("a loop that keeps only its previous batch stays inside the ring") {
  prefetch_queue queue{numbers{500}, {.batch_size = 1, .threads = 3, .depth = 4}};
  drover::batch_tensor previous;
  for (int pass = 0; pass != 20; ++pass) {
    for (const auto& [values] : queue.epoch(pass) | std::views::take(1 + 25 * pass))
      previous = values;
  }
  CHECK(queue.stats().extra_batches == 0);
}

TEST_CASE("writing to a batch leaves the data alone") {
  const auto data = counting<std::int64_t>({12});
  prefetch_queue queue{drover::rows(data), {.batch_size = 12}};
  for (const auto& [values] : queue.epoch(0)) std::ranges::fill(values.values<std::int64_t>(), -1);
  CHECK(column<std::int64_t>(queue.epoch(1)) == count_up(0, 12));
}

TEST_CASE("leaving a loop early spoils neither the next pass nor the exit") {
  prefetch_queue queue{numbers{60}, {.batch_size = 2, .threads = GENERATE(0, 1, 4), .depth = 3}};
  for (std::int64_t last = 0; last != 30; ++last) {
    const auto leave = [&] {
      for (const auto& batch : queue.epoch(0)) {
        if (batch.samples()[0] != 2 * last) continue;
        if (last % 2 == 0) break;
        throw std::runtime_error("enough");
      }
    };
    if (last % 2 == 0) {
      leave();
    } else {
      CHECK_THROWS_WITH(leave(), "enough");
    }
    CHECK(queue.position() == queue_position{0, last + 1});
    CHECK(column<std::int64_t>(queue.epoch(0)) == count_up(0, 60));
  }
}

TEST_CASE("a batch of an abandoned pass never turns up in the next") {
  std::latch entered(1);
  std::latch released(1);
  std::atomic<bool> first{true};
  const auto stamp = [&](drover::field_refs batch, drover::generator& /*random*/) {
    if (!first.exchange(false)) return;
    batch[0].values<std::int64_t>()[0] = -1;
    entered.count_down();
    released.wait();
  };
  prefetch_queue queue{numbers{40}, {.batch_size = 1, .threads = 2, .depth = 4}, stamp};
  auto abandoned = queue.epoch(0);
  const auto stale = abandoned.begin();
  entered.wait();
  auto fresh = queue.epoch(1);
  static_cast<void>(fresh.begin());
  released.count_down();
  CHECK_THROWS_WITH(*stale, ContainsSubstring("its own queue"));
  const indices seen = column<std::int64_t>(std::move(fresh));
  CHECK(seen == count_up(0, 40));
}

TEST_CASE("a source's exception arrives in its turn, names the sample and holds the original") {
  const numbers source{10, [](std::int64_t index) {
                         if (index == 5) throw std::domain_error("bad JPEG");
                       }};
  prefetch_queue queue{drover::subset(source, 2, 10), {.batch_size = 2, .threads = GENERATE(0, 3)}};
  auto batches = queue.epoch(0);
  auto next = batches.begin();
  CHECK(elements<std::int64_t>((*next)[0]) == indices{2, 3});
  ++next;
  try {
    static_cast<void>(*next);
    FAIL("the batch was delivered");
  } catch (const drover::sample_error& e) {
    CHECK(std::string(e.what()) == "cannot read sample 5: bad JPEG");
    CHECK(std::ranges::equal(e.samples(), indices{5}));
    CHECK_THROWS_AS(e.rethrow_nested(), std::domain_error);
  }
  CHECK(queue.position() == queue_position{0, 1});
  ++next;
  CHECK(elements<std::int64_t>((*next)[0]) == indices{6, 7});
}

TEST_CASE("a transform's exception, and a lack of memory, keep their types") {
  const auto refuse = [](drover::field_refs /*batch*/, drover::generator& /*random*/) {
    throw std::domain_error("no");
  };
  CHECK_THROWS_AS(contents(prefetch_queue{numbers{4}, {.threads = 1}, refuse}.epoch(0)),
                  std::domain_error);
  const numbers greedy{4, [](std::int64_t /*index*/) { throw std::bad_alloc(); }};
  CHECK_THROWS_AS(contents(prefetch_queue{greedy, {.threads = 1}}.epoch(0)), std::bad_alloc);
}

TEST_CASE("producers make the batches, side by side") {
  std::latch all_three(3);
  std::mutex mutex;
  std::set<std::thread::id> threads;
  const auto meet = [&](drover::field_refs /*batch*/, drover::generator& /*random*/) {
    all_three.arrive_and_wait();
    const std::scoped_lock lock(mutex);
    threads.insert(std::this_thread::get_id());
  };
  prefetch_queue queue{numbers{3}, {.batch_size = 1, .threads = 3}, meet};
  CHECK(column<std::int64_t>(queue.epoch(0)) == count_up(0, 3));
  CHECK(threads.size() == 3);
  CHECK_FALSE(threads.contains(std::this_thread::get_id()));
}

TEST_CASE("a consumer that helps makes later batches while a producer is stuck on an earlier one") {
  std::latch helped(1);
  const auto consumer = std::this_thread::get_id();
  const numbers source{2, [&](std::int64_t index) {
                         if (std::this_thread::get_id() != consumer) return helped.wait();
                         if (index == 1) helped.count_down();
                       }};
  drover::detail::cursor pass(std::make_shared<drover::detail::pipeline>(
                                  drover::detail::recipe(drover::detail::erase_source(source),
                                                         {.batch_size = 1, .threads = 1}),
                                  /*consumer_helps=*/true),
                              0);
  pass.start();
  await_states(side::producers, "S");
  CHECK(*pass.take().batch.samples == indices{0});
  CHECK(*pass.take().batch.samples == indices{1});

  static_assert(drover::detail::own_part<drover::subset<drover::row_source<2>>>);
  static_assert(!drover::detail::own_part<drover::subset<numbers>>);
}

TEST_CASE("the consumer and its producers together fit a worker's share") {
  auto& share = drover::detail::process_wide<drover::detail::cpu_share>().threads;
  const auto producers = [&](std::size_t threads) {
    share = threads;
    prefetch_queue queue{numbers{8}};
    share = 0;
    CHECK(column<std::int64_t>(queue.epoch(0)) == count_up(0, 8));
    return queue.stats().threads;
  };
  CHECK(producers(1) == 0);
  CHECK(producers(2) == 1);
  CHECK(producers(4) == 3);
  CHECK(producers(64) == 4);
}

TEST_CASE("producers sleep while the ring is full and between epochs, and end with the queue") {
  {
    prefetch_queue queue{numbers{100}, {.batch_size = 1, .threads = 3, .depth = 4}};
    auto batches = queue.epoch(0);
    static_cast<void>(batches.begin());
    await_states(side::producers, "SSS");
    const indices seen = column<std::int64_t>(std::move(batches));
    CHECK(seen == count_up(0, 100));
    await_states(side::producers, "SSS");
  }
  await_states(side::producers, "");
}

TEST_CASE("each side's wait is counted, and the consumer's for the process too") {
  using namespace std::chrono_literals;
  const auto& process = drover::detail::process_wide<drover::detail::data_waits>();
  const std::int64_t consumer_before = process.nanoseconds;

  const numbers source{3, [](std::int64_t index) {
                         if (index == 2) await_states(side::consumer, "S");
                       }};
  prefetch_queue queue{source, {.batch_size = 1, .threads = 1, .depth = 1}};
  for (const auto& batch : queue.epoch(0)) {
    if (batch.samples()[0] == 0) await_states(side::producers, "S");
  }
  const drover::queue_stats stats = queue.stats();
  CHECK(stats.batches == 3);
  CHECK(stats.consumer_wait > 0ns);
  CHECK(stats.producer_wait > 0ns);
  CHECK(process.nanoseconds - consumer_before == stats.consumer_wait.count());
}

TEST_CASE("a range keeps its queue's threads, and a queue may move") {
  auto batches = prefetch_queue{numbers{9}, {.batch_size = 2, .threads = 1}}.epoch(0);
  const indices seen = column<std::int64_t>(std::move(batches));
  CHECK(seen == count_up(0, 9));

  prefetch_queue first{numbers{9}, {.batch_size = 2, .threads = 1}};
  first.seek({0, 3});
  auto second = std::move(first);
  CHECK(column<std::int64_t>(second.epoch(0)) == count_up(6, 9));
}

TEST_CASE("bad options and positions are refused with the remedy") {
  const auto make = [](const queue_options& options) {
    return prefetch_queue{numbers{9}, options};
  };
  CHECK_THROWS_WITH(make({.batch_size = 0}), ContainsSubstring("batch_size must be 1 or more"));
  CHECK_THROWS_WITH(make({.threads = -1}), ContainsSubstring("threads of 0 or more"));
  CHECK_THROWS_WITH(make({.depth = 0}), ContainsSubstring("depth of 1 or more"));
  CHECK_THROWS_WITH(make({}).epoch(-1), ContainsSubstring("count from 0"));
  CHECK_THROWS_WITH(make({.batch_size = 4}).seek({0, 4}), ContainsSubstring("which has 3"));
  CHECK_THROWS_WITH(make({}).seek({0, -1}), ContainsSubstring("cannot resume"));
  CHECK_THROWS_WITH((prefetch_queue{numbers{9}, {.shuffle = true}, drover::sequential{}}),
                    ContainsSubstring("leave out the option"));
  CHECK_THROWS_WITH(prefetch_queue{numbers{-1}}, ContainsSubstring("must not be negative"));
}

TEST_CASE("sizes beyond the data cost nothing, and sizes beyond the machine are an error") {
  prefetch_queue queue{numbers{9},
                       {.batch_size = std::numeric_limits<std::int64_t>::max(),
                        .threads = 1,
                        .depth = std::numeric_limits<int>::max()}};
  CHECK(column<std::int64_t>(queue.epoch(0)) == count_up(0, 9));
  CHECK(queue.stats().ring_bytes == drover::detail::page_size());

  prefetch_queue vast{numbers{1LL << 50U}, {.batch_size = 1LL << 45U}};
  CHECK_THROWS_WITH(contents(vast.epoch(0)), ContainsSubstring("lower batch_size or depth"));
}
