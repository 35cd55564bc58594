// The pool in a process whose streams are closed, whose threads are bound or whose clock is set.

#include <fcntl.h>
#include <sched.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <ctime>
#include <string>
#include <thread>
#include <vector>

#include <drover/os/socket.hpp>

#include "helpers.hpp"

namespace pool_test {
namespace {

std::atomic<int> days_ahead = 0;

}  // namespace
}  // namespace pool_test

/// In place of the C++ library's, so that a test can set this program's clock.
std::chrono::system_clock::time_point std::chrono::system_clock::now() noexcept {
  timespec real{};
  ::clock_gettime(CLOCK_REALTIME, &real);
  return time_point(seconds(real.tv_sec) + nanoseconds(real.tv_nsec) +
                    days(pool_test::days_ahead.load()));
}

namespace pool_test {
namespace {

TEST_CASE("setting the clock changes neither an attempt's length nor the order of completion") {
  process_pool pool{{.workers = 1}};
  const channel<pid_t> started(1);
  const channel<int> gate(1);
  std::vector<drover::future<int>> tasks;
  for (const int days : {1, 0}) {
    tasks.push_back(pool.submit<gated>(started, gate));
    static_cast<void>(started.receive());
    days_ahead = days;
    gate.send(days);
    tasks.back().wait();
    const drover::attempt run = tasks.back().attempts().at(0);
    CHECK((*run.ended >= run.started && *run.ended < run.started + 1h));
  }
  CHECK(drover::as_completed(std::move(tasks)).pop()->get() == 1);
}

int print_and_read(const shared_tensor& tensor) {
  std::puts("printed");
  std::fputs("printed\n", stderr);
  return tensor.item<int>();
}

TEST_CASE("in a program whose streams are closed, no descriptor takes their place") {
  CHECK(support::forked([] {
          for (const int stream : {0, 1, 2}) ::close(stream);
          const shared_tensor tensor = drover::arena().copy(std::vector{7});
          process_pool pool{{.workers = 1}};
          std::string seen = std::to_string(pool.submit<print_and_read>(tensor).get());
          seen += std::to_string(pool.submit<print_and_read>(tensor).get());
          for (const int stream : {0, 1, 2})
            seen += ::fcntl(stream, F_GETFD) < 0 ? " closed" : " open";
          return seen;
        }) == "77 closed closed closed");
}

int cpus_of_thread() {
  cpu_set_t set;
  ::sched_getaffinity(0, sizeof set, &set);
  return CPU_COUNT(&set);
}

const std::string bound = add_scenario("be bound by OpenMP", [] {
  const int own = cpus_of_thread();
  process_pool pool;
  say(own, ' ', pool.options().workers, ' ', pool.submit<cpus_of_thread>().get(), ' ',
      cpus_of_thread());
  return 0;
});

TEST_CASE("if OpenMP has bound the main thread, workers still get all the program's CPUs") {
  const std::string text =
      program(bound, {"TEST_QUIRK=OpenMP", "OMP_PROC_BIND=true", "OMP_PLACES=threads"}).finish();
  if (cpus_of_thread() == 1 || !text.starts_with("1 ")) SKIP("OpenMP bound nothing");
  CHECK(text == drover::detail::concat("1 ", drover::usable_cpus(), ' ', cpus_of_thread(),
                                       " 1\nexited with code 0"));
}

TEST_CASE("a wait for a socket's other end to close ends when it does") {
  auto ends = drover::detail::make_socket_pair();
  const pid_t waiter = ::getpid();
  const std::jthread closer([&] {
    await([&] {
      const auto stat = drover::detail::concat("/proc/self/task/", waiter, "/stat");
      return drover::detail::read_text(stat).find(") S ") != std::string::npos;
    });
    ends.far = {};
  });
  CHECK(drover::detail::await_hangup(ends.near.get(), 1h));
}

pid_t start_threads_and_wait(const channel<pid_t>& started, const channel<int>& gate) {
  for (int i = 0; i != 2; ++i) std::thread(block_forever).detach();
  gated(started, gate);
  return ::getpid();
}

TEST_CASE("when one of three workers that have threads is killed, the others go on") {
  process_pool pool{{.workers = 3}};
  const channel<pid_t> started(3);
  const channel<int> gate(1);
  auto ended =
      drover::as_completed(pool.map<start_threads_and_wait>(std::vector(3, started), gate));
  pid_t last = 0;
  for (int i = 0; i != 3; ++i) last = *started.receive();
  ::kill(last, SIGKILL);
  CHECK(error_of(*ended.pop()).pid() == last);
  pool.submit<own_pid>().get();  // by now the fork server has dealt with that death
  gate.close();
  for (auto& other : ended) CHECK(other.get() != last);
}

}  // namespace
}  // namespace pool_test
