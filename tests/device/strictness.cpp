// Other suites are only as strong as the simulated driver is strict.

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <future>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <drover/device/detail/driver_probe.hpp>
#include <drover/device/detail/handles.hpp>

#include "child.hpp"
#include "simulator/machine.hpp"

using namespace drover::detail;
using Catch::Matchers::ContainsSubstring;
using simulator::GiB;
using simulator::MiB;
using lines = std::vector<std::string>;

namespace {

/// Stalls a stream until it is opened or destroyed.
class gate {
 public:
  explicit gate(CUstream stream, const void* uses = nullptr) {
    simulator::launch(stream,
                      {.body = [opened = opener_->get_future().share()] { opened.wait(); },
                       .uses = uses != nullptr ? std::vector{uses} : std::vector<const void*>()});
  }
  void open() { opener_.reset(); }

 private:
  std::optional<std::promise<void>> opener_{std::in_place};
};

struct one_gpu {
  simulator::machine machine;
  gpu_context context{0};
  std::array<std::byte, 64> host{};
  device_allocation memory{context, host.size()};
  CUdeviceptr address = reinterpret_cast<CUdeviceptr>(memory.data());
  gpu_stream stream{context};

  void copy() const { stream.copy_to_device(memory.data(), host.data(), host.size()); }
};

}  // namespace

TEST_CASE_METHOD(one_gpu, "a simulated copy reads its source late") {
  const gpu_event copied(context);
  gate stalled(stream.get());
  copy();
  copied.record(stream.get());
  host[0] = std::byte{7};
  CHECK_FALSE(copied.reached());
  stalled.open();
  copied.wait();
  CHECK(memory.data()[0] == std::byte{7});
}

TEST_CASE_METHOD(one_gpu, "simulated streams are ordered only by events and the default stream") {
  const gpu_stream other(context);
  const gpu_event first(context);
  const gpu_event second(context);
  const context_scope scope = context.enter();
  CUstream blocking = nullptr;
  driver().create_stream(&blocking, CU_STREAM_DEFAULT);

  gate stalled(nullptr);
  first.record(blocking);
  other.drain();
  first.hold_back(other.get());
  first.record(stream.get());  // too late to affect the wait above
  first.wait();
  second.record(other.get());
  CHECK_FALSE(second.reached());
  stalled.open();
  second.wait();
}

TEST_CASE_METHOD(one_gpu, "the simulator refuses to free or unregister what is in flight") {
  const host_registration pinned(context, host.data(), host.size());
  const device_allocation operand(context, 8);
  const context_scope scope = context.enter();
  gate stalled(stream.get(), operand.data());
  copy();
  CHECK_THROWS_AS(driver().deallocate(address), cuda_error);
  CHECK_THROWS_AS(driver().deallocate(reinterpret_cast<CUdeviceptr>(operand.data())), cuda_error);
  CHECK_THROWS_AS(driver().unpin(host.data()), cuda_error);
  stalled.open();
  stream.drain();
  CHECK(machine.violations() == lines{"cuMemFree: the memory is in flight",
                                      "cuMemFree: the memory is in flight",
                                      "cuMemHostUnregister: the memory is in flight"});
}

TEST_CASE_METHOD(one_gpu, "the simulator refuses ranges that a real driver would mishandle") {
  CHECK_THROWS(stream.copy_to_device(memory.data() + 1, host.data(), host.size()));
  CHECK_THROWS(stream.copy_to_device(host.data(), host.data(), host.size()));
  {
    const host_registration half(context, host.data(), host.size() / 2);
    CHECK_THROWS(copy());
  }
  {
    void* const page = ::mmap(nullptr, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const host_registration pinned(context, page, 1);
    ::munmap(page, 1);
  }
  REQUIRE(machine.violations().size() == 4);
  CHECK_THAT(machine.violations()[2], ContainsSubstring("straddles"));
  CHECK_THAT(machine.violations()[3], ContainsSubstring("unmapped while registered"));
}

TEST_CASE_METHOD(one_gpu, "a simulated context is current on one thread only") {
  const context_scope scope = context.enter();
  CUresult result = CUDA_SUCCESS;
  std::thread([&] { result = driver().pin.unchecked(host.data(), host.size(), 0); }).join();
  CHECK(result == CUDA_ERROR_INVALID_CONTEXT);
  CHECK(machine.violations() == lines{"cuMemHostRegister: no live context is current"});
}

TEST_CASE_METHOD(one_gpu, "the simulator counts what would be slow on a real GPU") {
  copy();
  stream.drain();
  {
    const host_registration pinned(context, host.data(), host.size());
    CHECK(machine.pinned_bytes() == host.size());
    copy();
    stream.drain();
  }
  CHECK(machine.pinned_bytes() == 0);
  CHECK(machine.counts().peak_pinned_bytes == host.size());
  CHECK(machine.counts().copies == 2);
  CHECK(machine.counts().unpinned_copies == 1);
  CHECK(machine.counts().spinning_waits == 0);
  CHECK(machine.counts().device_syncs == 0);

  const context_scope scope = context.enter();
  CUevent spinning = nullptr;
  driver().create_event(&spinning, CU_EVENT_DEFAULT);
  driver().await_event(spinning);
  CUDA_DRIVER(cuStreamSynchronize)(stream.get());
  CUDA_DRIVER(cuCtxSynchronize)();
  CHECK(machine.counts().spinning_waits == 2);
  CHECK(machine.counts().device_syncs == 1);
}

TEST_CASE_METHOD(one_gpu, "an injected error strikes the chosen calls, and a sticky one stays") {
  machine.fail("cuMemAlloc", CUDA_ERROR_UNKNOWN, {.device = 1});
  machine.fail("cuMemAlloc", CUDA_ERROR_OUT_OF_MEMORY, {.after = 1, .times = 1});
  CHECK_NOTHROW(device_allocation(context, 8));
  CHECK_THROWS_WITH(device_allocation(context, 8), ContainsSubstring("out of memory"));
  CHECK_NOTHROW(device_allocation(context, 8));

  machine.fail("cuMemcpyHtoDAsync", CUDA_ERROR_ILLEGAL_ADDRESS, {.times = 1});
  CHECK_THROWS(copy());
  machine.clear_failures();
  CHECK_THROWS_WITH(stream.drain(), ContainsSubstring("CUDA_ERROR_ILLEGAL_ADDRESS"));
}

TEST_CASE("the simulated driver fails after a fork") {
  const simulator::machine machine;
  CHECK_FALSE(cuda_driver_started());
  driver().init(0);
  CHECK(cuda_driver_started());
  const child forked([](auto say) {
    const gpu_context context(0);
    say("it worked");
  });
  CHECK_THAT(forked.next_line(), ContainsSubstring("CUDA_ERROR_NOT_INITIALIZED"));
  CHECK(machine.violations() == lines{"cuInit: used after fork"});
}

TEST_CASE("simulated memory is shared between processes and freed at death") {
  const simulator::machine machine{{.cards = {{}, {.bytes = 80 * GiB}}, .context_bytes = GiB}};
  std::optional<child> holder(std::in_place, [](auto say) {
    const device_allocation held(gpu_context(1), 70 * GiB);
    say("holding");
    for (;;) ::pause();
  });
  REQUIRE(holder->next_line() == "holding");
  CHECK(machine.used(0) == 0);
  CHECK(machine.used(1) == 71 * GiB);
  CHECK_FALSE(machine.hold(1, 10 * GiB));
  REQUIRE(machine.hold(1, 9 * GiB));
  CHECK_THROWS_WITH(gpu_context(1), ContainsSubstring("out of memory"));

  const pid_t dead = holder->pid();
  holder.reset();
  CHECK(machine.used(1) == 9 * GiB);
  CHECK(machine.peak_used(1) == 80 * GiB);
  CHECK(machine.processes().at(0).pid == dead);
  CHECK(machine.processes().at(0).contexts == std::set<std::size_t>{1});
  CHECK(machine.processes().at(1).contexts.empty());
  CHECK_NOTHROW(device_allocation(gpu_context(1), 70 * GiB));
  CHECK(machine.used(1) == 9 * GiB);
}

TEST_CASE("the simulated machine survives kills at any moment") {
  const simulator::machine machine;
  std::mt19937 random(3);  // NOLINT(bugprone-random-generator-seed): repeatable
  for (int round = 0; round < 60; ++round) {
    {
      const child busy([](auto say) {
        say("started");
        for (;;) const device_allocation held(gpu_context(0), MiB);
      });
      REQUIRE(busy.next_line() == "started");
      std::this_thread::sleep_for(std::chrono::microseconds(random() % 2000));
    }
    REQUIRE(machine.hold(0, 16 * GiB));
    REQUIRE(machine.hold(0, 0));
  }
  CHECK(machine.peak_contexts(0) == 1);
}
