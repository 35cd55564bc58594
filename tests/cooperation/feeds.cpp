#include <sys/mman.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <latch>
#include <thread>
#include <vector>

#include "helpers.hpp"

namespace cooperation_test {
namespace {

using drover::gaussian_noise;
using drover::prefetch_queue;
using drover::detail::cell_cache;

constexpr std::int64_t batches_per_epoch = 25;  // the last is short

/// Batches of 60 KB, which span cells and end between words.
shared_tensor series() { return helpers::counting<float>({365, 1001}); }

template <class... Parts>
digests noisy_epoch(const shared_tensor& data, drover::queue_options options, std::int64_t epoch,
                    Parts... parts) {
  options.batch_size = 15;
  prefetch_queue batches{drover::rows(data), options, parts...};
  return digests_of(batches.epoch(epoch));
}

/// The ranks keep in lockstep, and scribble on what they are given.
std::vector<std::string> read_abreast(const gang& ranks, shared_tensor data,
                                      const shared_feed& feed, int threads) {
  prefetch_queue batches{drover::rows(data),
                         {.batch_size = 15, .shuffle = true, .threads = threads},
                         gaussian_noise{},
                         feed};
  std::vector<std::string> seen;
  for (int epoch = 0; epoch != 4; ++epoch) {
    for (auto [inputs] : batches.epoch(epoch)) {
      seen.push_back(helpers::bytes_of(inputs));
      std::memset(inputs.data(), 0xff, inputs.nbytes());
      ranks.barrier();
    }
  }
  return seen;
}

constexpr cell_cache::address record_address{.tag = 77, .first_cell = 1};
constexpr std::size_t record_bytes = 3 * cell_cache::cell_bytes;

void write_record(const cell_cache& cache, std::span<std::byte> bytes) {
  cache.write(record_address, std::array{cell_cache::piece{0, bytes}});
}

std::optional<std::vector<std::byte>> read_record(const cell_cache& cache) {
  std::vector<std::byte> bytes(record_bytes);
  std::uint64_t edition = 0;
  return cache.read(record_address, {0, bytes}, edition) ? std::optional(bytes) : std::nullopt;
}

/// Stops for good halfway through the middle cell, by faulting on its own data.
void stall_in_a_write(writable_tensor storage, writable_tensor stalled) {
  static volatile int* flag = nullptr;
  flag = stalled.values<int>().data();
  std::signal(SIGSEGV, [](int) {
    *flag = 1;
    block_forever();
  });
  const writable_tensor zeros = drover::arena().allocate<std::uint8_t>({record_bytes});
  ::mprotect(zeros.data() + (record_bytes / 2), 1, PROT_NONE);
  write_record(cell_cache(storage), {zeros.data(), record_bytes});
}

}  // namespace

TEST_CASE("models in lockstep share the work, and each sees the batches of a private queue") {
  const int threads = GENERATE(0, 2);
  const shared_tensor data = series();
  prefetch_queue alone{drover::rows(data), {.batch_size = 15, .shuffle = true}, gaussian_noise{}};
  std::vector<std::string> wanted;
  for (int epoch = 0; epoch != 4; ++epoch) {
    std::ranges::move(helpers::contents(alone.epoch(epoch)), std::back_inserter(wanted));
  }

  process_pool pool{{.workers = 4}};
  const shared_feed feed(drover::arena{}, {.bytes = 4U << 20U});
  for (const auto& seen : launch<read_abreast>(pool, {}, data, feed, threads).get()) {
    CHECK((seen == wanted));
  }
  CHECK(feed.stats().served == 16 * batches_per_epoch);
  CHECK(feed.stats().made < feed.stats().served * 2 / 5);
}

TEST_CASE("a late queue takes what the feed still holds, and makes the rest") {
  const shared_tensor data = series();
  const digests wanted = noisy_epoch(data, {}, 3, gaussian_noise{});
  const bool roomy = GENERATE(true, false);
  const shared_feed feed(drover::arena{}, {.bytes = roomy ? 4U << 20U : 300'000U});
  CHECK(noisy_epoch(data, {.threads = 0}, 3, gaussian_noise{}, feed) == wanted);
  const std::int64_t before = feed.stats().made;
  CHECK(noisy_epoch(data, {.threads = 0}, 3, gaussian_noise{}, feed) == wanted);
  CHECK(feed.stats().made - before == 1 + (roomy ? 0 : batches_per_epoch));
}

TEST_CASE("queues that differ in anything get their own batches from one feed") {
  const shared_tensor data = series();
  const shared_feed feed(drover::arena{}, {.bytes = 8U << 20U});
  const auto check = [&](const shared_tensor& from, drover::queue_options options,
                         std::int64_t epoch, auto... parts) {
    CHECK(noisy_epoch(from, options, epoch, parts..., feed) ==
          noisy_epoch(from, options, epoch, parts...));
  };
  check(data, {}, 1, gaussian_noise{});
  check(data, {}, 2, gaussian_noise{});
  check(data, {}, 1, gaussian_noise{.stddev = 2});
  check(data, {.seed = 1}, 1, gaussian_noise{});
  check(data, {.shuffle = true}, 1, gaussian_noise{});
  check(data, {.drop_last = true}, 1, gaussian_noise{});
  check(data.slice(0, 1, 365), {}, 1, gaussian_noise{});
  check(data.slice(0, 0, 364), {}, 1, gaussian_noise{});  // alike but for the last batch
}

TEST_CASE("folds that start alike get their own batches from one feed") {
  const shared_feed feed(drover::arena{}, {.bytes = 1U << 20U});
  for (const int fold : {1, 2, 3}) {
    const auto [train, held_out] = drover::k_fold(helpers::numbers{40}, {.folds = 4, .fold = fold});
    prefetch_queue fed{train, {.batch_size = 5}, feed.labelled("numbers")};
    prefetch_queue alone{train, {.batch_size = 5}};
    CHECK(helpers::column<std::int64_t>(fed.epoch(0)) ==
          helpers::column<std::int64_t>(alone.epoch(0)));
  }
}

TEST_CASE("lists of files that start alike get their own batches from one feed") {
  const shared_feed feed(drover::arena{}, {.bytes = 1U << 20U});
  const auto file = [](std::int64_t value) { return drover::rows(std::vector(10, value)); };
  for (const std::int64_t last : {2, 3}) {
    prefetch_queue batches{
        drover::concatenated(std::vector{file(1), file(last)}), {.batch_size = 5}, feed};
    CHECK(helpers::column<std::int64_t>(batches.epoch(0)).back() == last);
  }
}

TEST_CASE("queues whose first batches agree get their own later ones from one feed") {
  const shared_feed feed(drover::arena{}, {.bytes = 1U << 20U});
  const auto check = [&](const auto& source, auto... parts) {
    prefetch_queue fed{source, {.batch_size = 2}, parts..., feed};
    prefetch_queue alone{source, {.batch_size = 2}, parts...};
    CHECK(digests_of(fed.epoch(0)) == digests_of(alone.epoch(0)));
  };
  for (const int last : {1, 2}) {
    const std::vector series{0, 0, 0, 0, 0, 0, 0, 0, 0, last};
    check(drover::rows(series));
    check(drover::windows(series, {.length = 2}));
    const auto ragged = [](const std::vector<std::vector<int>>& rows) {
      return drover::ragged_tensor::from_rows(drover::arena{}, rows);
    };
    check(drover::rows(ragged({{0}, {0}, {0}, {last}})));
    check(drover::rows(drover::padded(ragged({{0}, {0}, {0}, {0, 0}}), {.value = 1.0 * last})));
    check(drover::rows(std::vector{0.0, 0.0, 1.0}),
          drover::normalize{.mean = {0}, .stddev = {1.0 * last}});
  }
  check(drover::rows(std::vector<std::int8_t>{0, 0, -1}), drover::cast<float>{});
  check(drover::rows(std::vector<std::uint8_t>{0, 0, 255}), drover::cast<float>{});
}

TEST_CASE("a transform with settings of its own is shared only under a label") {
  const bool labelled = GENERATE(false, true);
  const shared_feed feed(drover::arena{}, {.bytes = 1U << 20U});
  const shared_tensor data = helpers::counting<std::int64_t>({30});
  for (const std::int64_t marked : {20, 21, 21}) {
    const auto mark = [marked](drover::field_refs batch, drover::generator& /*random*/) {
      std::ranges::replace(batch[0].values<std::int64_t>(), marked, std::int64_t{-1});
    };
    prefetch_queue batches{drover::rows(data),
                           {.batch_size = 5, .threads = 0},
                           mark,
                           labelled ? feed.labelled(std::to_string(marked)) : feed};
    CHECK(helpers::column<std::int64_t>(batches.epoch(0)).at(static_cast<std::size_t>(marked)) ==
          -1);
  }
  // A queue that shares makes one more, by which it is known.
  CHECK(feed.stats().made == (labelled ? 7 + 7 + 1 : 3 * 6));
}

TEST_CASE("sources of one's own that start alike get their own batches from one feed") {
  const shared_feed feed(drover::arena{}, {.bytes = 1U << 20U});
  for (int repeat = 0; repeat != 2; ++repeat) {
    int reads = 0;
    prefetch_queue batches{helpers::numbers{30, [&](std::int64_t /*sample*/) { ++reads; }},
                           {.batch_size = 5, .threads = 0},
                           feed};
    CHECK(helpers::column<std::int64_t>(batches.epoch(0)) == helpers::count_up(0, 30));
    CHECK(reads == 30);
  }
}

TEST_CASE("a feed keeps the type and the shape that transforms give each field") {
  const auto crop = [](drover::field_refs batch, drover::generator& random) {
    batch[0] = batch[0].slice(1, 0, 1 + random.below(1000));
  };
  const auto run = [&, data = series(),
                    labels = helpers::counting<std::int16_t>({365})](auto... feed) {
    prefetch_queue batches{drover::rows(data, labels),
                           {.batch_size = 15, .threads = 0},
                           crop,
                           drover::cast<double>{.field = 1},
                           feed...};
    return digests_of(batches.epoch(0));
  };
  const shared_feed feed(drover::arena{}, {.bytes = 4U << 20U});
  CHECK(run(feed) == run());
  CHECK(run(feed) == run());
  CHECK(feed.stats().made == batches_per_epoch + 2);
}

TEST_CASE("a queue that is stuck in a batch holds up no other, nor does its failure come early") {
  const shared_feed feed(drover::arena{}, {.bytes = 1U << 20U});
  std::latch stuck(1);
  std::latch released(1);
  const auto stick = [&](std::int64_t sample) {
    if (sample != 2) return;
    stuck.count_down();
    released.wait();
  };
  const auto reject = [](std::int64_t sample) { expect(sample != 5, "unreadable"); };
  const drover::queue_options options{.batch_size = 1, .threads = 0};
  prefetch_queue slow{helpers::numbers{8, stick}, options, feed.labelled("numbers")};
  prefetch_queue quick{helpers::numbers{8, reject}, options, feed.labelled("numbers")};
  std::thread other([&] { helpers::contents(slow.epoch(0)); });
  stuck.wait();

  helpers::indices seen;
  const std::string complaint = complaint_of([&] {
    for (auto [sample] : quick.epoch(0)) seen.push_back(sample.item<std::int64_t>());
  });
  released.count_down();
  other.join();
  CHECK(seen == helpers::count_up(0, 5));
  CHECK_THAT(complaint, ContainsSubstring("unreadable"));
}

TEST_CASE("a feed that is too small is refused, or else shares nothing") {
  CHECK_THROWS_WITH(shared_feed(drover::arena{}, {.bytes = 100}), ContainsSubstring("at least"));
  const shared_feed feed(drover::arena{}, {.bytes = 40'000});
  CHECK(noisy_epoch(series(), {}, 0, feed) == noisy_epoch(series(), {}, 0));
  CHECK(feed.stats().made == feed.stats().served);
}

TEST_CASE("queues that overwrite each other's batches never get a torn one") {
  const shared_tensor data = series();
  const shared_feed feed(drover::arena{}, {.bytes = 70'000});  // one batch
  const std::array wanted{noisy_epoch(data, {.shuffle = true}, 0),
                          noisy_epoch(data, {.shuffle = true}, 1)};
  std::atomic<int> wrong = 0;
  {
    std::array<std::jthread, 3> readers;
    for (std::jthread& reader : readers) {
      reader = std::jthread([&] {
        for (int pass = 0; pass != 20; ++pass) {
          const digests got = noisy_epoch(data, {.shuffle = true, .threads = 0}, pass % 2, feed);
          wrong += got != wanted.at(static_cast<std::size_t>(pass % 2));
        }
      });
    }
  }
  CHECK(wrong == 0);
}

TEST_CASE("a half-written record is never read, and its cell is recovered once the writer dies") {
  const cell_cache cache = cell_cache::create(drover::arena{}, 200'000);
  std::vector ones(record_bytes, std::byte{1});
  write_record(cache, ones);
  REQUIRE((read_record(cache) == ones));

  process_pool pool{{.workers = 1}};
  const writable_tensor stalled = drover::arena().allocate<int>({1});
  auto writer = pool.submit<stall_in_a_write>(cache.storage(), stalled);
  await([&] { return stalled.item<int>() == 1; });
  CHECK_FALSE(read_record(cache).has_value());
  write_record(cache, ones);  // gives up, since the writer could wake
  CHECK_FALSE(read_record(cache).has_value());

  writer.cancel();
  writer.wait();
  write_record(cache, ones);
  CHECK((read_record(cache) == ones));
}

}  // namespace cooperation_test
