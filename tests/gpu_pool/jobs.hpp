#pragma once

// Tasks that hold GPU memory for as long as the test says.

#include <sys/types.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include <catch2/catch_test_macros.hpp>

#include <drover/device/detail/ordinals.hpp>
#include <drover/os/mapping.hpp>
#include <drover/pool.hpp>

#include "fake_framework.hpp"
#include "simulator/machine.hpp"
#include "support/error_of.hpp"
#include "support/scratch.hpp"

using simulator::GiB;
using simulator::MiB;

/// Waits until `condition` holds; false if it still does not after a time that only a hang takes.
template <class Condition>
[[nodiscard]] bool eventually(Condition condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

/// What a test and its workers tell each other.
struct board {
  static constexpr const char* variable = "GPU_POOL_TEST_BOARD";
  static constexpr std::size_t places = 64;

  std::array<std::atomic<bool>, places> arrived;   ///< the job has all of its memory
  std::array<std::atomic<bool>, places> released;  ///< and may now return

  /// The board of the test that is running.
  static drover::detail::mapping map() {
    const auto file = drover::detail::checked_fd(::open(std::getenv(variable), O_RDWR | O_CLOEXEC),
                                                 "open the board");
    return {file.get(), 0, sizeof(board), drover::detail::access::read_write};
  }
  static board& in(const drover::detail::mapping& pages) {
    return *reinterpret_cast<board*>(pages.data());
  }

  /// Marks `id` as arrived, and returns when the test releases it or ends.
  static void stay(std::size_t id) {
    const drover::detail::mapping pages = map();
    in(pages).arrived.at(id) = true;
    while (!in(pages).released.at(id) && !drover::this_task::stop_requested()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
};

struct job {
  std::size_t id = 0;         ///< its place on the board
  std::uint64_t bytes = 0;    ///< through the allocator, until it returns
  std::uint64_t kept = 0;     ///< through the allocator, until its worker exits
  std::uint64_t library = 0;  ///< around the allocator
  unsigned steps = 1;         ///< it takes `bytes` in this many parts, 5 ms apart
};

/// What a worker sees.
struct sighting {
  pid_t pid = 0;
  std::string mask;
  std::string given;              ///< by `this_task::gpu()`
  std::vector<std::string> cuda;  ///< the UUIDs of the driver's devices, without their prefix
};

inline sighting look() {
  const char* const mask = std::getenv("CUDA_VISIBLE_DEVICES");
  const auto& gpu = drover::this_task::gpu();
  const auto& cuda = drover::detail::driver();
  sighting seen{::getpid(), mask != nullptr ? mask : "unset", gpu ? gpu->uuid : "", {}};
  if (cuda.init.unchecked(0) == CUDA_SUCCESS) seen.cuda = drover::detail::uuids_by_ordinal(cuda);
  return seen;
}

inline sighting work(job given) {
  fake::framework& framework = fake::framework::get();
  if (given.library != 0) framework.start_library(given.library);
  if (given.kept != 0) framework.keep(given.kept);
  for (unsigned step = 0; step < given.steps && given.bytes != 0; ++step) {
    if (step != 0) std::this_thread::sleep_for(std::chrono::milliseconds(5));
    framework.allocate(given.bytes / given.steps);
  }
  board::stay(given.id);
  return look();
}

using pending = drover::future<sighting>;

using support::error_of;

inline sighting result_of(pending& task) {
  REQUIRE(eventually([&] { return task.ready(); }));
  return task.get();
}

/// A simulated machine and a board. Pools are declared after it.
class stage : public simulator::machine {
 public:
  explicit stage(const simulator::description& wanted = {}) : machine(wanted) {}
  ~stage() {
    for (const std::string& misuse : violations()) FAIL_CHECK(misuse);
  }

  [[nodiscard]] bool arrived(std::size_t id) const { return shared().arrived.at(id); }
  void release(std::size_t id) const { shared().released.at(id) = true; }
  void release_all() const { std::ranges::fill(shared().released, true); }

  /// The jobs that have their memory and are not yet released.
  [[nodiscard]] std::vector<std::size_t> holding() const {
    std::vector<std::size_t> ids;
    for (std::size_t id = 0; id < board::places; ++id) {
      if (arrived(id) && !shared().released.at(id)) ids.push_back(id);
    }
    return ids;
  }

  [[nodiscard]] bool come_to_hold(std::size_t count) const {
    return eventually([&] { return holding().size() >= count; });
  }

  /// Releases `total` jobs one by one, each time waiting until `width` of them run side by side.
  void run_abreast(std::size_t width, std::size_t total) const {
    for (; total > 0; --total) {
      CAPTURE(width, total);
      REQUIRE(come_to_hold(std::min(width, total)));
      release(holding().front());
    }
  }

 private:
  [[nodiscard]] board& shared() const { return board::in(pages_); }

  support::scratch folder_;
  simulator::variable variable_{board::variable,
                                folder_.write("board", std::string(sizeof(board), '\0')).string()};
  drover::detail::mapping pages_ = board::map();
};

/// Submits jobs 0 to `count - 1`, all like `model`.
template <class Pool>
std::vector<pending> submit_jobs(Pool& pool, std::size_t count, job model,
                                 const drover::task_options& options = {}) {
  std::vector<pending> tasks;
  for (; tasks.size() < count; ++model.id) {
    tasks.push_back(pool.template submit<work>(options, model));
  }
  return tasks;
}

/// Requires that all succeed, and returns how many attempts they took between them.
inline std::size_t finish(std::vector<pending>& tasks) {
  std::size_t attempts = 0;
  for (pending& task : tasks) {
    result_of(task);
    attempts += task.attempts().size();
  }
  return attempts;
}
