// How the queue treats the driver, which only the simulated one can tell.

#include <unistd.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <latch>
#include <set>
#include <string>
#include <thread>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <drover/os/descriptor.hpp>
#include <drover/os/mapping.hpp>
#include <drover/prefetch.hpp>

#include "prefetch/helpers.hpp"
#include "prefetch_device/rig.hpp"

using namespace helpers;
using namespace std::chrono_literals;
using Catch::Matchers::ContainsSubstring;
using drover::prefetch_queue;

namespace {

/// Every copy reads its source late.
simulator::description slow_copies() { return {.copy_delay = 1ms, .delay_one_in = 1}; }

void read_epoch(rig::framework& gpu, auto& queue, std::int64_t epoch = 0) {
  for (const auto& [values] : gpu.receive(queue.epoch(epoch))) gpu.read(values);
}

/// What `action` writes to the standard error stream, up to a pipe's capacity.
std::string complaints_of(auto action) {
  using namespace drover::detail;
  const pipe_ends pipe = make_pipe();
  {
    const auto restore = on_release([saved = ::dup(STDERR_FILENO)] {
      ::dup2(saved, STDERR_FILENO);
      ::close(saved);
    });
    ::dup2(pipe.write.get(), STDERR_FILENO);
    action();
  }
  write_all(pipe.write.get(), ".");
  std::string text(4096, '\0');
  text.resize(static_cast<std::size_t>(::read(pipe.read.get(), text.data(), text.size()) - 1));
  return text;
}

}  // namespace

TEST_CASE("the ring is pinned once, and nothing spins or waits for the whole device") {
  const simulator::machine machine(slow_copies());
  rig::framework gpu(150);
  const std::uint64_t own_pins = machine.pinned_bytes();
  {
    prefetch_queue queue{numbers{50}, {.batch_size = 2, .threads = 2, .depth = 2}};
    for (int epoch = 0; epoch != 3; ++epoch) read_epoch(gpu, queue, epoch);
    CHECK(machine.pinned_bytes() == own_pins + queue.stats().pinned_bytes);
  }
  const simulator::counters counts = machine.counts();
  CHECK(counts.registrations == 2);  // the rig's and the ring
  CHECK(counts.copies == 75);
  CHECK(counts.unpinned_copies == 0);
  CHECK(counts.device_syncs + counts.spinning_waits + counts.polls == 0);
  CHECK(machine.pinned_bytes() == own_pins);
  CHECK(machine.violations().empty());
}

TEST_CASE("slots just over a power of two are not rounded up to the next") {
  const simulator::machine machine;
  rig::framework gpu(0);
  constexpr std::int64_t slot = (1 << 14) + 1;
  const std::uint8_t zero = 0;
  const drover::tensor_ref zeros(&zero, drover::dtype::uint8, {12, slot}, {0, 0});
  prefetch_queue queue{drover::rows(zeros), {.batch_size = 1, .threads = 1, .depth = 2}};
  CHECK(gpu.receive(queue.epoch(0)).begin()->size() == 1);
  constexpr std::uint64_t needed = (2 + drover::detail::consumer_slots) * slot;
  CHECK(machine.pinned_bytes() >= needed);
  CHECK(machine.pinned_bytes() <= needed + drover::detail::page_size());
}

TEST_CASE("a slot is not refilled until the device has read it") {
  const simulator::machine machine(slow_copies());
  rig::framework gpu(60);
  prefetch_queue queue{numbers{60}, {.batch_size = 1, .threads = GENERATE(0, 2), .depth = 1}};
  read_epoch(gpu, queue);
  CHECK(gpu.seen() == count_up(0, 60));
}

TEST_CASE("the next batch is sent before the work on this one is queued") {
  const simulator::machine machine({.delay_one_in = 0});
  rig::framework gpu(0);
  prefetch_queue queue{numbers{9}, {.batch_size = 1, .threads = 0}};
  auto batches = gpu.receive(queue.epoch(0));
  auto next = batches.begin();
  static_cast<void>(*next);
  CHECK(machine.counts().copies == 2);

  // Nor does the host wait for that work.
  std::latch finished(1);
  simulator::launch(gpu.stream().get(), {.body = [&] { finished.wait(); }});
  ++next;
  CHECK(next->samples()[0] == 1);
  finished.count_down();
  gpu.stream().drain();
}

TEST_CASE("memory of a batch that was sent ahead and never used is safe to reuse") {
  const simulator::machine machine({.copy_delay = 5ms, .delay_one_in = 1});
  rig::framework gpu(0);
  prefetch_queue queue{numbers{9}, {.batch_size = 1, .threads = 0}};
  for (int round = 0; round != 10; ++round) {
    static_cast<void>(*gpu.receive(queue.epoch(0)).begin());
    const std::array reused{gpu.allocate(8), gpu.allocate(8)};
    for (const auto& each : reused) {
      auto* const cell = static_cast<std::int64_t*>(each.memory.get());
      simulator::launch(gpu.stream().get(), {.body = [cell] { *cell = -1; }});
    }
    gpu.stream().drain();
    static_cast<void>(*gpu.receive(queue.epoch(0)).begin());  // queues behind any stray copy
    gpu.stream().drain();
    for (const auto& each : reused) CHECK(*static_cast<std::int64_t*>(each.memory.get()) == -1);
  }
}

TEST_CASE("a queue that ends with copies in flight waits for them before it unpins") {
  const simulator::machine machine({.copy_delay = 20ms, .delay_one_in = 1});
  rig::framework gpu(2);
  {
    prefetch_queue queue{numbers{2}, {.batch_size = 1, .threads = 1}};
    read_epoch(gpu, queue);
  }
  CHECK(gpu.seen() == count_up(0, 2));
  CHECK(machine.violations().empty());
}

TEST_CASE("no thread touches any device but the one asked for") {
  const simulator::machine machine({.cards = {{.speed = 3}, {.speed = 2}, {.speed = 1}}});
  rig::framework gpu(20, 2);
  prefetch_queue queue{numbers{20}, {.batch_size = 2, .threads = 3}};
  std::thread([&] { read_epoch(gpu, queue); }).join();  // a thread with no current context
  CHECK(gpu.seen() == count_up(0, 20));
  REQUIRE(machine.processes().size() == 1);
  CHECK(machine.processes()[0].contexts == std::set<std::size_t>{2});
  CHECK(machine.violations().empty());
}

TEST_CASE("one queue may serve one device after another") {
  const simulator::machine machine({.cards = {{}, {}}});
  rig::framework first(20, 0);
  rig::framework second(20, 1);
  prefetch_queue queue{numbers{20}, {.batch_size = 2, .threads = 1}};
  read_epoch(first, queue);
  read_epoch(second, queue);
  CHECK(first.seen() == count_up(0, 20));
  CHECK(second.seen() == count_up(0, 20));
  CHECK(machine.counts().unpinned_copies == 0);
  CHECK(machine.violations().empty());
}

TEST_CASE("a refused pin falls back to pageable memory, and says so once") {
  const simulator::machine machine;
  rig::framework gpu(40);
  machine.fail("cuMemHostRegister", CUDA_ERROR_NOT_SUPPORTED);
  prefetch_queue queue{numbers{20}, {.batch_size = 2}};
  CHECK_THAT(complaints_of([&] { read_epoch(gpu, queue); }),
             ContainsSubstring("CUDA_ERROR_NOT_SUPPORTED") && ContainsSubstring("pageable"));
  CHECK(gpu.seen() == count_up(0, 20));
  CHECK(complaints_of([&] { read_epoch(gpu, queue); }).empty());
  CHECK(queue.stats().pinned_bytes == 0);
  CHECK(machine.violations().empty());
}

TEST_CASE("a device's failure is thrown at its batch, and leaves the position there") {
  const simulator::machine machine;
  rig::framework gpu(20);
  prefetch_queue queue{numbers{20}, {.batch_size = 2, .threads = 0}};
  machine.fail("cuMemcpyHtoDAsync", CUDA_ERROR_OUT_OF_MEMORY, {.after = 4, .times = 1});
  CHECK_THROWS_WITH(read_epoch(gpu, queue), ContainsSubstring("CUDA_ERROR_OUT_OF_MEMORY"));
  queue.seek(queue.position());
  read_epoch(gpu, queue);
  CHECK(gpu.seen() == count_up(0, 20));
}
