// The scheduler and its ledgers, stepped by hand, with no processes.

#include <algorithm>
#include <cstdint>
#include <map>
#include <random>
#include <set>
#include <vector>

#include <catch2/catch_test_macros.hpp>

#include <drover/pool/detail/scheduling/device_health.hpp>
#include <drover/pool/detail/scheduling/scheduler.hpp>

namespace {

using drover::detail::memory_ledger;
using drover::detail::scheduler;
using id = scheduler::id;
using ids = std::vector<id>;

constexpr std::uint64_t gib = std::uint64_t{1} << 30U;

scheduler::demand declares(std::uint64_t gibibytes) {
  return {.gpu = {.declared = gibibytes * gib}};
}

/// Plays the supervisor's part. Workers start at once, and leave only when told to.
class stage {
 public:
  stage(std::size_t workers, std::vector<std::uint64_t> gpus)
      : plan(workers, memory_ledger({.totals = std::move(gpus), .workers = workers}),
             memory_ledger({.totals = {100 * gib}, .workers = workers, .learn_always = false})) {}

  void settle() {
    for (auto actions = plan.plan(); !actions.empty(); actions = plan.plan()) {
      for (const auto& action : actions) {
        if (const auto* start = std::get_if<scheduler::start_worker>(&action)) {
          place_of[start->worker] = start->place;
          plan.worker_idle(start->worker);
        } else if (const auto* run = std::get_if<scheduler::run_task>(&action)) {
          worker_of[run->task] = run->worker;
        } else if (const auto* retire = std::get_if<scheduler::retire_worker>(&action)) {
          leaving.insert(retire->worker);
        } else {
          refused.push_back(std::get<scheduler::refuse_task>(action).task);
        }
      }
    }
  }

  void finish(id task, bool reuse = true, bool succeeded = true) {
    const id worker = worker_of.extract(task).mapped();
    plan.gpus().finish(worker, succeeded);
    plan.host().finish(worker, succeeded);
    if (reuse) return plan.worker_idle(worker);
    plan.worker_leaving(worker);
    leaving.insert(worker);
  }

  void reap() {
    for (const id worker : std::exchange(leaving, {})) {
      plan.worker_reaped(worker);
      place_of.erase(worker);
    }
  }

  void peaks_at(id task, std::uint64_t bytes) {
    plan.gpus().observe(worker_of.at(task), {.now = bytes, .peak = bytes});
  }

  ids running() {
    settle();
    ids tasks;
    for (const auto& [task, worker] : worker_of) tasks.push_back(task);
    return tasks;
  }

  scheduler plan;
  std::map<id, id> worker_of;
  std::map<id, std::size_t> place_of;
  std::set<id> leaving;
  ids refused;
};

TEST_CASE("a slot and a booking are free only once their worker is reaped") {
  stage s(2, {10 * gib});
  s.plan.add(1, declares(6));
  s.plan.add(2, declares(6));
  CHECK(s.running() == ids{1});
  CHECK(s.plan.held_back() == ids{2});
  s.finish(1, false);
  CHECK(s.running().empty());
  s.reap();
  CHECK(s.running() == ids{2});
}

TEST_CASE("one worker may start while others leave, but its task waits for a slot") {
  stage s(2, {100 * gib});
  s.plan.overlap_starts();
  for (const id task : {1U, 2U, 3U, 4U}) s.plan.add(task, declares(1));
  CHECK(s.running() == ids{1, 2});
  CHECK(s.place_of.size() == 2);
  s.finish(1, false);
  s.finish(2, false);
  CHECK(s.running().empty());
  CHECK(s.place_of.size() == 3);
  s.reap();
  CHECK(s.running() == ids{3, 4});
}

TEST_CASE("a need that no GPU could meet is refused, even behind other tasks") {
  stage s(1, {10 * gib, 20 * gib});
  s.plan.gpus().observe_place(1, 6 * gib);
  for (const id task : {1U, 2U}) s.plan.add(task, declares(12));
  s.plan.add(3, declares(15));
  CHECK(s.running() == ids{1});
  CHECK(s.place_of.at(s.worker_of.at(1)) == 1);
  CHECK(s.refused == ids{3});
}

TEST_CASE("small tasks do not starve a large one, but may use another GPU meanwhile") {
  stage s(8, {20 * gib, 5 * gib});
  s.plan.add(1, declares(8));
  s.plan.add(2, declares(18));
  for (const id task : {3U, 4U}) s.plan.add(task, declares(4));
  CHECK(s.running() == ids{1, 3});
  s.finish(1);
  CHECK(s.running() == ids{2, 3});
}

TEST_CASE("only as many idle workers are retired as a waiting task needs") {
  stage s(3, {20 * gib});
  for (const id task : {1U, 2U, 3U}) s.plan.add(task, declares(6));
  for (const id task : s.running()) s.finish(task);
  s.plan.add(4, declares(12));
  CHECK(s.running().empty());
  CHECK(s.leaving.size() == 1);
  s.reap();
  CHECK(s.running() == ids{4});
}

TEST_CASE("undeclared tasks all start, and then pack by what they are seen to use") {
  stage s(3, {40 * gib});
  s.plan.gpus().observe_place(0, 5 * gib);
  for (id task = 1; task <= 5; ++task) s.plan.add(task, {});
  CHECK(s.running() == ids{1, 2, 3});
  s.peaks_at(1, 15 * gib);
  s.peaks_at(2, 15 * gib);
  const auto larger = s.plan.gpus().escalate(s.worker_of.at(3), false);
  REQUIRE(larger);
  CHECK_FALSE(larger->alone);
  s.finish(3, false, false);
  s.reap();
  s.plan.add(3, {.gpu = *larger});
  CHECK(s.running() == ids{1, 2});
  s.finish(1);
  s.finish(2);
  CHECK(s.running() == ids{3, 4});
}

TEST_CASE("one large task does not make the small ones of its function queue") {
  stage s(3, {40 * gib});
  for (id task = 1; task <= 6; ++task) s.plan.add(task, {});
  for (const id task : s.running()) {
    s.peaks_at(task, (task == 1 ? 30 : 2) * gib);
    s.finish(task, false);
  }
  s.reap();
  CHECK(s.running() == ids{4, 5, 6});
}

TEST_CASE("running out raises a booking a few times, to running alone, and no further") {
  stage s(4, {80 * gib});
  scheduler::demand wants = declares(1);
  int attempts = 0;
  for (std::uint64_t last = 0;; ++attempts) {
    s.plan.add(1, wants);
    REQUIRE(s.running() == ids{1});
    CHECK(s.plan.gpus().held(s.worker_of.at(1)) >
          std::exchange(last, s.plan.gpus().held(s.worker_of.at(1))));
    const auto larger = s.plan.gpus().escalate(s.worker_of.at(1), false);
    if (!larger) break;
    wants.gpu = *larger;
    s.finish(1, false, false);
    s.reap();
  }
  CHECK(wants.gpu.alone);
  CHECK(attempts <= 7);
  s.plan.add(2, declares(1));
  CHECK(s.running() == ids{1});
}

TEST_CASE("host memory is booked across GPUs") {
  stage s(4, {80 * gib, 80 * gib});
  for (const id task : {1U, 2U, 3U}) s.plan.add(task, {.host = {.declared = 40 * gib}});
  CHECK(s.running() == ids{1, 2});
}

TEST_CASE("a gang starts whole, each rank on its own GPU, and is not overtaken") {
  stage s(2, {10 * gib, 10 * gib});
  s.plan.add(1, {});
  for (const id rank : {2U, 3U}) s.plan.add(rank, {.gang = 2, .own_gpu = true});
  s.plan.add(4, {});
  CHECK(s.running() == ids{1});
  s.finish(1);
  REQUIRE(s.running() == ids{2, 3});
  CHECK(s.place_of.at(s.worker_of.at(2)) != s.place_of.at(s.worker_of.at(3)));
}

TEST_CASE("a rank whose worker died before it began still gets a GPU of its own") {
  stage s(3, {80 * gib, 10 * gib});
  s.plan.add(1, declares(1));
  s.plan.add(2, declares(1));
  for (const id task : s.running()) s.finish(task);
  const scheduler::demand rank{.gpu = {.declared = gib}, .gang = 3, .own_gpu = true};
  for (const id task : {3U, 4U}) s.plan.add(task, rank);
  s.plan.add(5, declares(20));
  REQUIRE(s.running() == ids{3, 4, 5});
  s.finish(5);  // this leaves an idle worker beside one rank
  const auto place = [&](id task) { return s.place_of.at(s.worker_of.at(task)); };
  const id lost = place(3) == 1 ? 3 : 4;
  s.finish(lost, false, false);
  s.reap();
  s.plan.add(lost, rank);
  REQUIRE(s.running() == ids{3, 4});
  CHECK(place(3) != place(4));
}

TEST_CASE("a gang that cannot fit together is refused, and later tasks run") {
  for (const bool own_gpu : {false, true}) {
    stage s(3, {40 * gib, 16 * gib});
    for (const id rank : {1U, 2U}) {
      s.plan.add(rank, {.gpu = {.declared = 30 * gib}, .gang = 1, .own_gpu = own_gpu});
    }
    s.plan.add(3, declares(1));
    s.settle();
    s.reap();
    CHECK(s.running() == ids{3});
    CHECK(s.refused == ids{1, 2});
  }
}

TEST_CASE("any mix of tasks ends, within the workers and the memory") {
  for (unsigned seed = 0; seed < 300; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const std::size_t workers = 1 + (random() % 6);
    std::vector<std::uint64_t> sizes(1 + (random() % 3));
    for (auto& size : sizes) size = (8 + (random() % 40)) * gib;
    stage s(workers, sizes);
    std::map<id, scheduler::demand> open;
    for (id task = 1; task <= 30; ++task) {
      open[task] = {
          .gpu = {.function = random() % 2, .declared = random() % 2 * (random() % 50) * gib},
          .host = {.declared = random() % 2 * (random() % 90) * gib}};
      s.plan.add(task, open[task]);
    }
    bool within_limits = true;
    for (ids running = s.running(); !running.empty() || !s.leaving.empty(); running = s.running()) {
      std::vector<std::uint64_t> declared(sizes.size());
      for (const id task : running)
        declared[s.place_of.at(s.worker_of.at(task))] += open.at(task).gpu.declared;
      within_limits = within_limits && s.place_of.size() <= workers &&
                      std::ranges::equal(declared, sizes, std::less_equal<>());
      if (running.empty() || random() % 3 == 0) {
        s.reap();
        continue;
      }
      const id task = running[random() % running.size()];
      s.peaks_at(task, (random() % 8) * gib);
      const auto larger =
          random() % 4 == 0 ? s.plan.gpus().escalate(s.worker_of.at(task), false) : std::nullopt;
      s.finish(task, !larger && random() % 2 == 0, !larger);
      if (larger) {
        open.at(task).gpu = *larger;
        s.plan.add(task, open.at(task));
      } else {
        open.erase(task);
      }
    }
    REQUIRE(within_limits);
    REQUIRE(open.size() == s.refused.size());
  }
}

TEST_CASE("a task for which its own worker's set-up leaves no room is refused in the end") {
  stage s(1, {10 * gib});
  s.plan.add(1, declares(8));
  int starts = 0;
  while (!s.plan.waiting().empty() && starts < 10) {
    for (const auto& action : s.plan.plan()) {
      if (const auto* start = std::get_if<scheduler::start_worker>(&action)) {
        ++starts;
        s.plan.gpus().observe(start->worker, {});
        s.plan.gpus().observe_place(0, 4 * gib);  // memory that is not seen to be the worker's
        s.plan.worker_idle(start->worker);
      } else if (const auto* retire = std::get_if<scheduler::retire_worker>(&action)) {
        s.plan.worker_reaped(retire->worker);
        s.plan.gpus().observe_place(0, 0);
      }
    }
  }
  CHECK(starts == 2);
}

TEST_CASE("a GPU is blamed for device errors only if the task is not") {
  drover::detail::device_health health(2);
  health.succeeded(1);
  for (int task = 0; task < 5; ++task) {
    std::set<std::size_t> tried;
    CHECK(health.failed(0, tried));
    CHECK_FALSE(health.failed(1, tried));
  }
  CHECK_FALSE(health.set_aside(0));
  for (int task = 0; task < 3; ++task) {
    std::set<std::size_t> tried;
    health.failed(0, tried);
  }
  CHECK(health.set_aside(0));
  for (int task = 0; task < 5; ++task) {
    std::set<std::size_t> tried;
    CHECK_FALSE(health.failed(1, tried));
  }
  CHECK_FALSE(health.set_aside(1));
}

}  // namespace
