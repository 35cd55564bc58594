// 1,000 SIGKILLs at seeded moments. A hang is the watchdog's to report.

#include <algorithm>
#include <array>
#include <csignal>
#include <string>
#include <thread>
#include <vector>

#include "helpers.hpp"
#include "support/rounds.hpp"

namespace cooperation_test {
namespace {

/// A pool whose workers are to be killed, and the checks that nothing of theirs remains.
class kill_rig {
 public:
  kill_rig(std::size_t workers, std::uint64_t seed) : random_(seed) {
    // The first pool of a process, and the first tensor of an arena, open what later ones reuse.
    process_pool{{.workers = 1}}.submit<own_pid>().wait();
    static_cast<void>(memory.allocate<int>({1}));
    descriptors_before_ = open_descriptors();
    pool.emplace(drover::pool_options{.workers = workers, .arena = memory, .stop_grace = 1h});
  }

  std::size_t choose(std::size_t count) {
    return static_cast<std::size_t>(random_.below(static_cast<std::int64_t>(count)));
  }

  /// Call it with every worker busy, so that each call finds the pool alike.
  void kill(pid_t victim) {
    if (usual_descriptors_ == 0) usual_descriptors_ = open_descriptors();
    REQUIRE(open_descriptors() <= usual_descriptors_ + 4);  // a new worker's ends may be in flight
    std::this_thread::sleep_for(std::chrono::microseconds(random_.below(1500)));
    REQUIRE(::kill(victim, SIGKILL) == 0);
  }

  /// Keeps `start(i)` running for each `i`, and kills them. Each says when it has done some work.
  template <class Start>
  auto kill_and_replace(int kills, Start start) {
    std::vector<drover::future<void>> tasks(pool->options().workers);
    std::vector<pid_t> pids(tasks.size());
    const auto replace = [&](std::size_t i) {
      tasks[i] = start(i);
      pids[i] = next_at_work();
    };
    for (std::size_t i = 0; i != tasks.size(); ++i) replace(i);
    for (int n = 0; n != kills; ++n) {
      const std::size_t i = choose(tasks.size());
      if (tasks[i].ready()) tasks[i].get();
      kill(pids[i]);
      const drover::task_error death = error_of(tasks[i]);
      INFO(death.what());
      REQUIRE(death.signal() == SIGKILL);
      replace(i);
    }
    return tasks;
  }

  pid_t next_at_work() const { return at_work.receive().value(); }

  /// Call it once the test holds nothing either.
  void check_for_leaks() {
    pool->wait();
    CHECK(memory.used_bytes() == 0);
    pool.reset();
    CHECK(open_descriptors() == descriptors_before_);
  }

  drover::arena memory;
  channel<pid_t> at_work{8};
  std::optional<process_pool<>> pool;

 private:
  drover::generator random_;
  std::ptrdiff_t descriptors_before_ = 0;
  std::ptrdiff_t usual_descriptors_ = 0;
};

/// Each part can be checked against the others. The text can exceed a socket's buffer.
struct letter {
  std::string text;
  shared_tensor length;
};

void keep_sending(const channel<letter>& out, const channel<pid_t>& at_work) {
  drover::generator random(drover::this_task::seed());
  for (bool first = true;; first = false) {
    const std::array length{random.below(4) == 0 ? random.below(400'000) : random.below(100)};
    const std::string text(static_cast<std::size_t>(length[0]), static_cast<char>(length[0]));
    if (!out.send({text, drover::arena().copy(length)})) return;
    if (first) at_work.send(::getpid());
  }
}

void keep_receiving(const channel<letter>& in, const channel<pid_t>& at_work) {
  for (bool first = true; const auto got = in.receive(); first = false) {
    const auto length = got->length.item<std::int64_t>();
    expect(got->text == std::string(static_cast<std::size_t>(length), static_cast<char>(length)),
           "a message is damaged");
    if (first) at_work.send(::getpid());
  }
}

/// Reduces until the gang fails. The ranks report in order.
void keep_reducing(const gang& ranks, std::size_t count, const channel<pid_t>& at_work,
                   const channel<std::string>& complaints) {
  for (std::int64_t r = 0; r != ranks.size(); ++r) {
    if (r == ranks.rank()) at_work.send(::getpid());
    if (r + 1 != ranks.size()) ranks.barrier();
  }
  complaints.send(complaint_of([&] {
    for (std::int64_t round = 0;; ++round) {
      const auto own = static_cast<float>(round % 1000);
      std::vector values(count, own);
      round % 3 == 0 ? ranks.broadcast(values, round % ranks.size())
                     : ranks.all_reduce(values, reduction::mean);
      expect(values.front() == own && values.back() == own, "a collective gave a wrong result");
    }
  }));
}

template <class... Feed>
auto shuffled_rows(const shared_tensor& data, Feed... feed) {
  return drover::prefetch_queue{
      drover::rows(data), {.batch_size = 16, .shuffle = true, .threads = 0}, feed...};
}

void keep_reading(shared_tensor data, const shared_feed& feed, const std::vector<digests>& wanted,
                  const channel<pid_t>& at_work) {
  auto batches = shuffled_rows(data, feed);
  for (std::size_t pass = 0; !drover::this_task::stop_requested(); ++pass) {
    const std::size_t epoch = pass % wanted.size();
    expect(digests_of(batches.epoch(static_cast<std::int64_t>(epoch))) == wanted[epoch],
           "a batch is torn or foreign");
    if (pass == 0) at_work.send(::getpid());
  }
}

}  // namespace

TEST_CASE("kills of senders and receivers damage no message, and hang and leak nothing") {
  kill_rig rig(4, 1);
  {
    const channel<letter> queue(2);
    auto ends = rig.kill_and_replace(support::rounds(40, 334), [&](std::size_t i) {
      return i % 2 == 0 ? rig.pool->submit<keep_sending>(queue, rig.at_work)
                        : rig.pool->submit<keep_receiving>(queue, rig.at_work);
    });
    queue.close();
    for (auto& end : ends) CHECK_NOTHROW(end.get());
  }
  rig.check_for_leaks();
}

TEST_CASE("kills of ranks release the others with the cause, and hang and leak nothing") {
  constexpr std::size_t ranks = 3;
  kill_rig rig(ranks, 2);
  const channel<std::string> complaints(ranks);
  for (int n = 0; n != support::rounds(40, 333); ++n) {
    const std::size_t count = std::array{1U, 3000U, 70'000U}.at(rig.choose(3));
    auto running = launch<keep_reducing>(*rig.pool, {}, count, rig.at_work, complaints);
    std::array<pid_t, ranks> pids{};
    for (pid_t& pid : pids) pid = rig.next_at_work();
    const std::size_t victim = rig.choose(ranks);
    rig.kill(pids.at(victim));
    REQUIRE(error_of(running).pid() == pids.at(victim));
    for (std::size_t survivor = 1; survivor != ranks; ++survivor) {
      REQUIRE_THAT(complaints.receive(0s).value(),
                   ContainsSubstring("rank " + std::to_string(victim) + " was killed"));
    }
  }
  rig.check_for_leaks();
}

TEST_CASE("kills of feed consumers damage no batch, and hang and leak nothing") {
  kill_rig rig(3, 3);
  {
    const shared_tensor data = helpers::counting<std::int32_t>({64, 1500});
    // Room for one epoch of the three, so that consumers spend their time writing to it.
    const shared_feed feed(rig.memory, {.bytes = 400'000});
    std::vector<digests> wanted;
    for (const int epoch : {0, 1, 2})
      wanted.push_back(digests_of(shuffled_rows(data).epoch(epoch)));
    auto readers = rig.kill_and_replace(support::rounds(40, 333), [&](std::size_t /*i*/) {
      return rig.pool->submit<keep_reading>(data, feed, wanted, rig.at_work);
    });
    rig.pool->request_stop();
    for (auto& reader : readers) CHECK_NOTHROW(reader.get());

    // No cell is lost to a dead writer: a second pass makes nothing.
    auto batches = shuffled_rows(data, feed);
    const digests first = digests_of(batches.epoch(7));
    const std::int64_t made = feed.stats().made;
    CHECK(digests_of(batches.epoch(7)) == first);
    CHECK(feed.stats().made == made);
  }
  rig.check_for_leaks();
}

}  // namespace cooperation_test
