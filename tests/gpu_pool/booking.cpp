// How many tasks share a GPU, and what follows when one runs out of memory.

#include <csignal>
#include <filesystem>
#include <fstream>
#include <random>
#include <span>
#include <string>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <drover/os/limits.hpp>

#include "jobs.hpp"
#include "support/forked.hpp"

using Catch::Matchers::ContainsSubstring;
using drover::failure;
using drover::process_pool;
using simulator::nvml_mode;

namespace {

simulator::description one_card(std::uint64_t bytes, nvml_mode nvml = nvml_mode::normal) {
  return {.cards = {{.bytes = bytes}}, .nvml = nvml};
}

drover::pool_options on_gpu(std::size_t workers) { return {.workers = workers, .devices = "gpu"}; }

void nothing() {}

/// Returns once the pool has decided what to do with every task so far: it is the same decision
/// that refuses this one.
void await_decision(auto& pool) {
  auto hopeless = pool.template submit<nothing>({.host_memory = std::uint64_t{1} << 60U});
  REQUIRE(error_of(hopeless).kind() == failure::out_of_memory);
}

/// Whether the pool, with a worker to spare, made a task wait until `before` had ended.
bool waited_for(const pending& task, const pending& before) {
  const drover::attempt run = task.attempts().back();
  return run.held_back > drover::seconds::zero() &&
         run.started >= before.attempts().back().ended.value();
}

/// The most tasks whose last attempts overlapped. All have ended.
std::size_t most_at_once(std::span<const pending> tasks) {
  std::size_t most = 0;
  for (const pending& task : tasks) {
    const auto moment = task.attempts().back().started;
    const auto running = std::ranges::count_if(tasks, [&](const pending& other) {
      const drover::attempt run = other.attempts().back();
      return run.started <= moment && moment < run.ended.value();
    });
    most = std::max(most, static_cast<std::size_t>(running));
  }
  return most;
}

pending submit_declared(auto& pool, job given) {
  return pool.template submit<work>({.gpu_memory = given.bytes + given.kept}, given);
}

/// A worker's state that keeps its process alive, once it is told to leave, until the test says.
struct lingerer {
  static constexpr std::size_t id = board::places - 1;
  lingerer() = default;
  lingerer(const lingerer&) = delete;
  lingerer& operator=(const lingerer&) = delete;
  ~lingerer() { board::stay(id); }
};
lingerer make_lingerer() { return {}; }

int load_model(std::uint64_t bytes) {
  fake::framework::get().keep(bytes);
  return 0;
}

void hold_and_die(std::uint64_t bytes) {
  fake::framework::get().allocate(bytes);
  std::raise(SIGKILL);
}

void fail_like_cublas() { throw fake::library_error(); }

/// The first time, dies as the OOM killer would have it, and counts that in the cgroup's file.
sighting outgrow_ram(const std::string& events, job given) {
  if (!events.empty() && drover::this_task::attempt() == 1) {
    std::ofstream(events) << "oom_kill 1\n";
    std::raise(SIGKILL);
  }
  return work(given);
}

}  // namespace

TEST_CASE("five tasks of 15 GiB that declare nothing run two at a time in 35 GiB") {
  const auto nvml = GENERATE(nvml_mode::normal, nvml_mode::foreign_pids, nvml_mode::zero_bytes,
                             nvml_mode::no_processes);
  CAPTURE(nvml);
  const stage machine{one_card(40 * GiB, nvml)};
  REQUIRE(machine.hold(0, 5 * GiB));
  process_pool pool{on_gpu(3)};
  auto tasks = submit_jobs(pool, 5, {.bytes = 15 * GiB});
  REQUIRE(machine.come_to_hold(2));
  await_decision(pool);
  machine.run_abreast(2, 5);
  CHECK(finish(tasks) <= 6);  // the third may start before the need is known
  for (const pending& task : tasks) {
    CHECK(task.attempts().back().peak_gpu_memory >= 15 * GiB + 256 * MiB);
    CHECK(task.attempts().back().peak_gpu_memory < 16 * GiB);
  }
}

TEST_CASE("tasks that grow into each other still end up two at a time") {
  const stage machine{one_card(40 * GiB)};
  REQUIRE(machine.hold(0, 5 * GiB));
  process_pool pool{on_gpu(3)};
  auto tasks = submit_jobs(pool, 5, {.bytes = 15 * GiB, .steps = 30});
  machine.run_abreast(2, 5);
  CHECK(finish(tasks) <= 8);
}

TEST_CASE("thirty tasks whose needs differ tenfold finish while another program grows") {
  const unsigned seed = GENERATE(1U, 2U);
  const auto nvml = GENERATE(nvml_mode::normal, nvml_mode::foreign_pids);
  CAPTURE(seed, nvml);
  const stage machine{one_card(40 * GiB, nvml)};
  process_pool pool{on_gpu(6)};
  std::mt19937 random(seed);
  std::vector<pending> tasks;
  for (std::size_t id = 0; id < 30; ++id) {
    const std::uint64_t bytes = (id < 2 ? 1 + 9 * id : 1 + random() % 10) * 2 * GiB;
    tasks.push_back(pool.submit<work>(job{.id = id, .bytes = bytes, .steps = 4}));
  }
  std::uint64_t foreign = 0;
  for (std::size_t done = 0; done < tasks.size(); ++done) {
    REQUIRE(machine.come_to_hold(1));
    while (done >= 8 && foreign < 16 * GiB && machine.hold(0, foreign + GiB)) foreign += GiB;
    machine.release(machine.holding().front());
  }
  CHECK(finish(tasks) < 3 * tasks.size());
  CHECK(foreign == 16 * GiB);
}

TEST_CASE("tasks that use little, or nothing, all run at once before any has ended") {
  const stage machine;
  process_pool pool{on_gpu(8)};
  auto tasks = submit_jobs(pool, 12, {.bytes = GENERATE(0U, 200U) * MiB});
  machine.run_abreast(8, 12);
  CHECK(finish(tasks) == 12);
}

TEST_CASE("a need is learnt from a task that is still running") {
  const stage machine;
  process_pool pool{on_gpu(4)};
  auto first = submit_jobs(pool, 1, {.bytes = 6 * GiB});
  REQUIRE(eventually([&] {
    const auto attempts = first[0].attempts();
    return !attempts.empty() && attempts[0].peak_gpu_memory > 6 * GiB;
  }));
  auto rest = submit_jobs(pool, 3, {.id = 1, .bytes = 6 * GiB});
  await_decision(pool);
  machine.run_abreast(2, 4);
  CHECK(finish(first) + finish(rest) == 4);
  CHECK(waited_for(rest[1], first[0]));
}

TEST_CASE("one large task does not make the small ones after it queue for ever") {
  const stage machine;
  process_pool pool{on_gpu(4)};
  auto large = submit_jobs(pool, 1, {.bytes = 14 * GiB});
  machine.run_abreast(1, 1);
  CHECK(finish(large) == 1);
  auto small = submit_jobs(pool, 10, {.id = 1, .bytes = 100 * MiB});
  machine.run_abreast(1, 2);
  machine.run_abreast(4, 8);
  CHECK(finish(small) == 10);
}

TEST_CASE("declared needs pack a GPU around other programs, contexts and headroom") {
  const stage machine{one_card(10 * GiB, GENERATE(nvml_mode::normal, nvml_mode::unknown_bytes))};
  REQUIRE(machine.hold(0, GiB));
  process_pool pool{on_gpu(4)};
  const std::vector<job> jobs{{0, 3 * GiB}, {1, 3 * GiB}, {2, 3 * GiB}, {3, 3 * GiB}};
  const auto need = [](const job& given) {
    return drover::task_options{.gpu_memory = given.bytes};
  };
  auto tasks = pool.map<work>(need, jobs);
  REQUIRE(machine.come_to_hold(2));
  await_decision(pool);
  machine.run_abreast(2, 4);
  CHECK(finish(tasks) == 4);
  CHECK(most_at_once(tasks) == 2);
  CHECK(waited_for(tasks[2], tasks[0]));
}

TEST_CASE("the task that overdraws its booking is the one that runs out") {
  const stage machine;
  process_pool pool{on_gpu(2)};
  auto greedy = pool.submit<work>({.gpu_memory = 2 * GiB}, job{.id = 0, .bytes = 10 * GiB});
  auto honest = submit_declared(pool, {.id = 1, .bytes = 10 * GiB, .steps = 20});
  machine.run_abreast(1, 2);
  result_of(greedy);
  result_of(honest);
  CHECK(greedy.attempts().front().failed == failure::out_of_memory);
  CHECK(honest.attempts().size() == 1);
  CHECK(machine.counts().refused_for_memory == 0);
}

TEST_CASE("running out in a library, or for a context, requeues the task") {
  const stage machine;
  process_pool pool{on_gpu(2)};
  auto neighbour = submit_declared(pool, {.id = 0, .bytes = 8 * GiB});
  REQUIRE(machine.come_to_hold(1));
  const bool library = GENERATE(true, false);
  if (!library) machine.fail("cuDevicePrimaryCtxRetain", CUDA_ERROR_OUT_OF_MEMORY, {.times = 1});
  auto task = submit_declared(pool, {.id = 1, .bytes = GiB, .library = library ? 9 * GiB : 0});
  REQUIRE(eventually([&] { return !task.attempts().empty() && task.attempts()[0].failed; }));
  machine.release_all();
  const pid_t second = result_of(task).pid;
  result_of(neighbour);
  REQUIRE(task.attempts().size() == 2);
  CHECK(task.attempts()[0].failed == failure::out_of_memory);
  CHECK(task.attempts()[0].pid != second);
}

TEST_CASE("a library error that only resembles running out gets one retry and keeps its text") {
  const stage machine;
  process_pool pool{on_gpu(4)};
  auto task = pool.submit<fail_like_cublas>();
  CHECK_THAT(error_of(task).message(), ContainsSubstring(fake::library_error().what()));
  CHECK(task.attempts().size() == 2);
}

TEST_CASE("a declared need that can never fit fails at once, with the figures") {
  const stage machine{one_card(10 * GiB)};
  REQUIRE(machine.hold(0, 2 * GiB));
  process_pool pool{on_gpu(1)};
  auto running = submit_declared(pool, {.bytes = GiB});
  auto hopeless = submit_declared(pool, {.id = 1, .bytes = 9 * GiB});
  const drover::task_error failed = error_of(hopeless);
  CHECK(failed.kind() == failure::out_of_memory);
  CHECK_THAT(failed.message(), ContainsSubstring("needs 9.") && ContainsSubstring("10.0 GiB") &&
                                   ContainsSubstring("2.0 GiB held by other programs"));
  CHECK(hopeless.attempts().empty());
  CHECK_FALSE(running.ready());
}

TEST_CASE("a declared need fails, and does not wait, once another program has taken its room") {
  const stage machine;
  machine.release_all();
  process_pool pool{on_gpu(2)};
  auto earlier = submit_declared(pool, {.bytes = GiB});
  result_of(earlier);
  REQUIRE(machine.hold(0, 10 * GiB));
  auto task = submit_declared(pool, {.bytes = 8 * GiB});
  CHECK(error_of(task).kind() == failure::out_of_memory);
}

TEST_CASE("an undeclared task that cannot fit alone fails, and its neighbours finish") {
  const stage machine;
  machine.release_all();
  process_pool pool{on_gpu(4)};
  auto hopeless = pool.submit<work>(job{.bytes = 20 * GiB});
  auto others = submit_jobs(pool, 8, {.bytes = GiB});
  const drover::task_error failed = error_of(hopeless);
  CHECK(failed.kind() == failure::out_of_memory);
  CHECK_THAT(failed.what(), ContainsSubstring("alone") && ContainsSubstring("16.0 GiB") &&
                                ContainsSubstring("CUDA_ERROR_OUT_OF_MEMORY"));
  CHECK(hopeless.attempts().size() <= 4);
  CHECK(finish(others) == 8);
}

TEST_CASE("a large task is not starved by a stream of small ones") {
  const stage machine;
  process_pool pool{on_gpu(3)};
  auto before = submit_jobs(pool, 2, {.bytes = 4 * GiB}, {.gpu_memory = 4 * GiB});
  auto large = submit_declared(pool, {.id = 2, .bytes = 14 * GiB});
  auto after = submit_jobs(pool, 10, {.id = 3, .bytes = 4 * GiB}, {.gpu_memory = 4 * GiB});
  REQUIRE(machine.come_to_hold(2));
  machine.release(0);
  before[0].wait();
  await_decision(pool);
  machine.release(1);
  REQUIRE(eventually([&] { return machine.arrived(2); }));
  machine.release(2);
  machine.run_abreast(3, 10);
  result_of(large);
  CHECK(finish(before) + finish(after) == 12);
  CHECK(waited_for(after[0], large));
}

TEST_CASE("a booking lasts until its process is gone, not until its result arrives") {
  const stage machine{one_card(10 * GiB)};
  process_pool pool{
      {.workers = 2, .fresh_workers = true, .devices = "gpu", .stop_grace = drover::seconds(60)},
      drover::setup<make_lingerer>()};
  machine.release(0);
  machine.release(1);
  auto first = submit_declared(pool, {.id = 0, .kept = 7 * GiB});
  auto second = submit_declared(pool, {.id = 1, .bytes = 7 * GiB});
  first.wait();
  await_decision(pool);
  CHECK(second.attempts().empty());
  const auto released = std::chrono::system_clock::now();
  machine.release(lingerer::id);
  result_of(second);
  CHECK(waited_for(second, first));
  CHECK(second.attempts().front().started >= released);
  CHECK(machine.counts().refused_for_memory == 0);
  CHECK(result_of(first).given == machine.uuid(0));  // readable after its worker is reaped
}

TEST_CASE("idle workers keep their memory booked, and are retired for a task that needs it") {
  const stage machine{one_card(16 * GiB, GENERATE(nvml_mode::normal, nvml_mode::foreign_pids))};
  process_pool pool{on_gpu(3)};
  auto keepers = submit_jobs(pool, 2, {.kept = 6 * GiB}, {.gpu_memory = 6 * GiB});
  machine.run_abreast(2, 2);
  finish(keepers);
  await_decision(pool);
  CHECK(machine.used(0) > 12 * GiB);
  CHECK(machine.used(0) < 13 * GiB);

  machine.release_all();
  auto large = submit_declared(pool, {.id = 2, .bytes = 12 * GiB});
  result_of(large);
  CHECK(large.attempts().size() == 1);
}

TEST_CASE("what a worker's state holds is booked on top of its task's need") {
  const stage machine;
  process_pool pool{on_gpu(2), drover::setup<load_model>(4 * GiB)};
  auto small = submit_jobs(pool, 4, {.bytes = 2 * GiB}, {.gpu_memory = 2 * GiB});
  machine.run_abreast(2, 4);
  CHECK(finish(small) == 4);

  // Two of these would fit, but for the state.
  auto large = submit_jobs(pool, 2, {.id = 4, .bytes = 5 * GiB}, {.gpu_memory = 5 * GiB});
  REQUIRE(machine.come_to_hold(1));
  await_decision(pool);
  machine.run_abreast(1, 2);
  CHECK(finish(large) == 2);
  CHECK(waited_for(large[1], large[0]));
}

TEST_CASE("workers whose state does not fit side by side take turns") {
  const stage machine;
  machine.release_all();
  process_pool pool{on_gpu(3), drover::setup<load_model>(10 * GiB)};
  auto tasks = submit_jobs(pool, 12, {.bytes = GiB});
  CHECK(finish(tasks) == 12);
  CHECK(most_at_once(tasks) == 1);
}

TEST_CASE("a killed worker's memory goes to the next task") {
  const stage machine;
  machine.release_all();
  process_pool pool{on_gpu(2)};
  auto doomed = pool.submit<hold_and_die>({.gpu_memory = 12 * GiB}, 12 * GiB);
  auto next = submit_declared(pool, {.bytes = 12 * GiB});
  CHECK(error_of(doomed).signal() == SIGKILL);
  result_of(next);
  CHECK(machine.counts().refused_for_memory == 0);
}

TEST_CASE("the cost of a context is learnt") {
  const stage machine{{.context_bytes = 1536 * MiB}};
  process_pool pool{on_gpu(4)};
  machine.release(6);
  for (int round = 0; round != 2; ++round) {  // the pool measures as each task ends
    auto small = submit_declared(pool, {.id = 6, .kept = 2 * MiB});
    result_of(small);
  }
  auto tasks = submit_jobs(pool, 6, {.bytes = 3 * GiB}, {.gpu_memory = 3 * GiB});
  REQUIRE(machine.come_to_hold(3));
  await_decision(pool);
  machine.run_abreast(3, 6);
  CHECK(finish(tasks) == 6);
  CHECK(most_at_once(tasks) == 3);
  CHECK(waited_for(tasks[3], tasks[0]));
}

TEST_CASE("where NVML knows no sizes, tasks still run and back off in a few attempts") {
  const stage machine{one_card(16 * GiB, nvml_mode::no_memory)};
  process_pool pool{on_gpu(2)};
  const std::uint64_t declared = GENERATE(0U, 10U) * GiB;
  auto tasks = submit_jobs(pool, 2, {.bytes = 10 * GiB}, {.gpu_memory = declared});
  REQUIRE(machine.come_to_hold(1));
  await_decision(pool);
  machine.run_abreast(1, 2);
  CHECK(finish(tasks) <= 5);
}

TEST_CASE("declared RAM is booked too") {
  const stage machine;
  process_pool pool{on_gpu(2)};
  const drover::detail::memory_status ram = drover::detail::memory_gauge().read();
  auto hopeless = pool.submit<work>({.host_memory = 2 * ram.total}, job{});
  CHECK_THAT(error_of(hopeless).message(), ContainsSubstring("of RAM"));

  auto tasks = submit_jobs(pool, 2, {}, {.host_memory = ram.available / 10 * 7});
  REQUIRE(machine.come_to_hold(1));
  await_decision(pool);
  machine.release_all();
  CHECK(finish(tasks) == 2);
  CHECK(waited_for(tasks[1], tasks[0]));
}

TEST_CASE("a task that the kernel's OOM killer ends runs again, without its neighbour") {
  const stage machine;
  const std::string story = support::forked([&]() -> std::string {
    const auto groups = drover::detail::cgroup_folders("memory");
    if (groups.empty() || !support::mount_private_tmpfs(groups.front(), "64k")) {
      return support::no_namespaces;
    }
    const std::string events = groups.front() + "/memory.events";
    std::ofstream(events) << "oom_kill 0\n";

    process_pool pool{on_gpu(2)};
    auto neighbour = pool.submit<outgrow_ram>("", job{.id = 0});
    if (!machine.come_to_hold(1)) return "the neighbour never started";
    auto victim = pool.submit<outgrow_ram>(events, job{.id = 1});
    if (!eventually([&] { return !victim.attempts().empty() && victim.attempts()[0].failed; })) {
      return "the victim was never killed";
    }
    await_decision(pool);
    machine.release_all();
    victim.get();
    neighbour.get();
    return drover::detail::concat(to_string(*victim.attempts()[0].failed), ", then ",
                                  waited_for(victim, neighbour) ? "alone" : "beside its neighbour");
  });
  if (story == support::no_namespaces) SKIP(story);
  CHECK(story == "out_of_memory, then alone");
}
