// Every way in which a task can fail costs that task alone.

#include <csignal>
#include <cstdlib>
#include <iostream>
#include <random>

#include <drover/os/mapping.hpp>

#include "helpers.hpp"
#include "support/rounds.hpp"

namespace pool_test {
namespace {

enum class fate : std::uint8_t {
  fine,
  throws,
  throws_int,
  faults,
  aborts,
  exits,
  exits_quietly,
  overflows
};

[[gnu::noinline, gnu::no_sanitize("undefined")]] void write_through(volatile int* pointer) {
  *pointer = 1;
}
constexpr int faulting_line = __LINE__ - 2;

[[gnu::noinline]] int recurse(int depth) {
  std::array<volatile char, 1024> frame{};
  return depth < 0 ? 0 : recurse(depth + 1) + frame[static_cast<std::size_t>(depth) % frame.size()];
}

int meet(fate end) {
  std::cout << "to stdout\n";
  std::cerr << "to stderr\n";
  volatile int* volatile nowhere = nullptr;
  switch (end) {
    case fate::throws:
      throw std::out_of_range("index 9 of 3");
    case fate::throws_int:
      throw 3;  // NOLINT(hicpp-exception-baseclass)
    case fate::faults:
      write_through(nowhere);
      break;
    case fate::aborts:
      std::abort();
    case fate::exits:
      std::exit(3);  // NOLINT(concurrency-mt-unsafe)
    case fate::exits_quietly:
      ::_exit(0);
    case fate::overflows:
      return recurse(0);
    case fate::fine:
      break;
  }
  return 1;
}

TEST_CASE("a throw, a signal and an exit each fail their own task and say why") {
  const support::scratch logs;
  process_pool pool{{.workers = 2, .log_dir = logs.path()}};
  using enum fate;
  auto results =
      pool.map<meet>(std::vector{throws, throws_int, faults, aborts, exits, exits_quietly, fine});
  CHECK(results[6].get() == 1);

  const auto thrown = error_of(results[0]);
  CHECK(thrown.kind() == failure::exception);
  CHECK(thrown.task_id() == 1);
  CHECK_THAT(thrown.task_name(), Catch::Matchers::EndsWith("meet"));
  CHECK(thrown.pid() > 0);
  CHECK(thrown.message() == "index 9 of 3");
  CHECK_THAT(thrown.what(), ContainsSubstring("threw std::out_of_range"));
  CHECK_THAT(error_of(results[1]).what(), ContainsSubstring("threw int"));

  const auto faulted = error_of(results[2]);
  CHECK(faulted.kind() == failure::signal);
  CHECK(faulted.signal() == SIGSEGV);
  CHECK_THAT(faulted.output(),
             ContainsSubstring("to stdout\n") && ContainsSubstring("to stderr\n"));
  const std::string top = faulted.stack_trace().substr(0, faulted.stack_trace().find('\n'));
  if (names_frames()) {
    CHECK_THAT(top, ContainsSubstring("write_through") &&
                        ContainsSubstring("failures.cpp:" + std::to_string(faulting_line)));
  }

  CHECK(error_of(results[3]).signal() == SIGABRT);
  const auto exited = error_of(results[4]);
  CHECK(exited.kind() == failure::exit);
  CHECK(exited.exit_code() == 3);
  CHECK(error_of(results[5]).kind() == failure::exit);
}

#ifndef __SANITIZE_THREAD__  // its own shadow stack overflows first
TEST_CASE("a stack overflow has a stack trace too") {
  const support::scratch logs;
  process_pool pool{{.workers = 1, .log_dir = logs.path()}};
  CHECK_THAT(error_of(pool.submit<meet>(fate::overflows)).stack_trace(),
             ContainsSubstring(names_frames() ? "recurse" : "#50 "));
}
#endif

TEST_CASE("one task of ten is killed: nine finish and the tenth says why") {
  process_pool pool{{.workers = 3}};
  const channel<pid_t> started(10);
  const channel<pid_t> victim_started(1);
  const channel<int> gate(10);
  std::vector<drover::future<int>> results;
  results.reserve(10);
  for (int i = 0; i < 10; ++i)
    results.push_back(pool.submit<gated>(i == 1 ? victim_started : started, gate));
  const pid_t victim = *victim_started.receive();
  ::kill(victim, SIGKILL);
  results[1].wait();
  for (int i = 0; i < 9; ++i) gate.send(1);

  const auto killed = error_of(results[1]);
  CHECK(killed.signal() == SIGKILL);
  CHECK(killed.pid() == victim);
  CHECK_THAT(killed.what(), ContainsSubstring("task 2") && ContainsSubstring("killed by SIGKILL"));
  int finished = 0;
  results.erase(results.begin() + 1);
  for (auto& result : results) finished += result.get();
  CHECK(finished == 9);
}

TEST_CASE("a timeout that passes while the arguments are still arriving fails the task") {
  process_pool pool{{.workers = 1}};
  const std::string large(std::size_t{32} << 20U, 'x');
  constexpr auto never = [](const std::string& /*unused*/) { block_forever(); };
  CHECK(error_of(pool.submit<never>({.timeout = 1us}, large)).kind() == failure::timeout);
}

TEST_CASE("a timeout kills its task, and the next one runs") {
  process_pool pool{{.workers = 1}};
  auto slow = pool.submit<block_forever>({.timeout = 20ms, .retries = 1});
  auto next = pool.submit<twice>({.timeout = 1h}, 2);
  slow.wait();
  CHECK(slow.attempts().size() == 2);
  const auto error = error_of(slow);
  CHECK(error.kind() == failure::timeout);
  CHECK_THAT(error.what(), ContainsSubstring("timed out after 0.02 s"));
  CHECK(next.get() == 4);
}

std::uint64_t third_time_lucky(const channel<std::uint64_t>& seeds) {
  seeds.send(drover::this_task::seed());
  if (drover::this_task::attempt() == 1) throw std::runtime_error("first");
  if (drover::this_task::attempt() == 2) ::raise(SIGKILL);
  return drover::this_task::attempt();
}

TEST_CASE("a retry follows a throw or a kill, with the same seed") {
  process_pool pool{{.workers = 1, .retries = 2}};
  const channel<std::uint64_t> seeds(8);
  auto lucky = pool.submit<third_time_lucky>(seeds);
  CHECK(lucky.get() == 3);
  const auto attempts = lucky.attempts();
  REQUIRE(attempts.size() == 3);
  CHECK(attempts[0].failed == failure::exception);
  CHECK(attempts[1].failed == failure::signal);
  CHECK((attempts[2].ended && !attempts[2].failed));
  const auto seed = seeds.receive();
  CHECK((seeds.receive() == seed && seeds.receive() == seed));
  CHECK(error_of(pool.submit<third_time_lucky>({.retries = 1}, seeds)).signal() == SIGKILL);
}

TEST_CASE("cancelling drops a waiting task and kills a running one, with no retry") {
  process_pool pool{{.workers = 1, .retries = 5}};
  const channel<pid_t> started(1);
  auto running = pool.submit<hang>(started);
  auto waiting = pool.submit<twice>(1);
  const process_watch worker(*started.receive());
  waiting.cancel();
  CHECK(error_of(waiting).pid() == 0);
  running.cancel();
  CHECK(error_of(running).kind() == failure::cancelled);
  CHECK(worker.ends_within(0ms));
}

TEST_CASE("a task that heeds a cancellation within its grace keeps its result and its worker") {
  process_pool pool{{.workers = 1}};
  const channel<pid_t> started(1);
  auto polite = pool.submit<until_stopped>(started);
  const pid_t worker = *started.receive();
  polite.cancel(1h);
  CHECK(polite.get() == 7);
  CHECK_FALSE(pool.submit<drover::this_task::stop_requested>().get());
  CHECK(pool.submit<own_pid>().get() == worker);
}

TEST_CASE("request_stop starts nothing more, and kills what outstays its grace") {
  process_pool pool{{.workers = 1, .retries = 5, .stop_grace = 50ms}};
  const channel<pid_t> started(1);
  auto stubborn = pool.submit<hang>(started);
  auto waiting = pool.submit<twice>(1);
  static_cast<void>(started.receive());
  pool.request_stop();
  CHECK(pool.stop_requested());
  CHECK(error_of(waiting).kind() == failure::interrupted);
  CHECK(error_of(stubborn).kind() == failure::interrupted);
  CHECK(error_of(pool.submit<twice>(1)).kind() == failure::interrupted);
}

TEST_CASE("SIGTERM to a worker asks its task to stop") {
  process_pool pool{{.workers = 1}};
  const channel<pid_t> started(1);
  auto polite = pool.submit<until_stopped>(started);
  const pid_t worker = *started.receive();
  ::kill(worker, SIGTERM);
  CHECK(polite.get() == 7);
  CHECK(pool.submit<own_pid>().get() != worker);
}

void chatter(int lines) {
  for (int i = 0; i < lines; ++i) std::cout << "line " << i << '\n';
  std::cout << "no newline";
  if (lines > 2) throw std::runtime_error("enough");
}

TEST_CASE("each task's output goes to its own log, and an error has the end of it") {
  const support::scratch folder;
  process_pool pool{{.workers = 1, .log_dir = folder / "logs"}};
  pool.submit<chatter>(1).get();
  const auto error = error_of(pool.submit<chatter>(30'000));
  pool.submit<chatter>({.log = folder / "own.log"}, 2).get();
  using drover::detail::read_text;
  CHECK(read_text(folder / "logs/task-1.log") == "line 0\nno newline");
  CHECK(drover::detail::split(read_text(folder / "logs/task-2.log"), "\n").size() == 30'001);
  CHECK(read_text(folder / "own.log") == "line 0\nline 1\nno newline");
  CHECK(error.output().size() <= 4096);
  CHECK(error.output().starts_with("line "));
  CHECK(error.output().ends_with("line 29999\nno newline"));
}

int broken_setup(const channel<pid_t>& tries, bool crash) {
  tries.send(::getpid());
  if (crash) std::abort();
  throw std::runtime_error("no such model");
}

TEST_CASE("a set-up function that keeps failing fails the tasks, after a few tries") {
  for (const bool crash : {false, true}) {
    const channel<pid_t> tries(100);
    {
      process_pool pool{{.workers = 2}, drover::setup<broken_setup>(tries, crash)};
      auto results = pool.map<twice>(std::vector(20, 1));
      const auto error = error_of(results.back());
      CHECK(error.kind() == failure::setup);
      CHECK_THAT(error.what(), ContainsSubstring(crash ? "SIGABRT" : "no such model"));
    }
    tries.close();
    int count = 0;
    while (tries.receive()) ++count;
    CHECK((count >= 3 && count <= 4));
  }
}

struct bad_ending {
  bad_ending() = default;
  bad_ending(const bad_ending&) = delete;
  bad_ending& operator=(const bad_ending&) = delete;
  ~bad_ending() { block_forever(); }
};

bad_ending make_bad_ending() { return {}; }

int with_hanging_static() {
  static const bad_ending never_destroyed;
  std::cout << "done";
  return 5;
}

TEST_CASE("a destructor that hangs after the result costs neither the result nor the pool") {
  const support::scratch logs;
  process_pool pool{
      {.workers = 1, .fresh_workers = true, .log_dir = logs.path(), .stop_grace = 50ms},
      drover::setup<make_bad_ending>()};
  CHECK(pool.submit<with_hanging_static>().get() == 5);
  CHECK(pool.submit<with_hanging_static>().get() == 5);
  CHECK(drover::detail::read_text(logs / "task-1.log") == "done");
}

void leave_a_child(const channel<pid_t>& children, const channel<int>& gate) {
  const pid_t child = ::fork();
  if (child == 0) {
    ::setsid();
    block_forever();  // with the worker's socket and pipes open
  }
  children.send(child);
  static_cast<void>(gate.receive());
  std::abort();
}

TEST_CASE("a crash is reported though the task left a child, and the child is ended") {
  process_pool pool{{.workers = 1}};
  const channel<pid_t> children(1);
  const channel<int> gate(1);
  auto crashing = pool.submit<leave_a_child>(children, gate);
  const process_watch child(*children.receive());
  gate.close();
  CHECK(error_of(crashing).signal() == SIGABRT);
  child.await_end();
}

TEST_CASE("the pool survives the death of its fork server") {
  process_pool pool{{.workers = 1}};
  const pid_t server = pool.submit<::getppid>().get();
  const channel<pid_t> started(1);
  auto lost = pool.submit<hang>(started);
  auto next = pool.submit<::getppid>();
  const process_watch worker(*started.receive());
  ::kill(server, SIGKILL);
  CHECK_THAT(error_of(lost).what(), ContainsSubstring("fork server"));
  worker.await_end();
  CHECK(next.get() != server);
}

TEST_CASE("killing a task that waits on a channel blocks neither senders nor the next receiver") {
  process_pool pool{{.workers = 1}};
  const channel<pid_t> started(4);
  const channel<int> gate(1);
  auto victim = pool.submit<gated>(started, gate);
  ::kill(*started.receive(), SIGKILL);
  victim.wait();
  for (int i = 0; i < 3; ++i) {
    auto next = pool.submit<gated>(started, gate);
    gate.send(i);
    CHECK(next.get() == i);
  }
}

shared_tensor scaled(int factor, const shared_tensor& x) {
  const writable_tensor out = drover::arena().allocate<int>(x.shape());
  std::ranges::transform(x.values<int>(), out.values<int>().begin(),
                         [&](int v) { return v * factor; });
  return out.freeze();
}

pid_t announce_worker(const channel<pid_t>& workers) {
  workers.send(::getpid());
  return ::getpid();
}

TEST_CASE("under random kills every task has its one correct outcome, and nothing leaks") {
  const std::ptrdiff_t descriptors = open_descriptors();
  {
    const drover::arena arena;
    const channel<pid_t> born(10'000);
    {
      const shared_tensor x = arena.copy(std::vector(20'000, 3));
      process_pool pool{{.workers = 4, .retries = 1000, .arena = arena},
                        drover::setup<announce_worker>(born)};
      std::mt19937 random(7);
      std::vector<pid_t> living;
      std::vector<std::pair<int, drover::future<shared_tensor>>> pending;
      int wrong = 0;
      int retried = 0;
      const auto collect = [&] {
        for (auto& [factor, result] : std::exchange(pending, {})) {
          const shared_tensor y = result.get();
          wrong += std::ranges::count(y.values<int>(), 3 * factor) != 20'000;
          const auto attempts = result.attempts();
          wrong += std::ranges::count_if(attempts, [](const auto& a) { return !a.failed; }) != 1;
          retried += attempts.size() > 1;
        }
      };
      for (int kills = 0; kills < support::rounds(150, 1000);) {
        for (auto n = 1 + (random() % 6); n > 0; --n) {
          const auto factor = static_cast<int>(random() % 1000);
          pending.emplace_back(factor, pool.submit<scaled>(factor, x));
        }
        pending[random() % pending.size()].second.wait();
        if (random() % 4 == 0) collect();  // so that the victim is idle
        try {
          for (;;) living.push_back(*born.receive(0s));
        } catch (const drover::channel_timeout&) {  // that is all of them
        }
        if (living.empty()) continue;
        const auto victim = living.begin() + static_cast<std::ptrdiff_t>(random() % living.size());
        kills += ::kill(*victim, SIGKILL) == 0;
        living.erase(victim);
      }
      collect();
      CHECK(wrong == 0);
      CHECK(retried > 0);
      await([&] {
        return arena.used_bytes() == drover::detail::round_up(80'000, drover::detail::page_size());
      });
    }
    CHECK(arena.used_bytes() == 0);
  }
  CHECK(open_descriptors() == descriptors);
  CHECK(drover::detail::own_children().empty());
}

}  // namespace
}  // namespace pool_test
