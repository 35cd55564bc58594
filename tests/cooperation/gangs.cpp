#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <cstdlib>
#include <limits>
#include <set>
#include <string>
#include <vector>

#include "helpers.hpp"

namespace cooperation_test {
namespace {

using floats = std::vector<float>;

std::string introduce(const gang& ranks, const std::string& word) {
  ranks.barrier();
  return drover::detail::concat(word, ' ', ranks.rank(), " of ", ranks.size());
}

int make_state() { return 10; }
int add_state(const int& state, const gang& ranks) { return ranks.all_reduce(state); }

void count_between_barriers(const gang& ranks, writable_tensor shared) {
  const std::span counts = shared.values<int>();
  for (int round = 1; round <= 300; ++round) {
    counts[static_cast<std::size_t>(ranks.rank())] = round;
    ranks.barrier();
    expect(std::ranges::count(counts, round) == std::ssize(counts), "a rank passed too early");
    ranks.barrier();
  }
}

/// Magnitudes so far apart that a sum in another order has other bits.
floats operand(std::size_t rank, std::size_t count) {
  drover::generator random(rank);
  floats values(count);
  for (float& value : values) {
    value = static_cast<float>(std::ldexp(random.uniform(), static_cast<int>(random.below(24))));
  }
  return values;
}

std::pair<floats, floats> sum_and_broadcast(const gang& ranks, std::size_t count) {
  const floats own = operand(static_cast<std::size_t>(ranks.rank()), count);
  std::pair both{own, own};
  ranks.all_reduce(both.first);
  ranks.broadcast(both.second, ranks.size() - 1);
  return both;
}

void reduce_every_way(const gang& ranks) {
  const auto r = static_cast<int>(ranks.rank());  // 0, 1 or 2
  const auto real = static_cast<float>(r);
  expect(ranks.all_reduce(r + 1) == 6, "sum");
  expect(ranks.all_reduce(r + 0.5, reduction::mean) == 1.5, "mean");
  expect(ranks.all_reduce(std::int64_t{-r}, reduction::min) == -2, "min");
  expect(ranks.all_reduce(r == 1, reduction::max), "any");
  expect(!ranks.all_reduce(r != 1, reduction::min), "all");
  expect(ranks.all_reduce(std::numeric_limits<int>::max()) == 2'147'483'645, "wrapping");
  expect(ranks.all_reduce(std::complex(real, 3.0F), reduction::mean) == std::complex(1.0F, 3.0F),
         "complex");
  // Rounding each partial sum to 8 bits would lose both ones.
  expect(ranks.all_reduce(drover::bfloat16(r == 0 ? 256.0F : 1.0F)) == 258.0F, "one rounding");
  for (const reduction how : {reduction::min, reduction::max}) {
    floats values(35, real);
    values[static_cast<std::size_t>(ranks.rank())] = NAN;
    ranks.all_reduce(values, how);
    expect(std::ranges::count(values, how == reduction::min ? 0.0F : 2.0F) == 32, "NaN");
  }
}

std::vector<std::string> misuse(const gang& ranks) {
  floats uneven(static_cast<std::size_t>(ranks.rank()) + 1);
  const drover::mutable_tensor_ref strided(uneven.data(), drover::dtype::float32, {2}, {0});
  return {complaint_of([&] { ranks.all_reduce(uneven); }),
          complaint_of([&] { ranks.rank() == 0 ? ranks.barrier() : ranks.broadcast(uneven); }),
          complaint_of([&] { ranks.broadcast(std::span(uneven).first(1), ranks.rank()); }),
          complaint_of([&] { ranks.broadcast(uneven, 2); }),
          complaint_of([&] { ranks.broadcast(uneven, -1); }),
          complaint_of([&] { ranks.all_reduce(strided); }),
          complaint_of([&] { static_cast<void>(ranks.all_reduce(1, reduction::mean)); }),
          std::to_string(ranks.all_reduce(2))};
}

enum class ending { throws, is_killed, exits, returns };

void lose_last_rank(const gang& ranks, ending how, const channel<std::string>& complaints) {
  ranks.barrier();
  if (ranks.rank() + 1 == ranks.size()) {
    if (how == ending::throws) throw std::runtime_error("the loss is NaN");
    if (how == ending::is_killed) ::raise(SIGKILL);
    if (how == ending::exits) ::_exit(3);
    return;
  }
  complaints.send(complaint_of([&] { ranks.barrier(); }));
  ranks.barrier();
}

void throw_or_hang(const gang& ranks) {
  ranks.barrier();
  ranks.rank() == 0 ? block_forever() : throw std::runtime_error("first cause");
}

/// Rank 1 never reaches the barrier, and outlasts rank 0's wait.
std::string wait_for_absentee(const gang& ranks, const channel<pid_t>& started,
                              writable_tensor released) {
  const std::atomic_ref flag(released.values<int>()[0]);
  started.send(::getpid());
  if (ranks.rank() == 1) {
    await([&] { return flag == 1; });
    return "";
  }
  const std::string complaint = complaint_of([&] { ranks.barrier(); });
  flag = 1;
  return complaint;
}

void announce(const gang& ranks, const channel<pid_t>& started) {
  started.send(::getpid());
  ranks.barrier();
}

}  // namespace

TEST_CASE("a gang gives its results in rank order, and fills the pool by default") {
  process_pool pool{{.workers = 3}};
  using texts = std::vector<std::string>;
  auto whole = launch<introduce>(pool, {}, "rank");
  auto single = launch<introduce>(pool, {.size = 1}, "only");
  CHECK(whole.get() == texts{"rank 0 of 3", "rank 1 of 3", "rank 2 of 3"});
  CHECK(single.get() == texts{"only 0 of 1"});
  CHECK(whole.ready());
  CHECK_THROWS_WITH(whole.get(), ContainsSubstring("taken already"));
  CHECK_THROWS_WITH(drover::gang_future<int>().get(), ContainsSubstring("has no gang"));
  CHECK(pool.options().arena.used_bytes() == 0);
}

TEST_CASE("a rank may take its worker's state") {
  process_pool pool{{.workers = 2}, drover::setup<make_state>()};
  CHECK(launch<add_state>(pool, {}).get() == std::vector{20, 20});
}

TEST_CASE("no rank starts until all can, and gangs that together overfill the pool take turns") {
  process_pool pool{{.workers = 3}};
  const channel<pid_t> started(100);
  const channel<int> gate(1);
  auto blocker = pool.submit<gated>(started, gate);
  REQUIRE(started.receive());
  auto all = launch<announce>(pool, {.size = 3}, started);
  std::vector<drover::gang_future<void>> pairs(10);
  for (auto& pair : pairs) pair = launch<announce>(pool, {.size = 2}, started);
  CHECK_THROWS_AS(started.receive(200ms), drover::channel_timeout);
  CHECK_FALSE(all.ready());
  gate.send(0);
  CHECK_NOTHROW(all.get());
  for (auto& pair : pairs) CHECK_NOTHROW(pair.get());
}

TEST_CASE("a gang that could never run is refused at once") {
  process_pool pool{{.workers = 2}};
  CHECK_THROWS_WITH(launch<introduce>(pool, {.size = 3}, ""), ContainsSubstring("pool has 2"));
  CHECK_THROWS_WITH(launch<introduce>(pool, {.task = {.retries = 1}}, ""),
                    ContainsSubstring("cannot be retried"));
  CHECK(error_of(launch<introduce>(pool, {.task = {.host_memory = 1ULL << 50U}}, "")).kind() ==
        failure::out_of_memory);

  ::setenv("DROVER_INLINE", "1", 1);
  process_pool debugged{{.workers = 2}};
  ::unsetenv("DROVER_INLINE");
  CHECK_THROWS_WITH(launch<introduce>(debugged, {}, ""), ContainsSubstring("DROVER_INLINE"));
  CHECK(launch<introduce>(debugged, {.size = 1}, "rank").get().at(0) == "rank 0 of 1");
}

TEST_CASE("no rank leaves a barrier before all have reached it") {
  process_pool pool{{.workers = GENERATE(2U, 4U)}};
  const auto ranks = static_cast<std::int64_t>(pool.options().workers);
  CHECK_NOTHROW(
      launch<count_between_barriers>(pool, {}, drover::arena().allocate<int>({ranks})).get());
}

TEST_CASE("every rank gets the bits of a sum in rank order, and of the root's values") {
  process_pool pool{{.workers = GENERATE(1U, 2U, 3U, 5U)}};
  const std::size_t ranks = pool.options().workers;
  // Around the change of method at 16 KiB, and a slot's 1 MiB.
  for (const std::size_t count : {0U, 1U, 17U, 4096U, 4097U, 262'144U, 300'001U}) {
    CAPTURE(ranks, count);
    std::pair wanted{operand(0, count), operand(ranks - 1, count)};
    for (std::size_t r = 1; r != ranks; ++r) {
      std::ranges::transform(wanted.first, operand(r, count), wanted.first.begin(), std::plus());
    }
    for (const auto& got : launch<sum_and_broadcast>(pool, {}, count).get()) CHECK((got == wanted));
  }
}

TEST_CASE("all_reduce takes sums, means and extremes of each kind of element") {
  process_pool pool{{.workers = 3}};
  CHECK_NOTHROW(launch<reduce_every_way>(pool, {}).get());
}

TEST_CASE("a wrong or mismatched collective is an error on every rank, and the gang goes on") {
  process_pool pool{{.workers = 2}};
  for (const auto& said : launch<misuse>(pool, {}).get()) {
    CHECK_THAT(said[0], ContainsSubstring("of 1 float32") && ContainsSubstring("of 2 float32"));
    CHECK_THAT(said[1], ContainsSubstring("rank 0 calls barrier, but rank 1 calls broadcast"));
    CHECK_THAT(said[2], ContainsSubstring("from rank 0") && ContainsSubstring("from rank 1"));
    CHECK_THAT(said[3], ContainsSubstring("from rank 2 in a gang of 2"));
    CHECK_THAT(said[4], ContainsSubstring("from rank -1"));
    CHECK_THAT(said[5], ContainsSubstring("contiguous"));
    CHECK_THAT(said[6], ContainsSubstring("mean of int32"));
    CHECK(said[7] == "4");
  }
}

TEST_CASE("a rank's end releases the others with its cause, and is not retried") {
  using row = std::tuple<ending, failure, std::string>;
  const auto [how, kind, cause] = GENERATE(row{ending::throws, failure::exception, "loss is NaN"},
                                           row{ending::is_killed, failure::signal, "SIGKILL"},
                                           row{ending::exits, failure::exit, "exit"});
  process_pool pool{{.workers = 3, .retries = 5, .stop_grace = 1h}};
  const channel<std::string> complaints(2);
  const drover::task_error first = error_of(launch<lose_last_rank>(pool, {}, how, complaints));
  CHECK(first.kind() == kind);
  CHECK_THAT(first.what(), ContainsSubstring("rank 2") && ContainsSubstring(cause));
  for (int survivor = 0; survivor != 2; ++survivor) {
    CHECK_THAT(complaints.receive(0s).value(),
               ContainsSubstring("the gang has failed: rank 2") && ContainsSubstring(cause));
  }
  CHECK(launch<introduce>(pool, {}, "").get().size() == 3);
}

TEST_CASE("a rank that returns early is an error for those that wait for it") {
  process_pool pool{{.workers = 2}};
  const channel<std::string> complaints(1);
  CHECK_THAT(error_of(launch<lose_last_rank>(pool, {}, ending::returns, complaints)).message(),
             ContainsSubstring("cannot use its gang again"));
  CHECK_THAT(complaints.receive(0s).value(), ContainsSubstring("rank 1 returned"));
}

TEST_CASE("a rank that ignores another's failure is killed, and does not hide the cause") {
  process_pool pool{{.workers = 2, .stop_grace = 50ms}};
  CHECK(error_of(launch<throw_or_hang>(pool, {})).message() == "first cause");
}

TEST_CASE("a request to stop releases a rank that waits in a collective") {
  process_pool pool{{.workers = 2, .stop_grace = 1h}};
  const channel<pid_t> started(2);
  auto ranks = launch<wait_for_absentee>(pool, {}, started, drover::arena().allocate<int>({1}));
  REQUIRE((started.receive() && started.receive()));
  GENERATE(true, false) ? pool.request_stop() : ranks.cancel(1h);
  CHECK_THAT(ranks.get().at(0), ContainsSubstring("asked to stop"));
}

TEST_CASE("a gang's future outlives its pool") {
  drover::gang_future<std::string> running;
  drover::gang_future<std::string> waiting;
  {
    process_pool pool{{.workers = 2}};
    const channel<pid_t> started(2);
    running = launch<wait_for_absentee>(pool, {}, started, drover::arena().allocate<int>({1}));
    waiting = launch<introduce>(pool, {}, "");
    REQUIRE((started.receive() && started.receive()));
  }
  CHECK(running.ready());
  CHECK(error_of(waiting).kind() == failure::cancelled);
}

}  // namespace cooperation_test
