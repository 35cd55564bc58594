// What one task does to its worker, or asks of its pool, costs the others nothing.

#include <fcntl.h>
#include <sched.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <algorithm>
#include <cfenv>
#include <clocale>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <string>
#include <vector>

#include <drover/os/limits.hpp>

#include "helpers.hpp"

namespace pool_test {
namespace {

using drover::detail::concat;

// NOLINTBEGIN(bugprone-command-processor): tasks do use them

std::string settings_now(int& /*state*/) {
  const mode_t mask = ::umask(0);
  ::umask(mask);
  struct sigaction on_stop{};
  ::sigaction(SIGTERM, nullptr, &on_stop);
  cpu_set_t cpus;
  ::sched_getaffinity(0, sizeof cpus, &cpus);
  const auto variable = [](const char* name) {
    return std::getenv(name) ? std::getenv(name) : "-";
  };
  return concat(std::filesystem::current_path().native(), ' ', mask, ' ', std::fegetround(), ' ',
                variable("BY_SET_UP"), variable("BY_TASK"), ' ', std::setlocale(LC_ALL, nullptr),
                on_stop.sa_handler == SIG_IGN, CPU_COUNT(&cpus), std::cout.precision(),
                std::system("true"));
}

int choose_settings() {
  std::filesystem::current_path("/usr");
  return ::setenv("BY_SET_UP", "1", 1);
}

void change_settings(int& /*state*/) {
  std::filesystem::current_path("/");
  ::umask(0777);
  std::fesetround(FE_UPWARD);
  ::setenv("BY_SET_UP", "2", 1);
  ::setenv("BY_TASK", "2", 1);
  std::setlocale(LC_ALL, "C.UTF-8");
  std::signal(SIGTERM, SIG_IGN);
  std::signal(SIGCHLD, SIG_IGN);
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(static_cast<std::size_t>(::sched_getcpu()), &one);
  ::sched_setaffinity(0, sizeof one, &one);
  std::cout.precision(1);
  throw std::runtime_error("before it could put them back");
}

TEST_CASE("each task starts from the settings that the worker's set-up left") {
  process_pool pool{{.workers = 1}, drover::setup<choose_settings>()};
  const std::string before = pool.submit<settings_now>().get();
  CHECK_THAT(before, ContainsSubstring("/usr ") && ContainsSubstring(" 1- "));
  for (int round = 0; round != 2; ++round) {
    error_of(pool.submit<change_settings>());
    CHECK(pool.submit<settings_now>().get() == before);
  }
}

/// Returns how many children it found, and leaves an orphan that has ended.
std::size_t leave_zombie(std::FILE*& /*helper*/) {
  const std::size_t found = drover::detail::own_children().size();
  if (std::system("true &") != 0) throw std::runtime_error("no shell");
  await([] {
    return std::ranges::none_of(drover::detail::own_children(), drover::detail::is_running);
  });
  return found;
}

std::FILE* start_helper() { return ::popen("exit 3", "r"); }

TEST_CASE("the processes that tasks leave are reaped, but not those of the set-up") {
  process_pool pool{{.workers = 1}, drover::setup<start_helper>()};
  for (int i = 0; i != 20; ++i) CHECK(pool.submit<leave_zombie>().get() == 1);
  CHECK(pool.submit<[](std::FILE*& helper) { return ::pclose(helper); }>().get() == 3 << 8);
}

// NOLINTEND(bugprone-command-processor)

#if !defined(__SANITIZE_THREAD__) && \
    !defined(__SANITIZE_ADDRESS__)  // they need vast address spaces
constexpr std::size_t many_bytes = std::size_t{100} << 20U;

/// Leaves this process room for so many more bytes.
void limit_address_space(std::size_t room) {
  const std::string status = drover::detail::read_text("/proc/self/status");
  support::lower_limit(RLIMIT_AS, (*drover::detail::table_value(status, "VmSize") * 1024) + room);
}

std::size_t length_of(const std::string& text) { return text.size(); }
std::string text_of(std::size_t length) {
  std::string text(length, 'x');
  return text;
}

/// The task waits for its turn while this process loses the room for it.
template <auto Function, class Argument>
int run_short_of_room(const Argument& argument) {
  process_pool pool{{.workers = 1}};
  const channel<pid_t> started(1);
  const channel<int> gate(1);
  auto first = pool.submit<gated>(started, gate);
  static_cast<void>(started.receive());
  auto doomed = pool.submit<Function>(argument);
  auto last = pool.submit<twice>(2);
  limit_address_space(many_bytes / 2);
  gate.send(1);
  say(first.get(), ' ', to_string(error_of(doomed).kind()), ' ', last.get());
  return 0;
}

const std::string large_argument =
    add_scenario("send much", [] { return run_short_of_room<length_of>(text_of(many_bytes)); });
const std::string large_result =
    add_scenario("receive much", [] { return run_short_of_room<text_of>(many_bytes); });

TEST_CASE("only the task whose arguments or result there is no room for fails") {
  for (const std::string& scenario : {large_argument, large_result}) {
    CHECK(program(scenario, {"MALLOC_ARENA_MAX=1"}).finish() ==
          "1 out_of_memory 4\nexited with code 0");
  }
}

int set_up_with_no_room() {
  limit_address_space(many_bytes / 2);
  return 0;
}

TEST_CASE("so does the task whose arguments its worker has no room for") {
  process_pool pool{{.workers = 1}, drover::setup<set_up_with_no_room>()};
  auto doomed = pool.submit<length_of>(text_of(many_bytes));
  CHECK(pool.submit<twice>(2).get() == 4);
  CHECK(error_of(doomed).kind() == failure::out_of_memory);
}
#endif

TEST_CASE("a fork server that somebody has stopped holds up neither timeouts nor the pool's end") {
  process_pool pool{{.workers = 1}};
  const pid_t server = pool.submit<::getppid>().get();
  const auto stop_server = [&] {
    ::kill(server, SIGSTOP);
    siginfo_t info{};
    ::waitid(P_PID, static_cast<id_t>(server), &info, WSTOPPED | WNOWAIT);
  };
  stop_server();
  CHECK(error_of(pool.submit<block_forever>({.timeout = 10ms})).kind() == failure::timeout);
  CHECK(pool.submit<twice>(1).get() == 2);
  stop_server();
  CHECK(error_of(pool.submit<::_exit>(3)).exit_code() == 3);
  const channel<pid_t> started(1);
  const auto running = pool.submit<hang>(started);
  static_cast<void>(started.receive());
  stop_server();
}

void print_much(const channel<int>& lines) {
  for (int i = 0; i != 4000; ++i) {
    std::puts(std::string(999, 'x').c_str());
    if (i == 100) lines.send(i);  // more than a pipe holds
  }
}

TEST_CASE("while nobody reads the program's output only tasks that print wait, and none is lost") {
  const std::string seen = support::forked([] {
    auto pipe = drover::detail::make_pipe();
    ::dup2(std::exchange(pipe.write, {}).get(), STDOUT_FILENO);
    std::string printed;
    std::thread reader;
    int sum = 0;
    {
      process_pool pool{{.workers = 2}};
      const channel<int> lines(1);
      auto printer = pool.submit<print_much>(lines);
      static_cast<void>(lines.receive());
      for (int i = 0; i != 50; ++i) sum += pool.submit<twice>(1).get();
      if (printer.ready()) return std::string("it did not wait");
      reader = std::thread([&] { printed = drover::detail::read_all(pipe.read.get()); });
      printer.get();
    }
    ::close(STDOUT_FILENO);
    reader.join();
    return concat(sum, ' ', printed.size());
  });
  CHECK(seen == "100 4000000");
}

[[gnu::noinline, gnu::no_sanitize("undefined")]] int call_through(int (*function)()) {
  int (*const volatile unknown)() = function;
  return unknown() + 1;
}

TEST_CASE("the trace of a call through a null pointer starts at the caller") {
  process_pool pool{{.workers = 1}};
  const auto crash = error_of(pool.submit<[] { return call_through(nullptr); }>());
  CHECK(crash.signal() == SIGSEGV);
  if (names_frames())
    CHECK_THAT(crash.stack_trace(),
               Catch::Matchers::StartsWith("#0 pool_test::(anonymous namespace)::call_through") ||
                   Catch::Matchers::StartsWith("#0 call_through"));
}

}  // namespace
}  // namespace pool_test
