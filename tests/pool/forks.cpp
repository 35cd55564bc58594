// A forked child owns nothing of its parent's.

#include <sys/wait.h>

#include <csignal>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include <drover/prefetch.hpp>

#include "helpers.hpp"

namespace pool_test {
namespace {

/// Returns a hundred times its number, plus its child's exit status.
int fork_and_fall_through(int number) {
  const pid_t child = ::fork();
  if (child == 0 && number % 2 == 1) throw std::runtime_error("exec failed");
  if (child == 0) return -1;
  return (100 * number) + WEXITSTATUS(drover::detail::reap(child).value_or(-1));
}

TEST_CASE("a task's child that returns or throws exits, and answers for no task") {
  const support::scratch logs;
  process_pool pool{{.workers = 1, .timeout = 20s, .log_dir = logs.path()}};
  for (int i = 0; i != 6; ++i) {
    REQUIRE(pool.submit<fork_and_fall_through>(i).get() == (100 * i) + (i % 2));
  }
  CHECK_THAT(drover::detail::read_text(logs / "task-2.log"), ContainsSubstring("exec failed"));
}

int terminate_child() {
  const pid_t child = ::fork();
  if (child == 0) block_forever();
  ::kill(child, SIGTERM);
  return WTERMSIG(drover::detail::reap(child).value_or(-1));
}

TEST_CASE("a task's child does not inherit the worker's handling of SIGTERM") {
  process_pool pool{{.workers = 1, .timeout = 20s}};
  CHECK(pool.submit<terminate_child>().get() == SIGTERM);
}

template <class Action>
bool refused(Action action) {
  try {
    action();
  } catch (const drover::error& e) {
    return std::string(e.what()).starts_with("a forked child cannot use its parent's");
  }
  return false;
}

const std::string child_returns = add_scenario("fork, and return from main", [] {
  process_pool pool{{.workers = 2}};
  const channel<pid_t> started(1);
  const channel<int> gate(1);
  auto waiting = pool.submit<gated>(started, gate);
  static_cast<void>(started.receive());
  const auto x = drover::arena().copy(std::vector<float>(100, 1));
  drover::prefetch_queue batches{drover::rows(x), {.batch_size = 1, .threads = 2}};
  auto pass = batches.epoch(0);
  auto next = pass.begin();

  for (int round = 0; round != 20; ++round) {
    const pid_t child = ::fork();
    if (child == 0) {
      waiting.cancel();
      gate.close();
      const bool all = refused([&] { static_cast<void>(pool.submit<twice>(1)); }) &&
                       refused([&] { waiting.get(); }) && refused([&] { pool.wait(); }) &&
                       refused([&] { pool.request_stop(); }) && refused([&] { gate.send(1); }) &&
                       refused([&] { ++next; });
      return all ? 0 : 1;
    }
    if (drover::detail::reap(child) != 0 || pool.submit<twice>(round).get() != 2 * round) return 1;
  }
  gate.send(7);
  int rest = 0;
  for (; next != pass.end(); ++next) ++rest;
  say(waiting.get(), ' ', rest);
  return 0;
});

TEST_CASE("a child is refused its parent's pool, channels and queues, and its return spares them") {
  // The child keeps its copies on purpose, which is no leak.
  CHECK(program(child_returns, {"ASAN_OPTIONS=detect_leaks=0",
                                "TSAN_OPTIONS=report_thread_leaks=0:atexit_sleep_ms=0"})
            .finish() == "7 100\nexited with code 0");
}

/// Forks a child that closes its other descriptors, waits, and exits with the tensor's element.
class late_reader {
 public:
  explicit late_reader(const shared_tensor& tensor) {
    const int* const element = tensor.values<int>().data();
    child_ = ::fork();
    if (child_ != 0) return;
    for (const int fd : drover::detail::numbered_entries("/proc/self/fd")) {
      if (fd != go_.read.get()) ::close(fd);
    }
    drover::detail::read_all(go_.read.get());
    ::_exit(*element);
  }

  int read() {
    go_ = {};
    return WEXITSTATUS(drover::detail::reap(child_).value_or(-1));
  }

 private:
  drover::detail::pipe_ends go_ = drover::detail::make_pipe();
  pid_t child_ = 0;
};

shared_tensor holding(const drover::arena& memory, int value) {
  return memory.copy(std::vector{value});
}

TEST_CASE("a child reads a tensor that its parent has dropped, which is freed once it has gone") {
  const drover::arena memory;
  shared_tensor first = holding(memory, 1);
  late_reader early(first);
  shared_tensor second = holding(memory, 2);
  late_reader late(second);
  first = second = {};
  const std::vector others{holding(memory, 8), holding(memory, 9)};
  CHECK(late.read() == 2);
  CHECK(memory.used_bytes() == 3 * drover::detail::page_size());
  CHECK(early.read() == 1);
  CHECK(memory.used_bytes() == 2 * drover::detail::page_size());
}

using reader_slot = std::optional<late_reader>;
reader_slot no_reader() { return {}; }

TEST_CASE("so does a task's child, after the task has ended") {
  const drover::arena memory;
  process_pool pool{{.workers = 1}, drover::setup<no_reader>()};
  pool.submit<[](reader_slot& slot, const shared_tensor& t) { slot.emplace(t); }>(
          holding(memory, 5))
      .get();
  const shared_tensor other = holding(memory, 9);
  CHECK(pool.submit<[](reader_slot& slot) { return slot->read(); }>().get() == 5);
  await([&] { return memory.used_bytes() == drover::detail::page_size(); });
}

void fill_first(const writable_tensor& tensor) { tensor.values<int>()[0] = 3; }

TEST_CASE("a child that freezes a tensor does not stop its parent's tasks from writing it") {
  const writable_tensor tensor = drover::arena().allocate<int>({8 << 20});
  CHECK(support::forked([&] { return std::to_string(tensor.freeze().numel()); }) == "8388608");
  process_pool pool{{.workers = 1}};
  pool.submit<fill_first>(tensor).get();
  CHECK(tensor.values<int>()[0] == 3);
}

}  // namespace
}  // namespace pool_test
