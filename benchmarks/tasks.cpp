// What the pool costs for a task that does nothing. The peers are in tasks.py.

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstddef>
#include <ranges>

#include <drover/pool.hpp>

#include "harness/forked.hpp"
#include "harness/side.hpp"

namespace {
namespace tasks {

int echo(int n) { return n; }

/// Microseconds for each of many calls of `trip`, which must return its argument.
template <class Trip>
double time_trips(Trip trip) {
  constexpr int trips = 10'000;
  const bench::stopwatch watch;
  for (int n = 0; n != trips; ++n) bench::check(trip(n) == n, "each task's own result");
  return watch.seconds() * 1e6 / trips;
}

void round_trip(bench::arguments /*none*/) {
  drover::process_pool pool{{.workers = 1, .devices = "cpu"}};
  bench::serve("1 worker", [&](bench::round) {
    return time_trips([&](int n) { return pool.submit<echo>(n).get(); });
  });
}

void ping_pong(bench::arguments /*none*/) {
  std::array<int, 2> ends{};
  bench::checked(::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), "socketpair");
  const pid_t child = bench::fork_to([&] {
    ::close(ends[0]);
    for (int n = 0; ::read(ends[1], &n, sizeof n) > 0;) {
      bench::checked(::write(ends[1], &n, sizeof n), "write");
    }
  });
  bench::serve("a socket ping-pong", [&](bench::round) {
    return time_trips([&](int n) {
      int answer = -1;
      bench::checked(::write(ends[0], &n, sizeof n), "write");
      bench::checked(::read(ends[0], &answer, sizeof answer), "read");
      return answer;
    });
  });
  ::close(ends[0]);
  bench::join(child);
}

int echo_or_die(int n, bool with_kills) {
  if (with_kills && n % 10'000 == 5'000 && drover::this_task::attempt() == 1) {
    static_cast<void>(std::raise(SIGKILL));
  }
  return n;
}

/// The warm-up kills ten workers in mid-task, which shows that speed has cost no outcome.
void throughput(bench::arguments /*none*/) {
  constexpr int count = 100'000;
  drover::process_pool pool{
      {.workers = static_cast<std::size_t>(bench::cpus()), .devices = "cpu", .retries = 1}};
  bench::serve(bench::counted(bench::cpus(), "worker"), [&](bench::round kind) {
    const bench::stopwatch watch;
    int n = 0;
    for (auto& outcome :
         pool.map<echo_or_die>(std::views::iota(0, count), kind == bench::round::warm_up)) {
      bench::check(outcome.get() == n++, "each task's own result");
    }
    return count / watch.seconds();
  });
}

const std::array sides{bench::side("round_trip", round_trip), bench::side("ping_pong", ping_pong),
                       bench::side("throughput", throughput)};

}  // namespace tasks
}  // namespace
