// Submitting tasks, collecting their results, and the life of a pool.

#include <atomic>
#include <fstream>
#include <mutex>
#include <numeric>
#include <set>

#include <boost/asio/bind_executor.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/io_context.hpp>

#include <drover/os/limits.hpp>
#include <drover/pool/async.hpp>
#include <drover/pool/detail/task/program.hpp>

#include "helpers.hpp"

namespace pool_test {
namespace {

std::vector<int> numbers(int count) {
  std::vector<int> all(static_cast<std::size_t>(count));
  std::iota(all.begin(), all.end(), 0);
  return all;
}

int odd_only(int x, int factor) {
  if (x % 2 == 0) throw std::invalid_argument("even");
  return x * factor;
}

TEST_CASE("map gives every item its own outcome, in order") {
  process_pool pool{{.workers = 3}};
  auto results = pool.map<odd_only>(numbers(3000), 10);
  REQUIRE(results.size() == 3000);
  int right = 0;
  for (int i = 0; auto& result : results) {
    right += i % 2 == 1 ? result.get() == i * 10 : error_of(result).message() == "even";
    ++i;
  }
  CHECK(right == 3000);
}

TEST_CASE("options can be a function of a task's arguments") {
  process_pool pool{{.workers = 1}};
  const auto choose = [](int x, int /*factor*/) {
    return drover::task_options{.name = "n" + std::to_string(x)};
  };
  CHECK(error_of(pool.submit<odd_only>(choose, 4, 1)).task_name() == "n4");
  CHECK(error_of(pool.map<odd_only>(choose, numbers(3), 1)[2]).task_name() == "n2");
}

TEST_CASE("results can be had in the order in which they end") {
  process_pool pool{{.workers = 3}};
  const channel<pid_t> started(3);
  const std::vector gates{channel<int>(1), channel<int>(1), channel<int>(1)};
  std::vector<drover::future<int>> futures;
  futures.reserve(gates.size());
  for (const auto& gate : gates) futures.push_back(pool.submit<gated>(started, gate));
  gates[2].send(2);
  futures[2].wait();
  gates[0].send(0);
  futures[0].wait();

  std::vector<int> order;
  for (auto& done : drover::as_completed(std::move(futures))) {
    order.push_back(done.get());
    if (order.size() == 2) gates[1].send(1);
  }
  CHECK(order == std::vector{2, 0, 1});
}

TEST_CASE("try_submit refuses once max_waiting tasks wait") {
  process_pool pool{{.workers = 1, .max_waiting = 1}};
  const channel<pid_t> started(3);
  const channel<int> gate(3);
  auto running = pool.try_submit<gated>(started, gate);
  auto waiting = pool.try_submit<gated>(started, gate);
  REQUIRE((running && waiting));
  CHECK_FALSE(pool.try_submit<twice>(1));
  gate.send(5);
  CHECK(running->get() == 5);
  CHECK(pool.try_submit<twice>(1));
}

boost::asio::awaitable<int> sum_of_two(process_pool<>& pool) {
  const int first = co_await drover::async_get(pool.submit<twice>(10));
  try {
    co_await drover::async_get(pool.submit<odd_only>(2, 1));
  } catch (const drover::task_error&) {
    co_return first + 1;
  }
  co_return 0;
}

TEST_CASE("a coroutine can await results and errors") {
  process_pool pool{{.workers = 1}};
  boost::asio::io_context io;
  int sum = 0;
  boost::asio::co_spawn(io, sum_of_two(pool),
                        [&](const std::exception_ptr&, int value) { sum = value; });
  io.run();
  CHECK(sum == 21);
}

TEST_CASE("an Asio context may be destroyed while it waits for a task") {
  process_pool pool{{.workers = 1}};
  auto endless = pool.submit<block_forever>();
  auto held = std::make_shared<int>();
  const std::weak_ptr<int> handler = held;
  {
    boost::asio::io_context io;
    drover::async_wait(endless, boost::asio::bind_executor(io, [own = std::move(held)] {}));
  }
  CHECK(handler.expired());
  endless.cancel();
  CHECK(error_of(endless).kind() == failure::cancelled);
}

TEST_CASE("threads that submit, or make the pool, may end at once") {
  std::optional<process_pool<>> pool;
  std::thread([&] { pool.emplace(drover::pool_options{.workers = 2}); }).join();
  std::vector<std::vector<drover::future<int>>> results(8);
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (auto& own : results) {
      threads.emplace_back([&] {
        for (int i = 0; i < 50; ++i) own.push_back(pool->submit<twice>(i));
      });
    }
  }
  for (auto& own : results) {
    int sum = 0;
    for (auto& result : own) sum += result.get();
    CHECK(sum == 50 * 49);
  }
}

TEST_CASE("workers are reused unless they are to be fresh") {
  for (const bool fresh : {false, true}) {
    process_pool pool{{.workers = 1, .fresh_workers = fresh}};
    std::set<pid_t> pids;
    for (int i = 0; i < 4; ++i) pids.insert(pool.submit<own_pid>().get());
    CHECK(pids.size() == (fresh ? 4 : 1));
    CHECK_FALSE(pids.contains(::getpid()));
  }
}

int quick_unless_negative(int x, const channel<pid_t>& started) {
  if (x < 0) hang(started);
  return x;
}

TEST_CASE("tasks sent ahead to a worker do not stay stuck behind a slow one") {
  process_pool pool{{.workers = 2}};
  const channel<pid_t> started(1);
  std::vector<int> inputs = numbers(2000);
  inputs[1000] = -1;
  auto results = pool.map<quick_unless_negative>(inputs, started);
  int sum = 0;
  for (std::size_t i = 0; i < results.size(); ++i) sum += i == 1000 ? 0 : results[i].get();
  CHECK(sum == (1999 * 1000) - 1000);
  results[1000].cancel();
  CHECK(error_of(results[1000]).kind() == failure::cancelled);
}

#ifndef __SANITIZE_THREAD__  // whose own thread wakes ten times a second

/// How often a process's threads, but for this one, have left a processor. Empty if one is awake.
std::optional<std::uint64_t> switches_while_asleep(pid_t pid) {
  using namespace drover::detail;
  std::uint64_t total = 0;
  for (const auto& thread : std::filesystem::directory_iterator(concat("/proc/", pid, "/task"))) {
    if (thread.path().filename() == concat(::gettid())) continue;
    const std::string status = read_text(thread.path() / "status");
    if (status.find("S (sleeping)") == std::string::npos) return std::nullopt;
    total += table_value(status, "voluntary_ctxt_switches").value();
  }
  return total;
}

pid_t server_pid() { return ::getppid(); }

TEST_CASE("an idle pool, its fork server and its workers do not wake", "[counts wake-ups]") {
  process_pool pool{{.workers = 1, .timeout = 1h}};
  for (auto& result : pool.map<twice>(numbers(500))) result.wait();
  for (const pid_t pid :
       {::getpid(), pool.submit<server_pid>().get(), pool.submit<own_pid>().get()}) {
    // Only waiting can show that nothing happens. Polling, or spinning, would trip the watchdog.
    std::optional<std::uint64_t> before;
    await([&] {
      before = switches_while_asleep(pid);
      std::this_thread::sleep_for(300ms);
      return before && before == switches_while_asleep(pid);
    });
    CHECK(before > 0);
  }
}

#endif

TEST_CASE("cancelling quick tasks at any point gives each one outcome") {
  process_pool pool{{.workers = 2}};
  auto results = pool.map<twice>(numbers(3000));
  for (std::size_t i = 0; i < results.size(); i += 100) {
    results[i].wait();
    results[i + 7].cancel();
  }
  int wrong = 0;
  for (int i = 0; auto& result : results) {
    try {
      wrong += result.get() != 2 * i;
    } catch (const drover::task_error& e) {
      wrong += e.kind() != failure::cancelled || i % 100 != 7;
    }
    ++i;
  }
  CHECK(wrong == 0);
}

/// Can be neither copied nor moved.
struct tally {
  tally(int start, std::filesystem::path file) : count(start), farewell(std::move(file)) {}
  tally(const tally&) = delete;
  tally& operator=(const tally&) = delete;
  ~tally() { std::ofstream(farewell) << count; }

  int count;
  std::filesystem::path farewell;
};

tally make_tally(int start, const std::filesystem::path& file) { return {start, file}; }
int add_to(tally& state, int amount) { return state.count += amount; }

TEST_CASE("a set-up function gives each worker a state, which is destroyed with it") {
  const support::scratch folder;
  {
    process_pool pool{{.workers = 1}, drover::setup<make_tally>(100, folder / "count")};
    STATIC_CHECK(std::same_as<decltype(pool), process_pool<tally>>);
    CHECK(pool.submit<add_to>(1).get() == 101);
    CHECK(pool.submit<twice>(1).get() == 2);
    CHECK(pool.submit<add_to>(2).get() == 103);
  }
  CHECK(drover::detail::read_text(folder / "count") == "103");
}

std::uint64_t own_seed(int /*unused*/) { return drover::this_task::seed(); }

TEST_CASE("a task's seed depends on the pool's seed and its id alone") {
  const auto seeds = [](std::size_t workers, std::uint64_t seed) {
    process_pool pool{{.workers = workers, .seed = seed}};
    std::vector<std::uint64_t> all;
    for (auto& result : pool.map<own_seed>(numbers(6))) all.push_back(result.get());
    CHECK(pool.submit<own_seed>({.seed = 42}, 0).get() == 42);
    return all;
  };
  auto first = seeds(1, 1);
  CHECK(first == seeds(3, 1));
  for (const std::uint64_t seed : seeds(1, 2)) first.push_back(seed);
  CHECK(std::set(first.begin(), first.end()).size() == 12);
  CHECK_THROWS_WITH(drover::this_task::seed(), ContainsSubstring("only inside a task"));
}

std::pair<std::size_t, std::string> thread_settings() {
  return {drover::usable_cpus(), std::string(drover::detail::environment_value("OMP_NUM_THREADS"))};
}

TEST_CASE("the CPUs are divided among the workers") {
  const std::size_t cpus = drover::detail::cpu_budget();
  CHECK(process_pool{}.options().workers == cpus);
  for (const std::size_t workers : {std::size_t{1}, cpus, cpus + 1}) {
    process_pool pool{{.workers = workers}};
    const std::size_t share = workers == 1 ? cpus : 1;
    CHECK(pool.submit<thread_settings>().get() == std::pair(share, std::to_string(share)));
  }
}

TEST_CASE("a task runs on when its future is dropped") {
  process_pool pool{{.workers = 1}};
  const channel<pid_t> started(1);
  const channel<int> gate(1);
  gate.send(1);
  static_cast<void>(pool.submit<gated>(started, gate));
  pool.wait();
  CHECK(started.receive(0s).has_value());
}

TEST_CASE("destroying a pool cancels its tasks and leaves no process") {
  const channel<pid_t> started(1);
  auto pool = std::make_unique<process_pool<>>(drover::pool_options{.workers = 1});
  auto done = pool->submit<twice>(2);
  auto running = pool->submit<hang>(started);
  auto waiting = pool->submit<twice>(3);
  const process_watch worker(*started.receive());
  pool.reset();
  CHECK(worker.ends_within(0ms));
  CHECK(drover::detail::own_children().empty());
  CHECK(done.get() == 4);
  CHECK_THROWS_WITH(done.get(), ContainsSubstring("taken already"));
  CHECK(error_of(running).kind() == failure::cancelled);
  CHECK(error_of(waiting).kind() == failure::cancelled);
}

int nested_sum(const shared_tensor& x) {
  constexpr auto first = [](const shared_tensor& t) { return drover::arena().copy(t[0]); };
  process_pool inner{{.workers = 1}};
  return inner.submit<first>(x).get().item<int>() + x[1].item<int>();
}

TEST_CASE("a task can have a pool of its own") {
  process_pool pool{{.workers = 1}};
  CHECK(pool.submit<nested_sum>(drover::arena().copy(std::vector{3, 4})).get() == 7);
}

TEST_CASE("wrong options are refused with the remedy") {
  CHECK_THROWS_WITH(process_pool({.devices = "tpu"}), ContainsSubstring(R"(use "auto")"));
  CHECK_THROWS_WITH(process_pool({.devices = "gpu"}), ContainsSubstring("a GPU was asked for"));
  CHECK_THROWS_WITH(process_pool({.timeout = 0s}), ContainsSubstring("longer than zero"));
  CHECK_THROWS_WITH(process_pool({.log_dir = "/dev/null/logs"}), ContainsSubstring("log_dir"));
}

}  // namespace
}  // namespace pool_test
