// The simulated libcuda.so.1. Where the real driver forgives a misuse, or leaves it undefined,
// this one returns an error and records a violation.

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include "simulator/enumeration.hpp"
#include "simulator/kernel.hpp"
#include "simulator/process.hpp"

using namespace simulator;

namespace {

std::mutex starting;
std::atomic<process*> started{nullptr};  // never destroyed at exit, as streams may still run

// A plain array, so that destructors of other thread-local objects can still use it.
thread_local std::array<CUcontext, 32> context_stack{};
thread_local std::size_t context_depth = 0;

bool is_sticky(int code) {
  constexpr std::array codes{226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911};
  return std::ranges::count(codes, code) != 0;
}

void* host_address(CUdeviceptr address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

/// One call into the driver, which holds the process's mutex.
struct call {
  const char* name;
  process& self;
  std::unique_lock<std::mutex> lock;

  /// Fails the call if an error is injected into it.
  void inject(int device, context* user = nullptr) const {
    const int code = self.state().injected(name, device);
    if (user != nullptr && is_sticky(code)) user->ruin(static_cast<CUresult>(code));
    require(code == 0, static_cast<CUresult>(code));
  }

  [[nodiscard]] context& use(context* found) const {
    require(found != nullptr, CUDA_ERROR_INVALID_CONTEXT, "no live context is current");
    require(found->ruined == CUDA_SUCCESS, found->ruined);
    inject(static_cast<int>(found->device), found);
    return *found;
  }

  [[nodiscard]] context* find(CUcontext handle) const {
    return self.find_context([&](const context& each) { return each.handle == handle; });
  }

  [[nodiscard]] context& current() const {
    return use(context_depth == 0 ? nullptr : find(context_stack.at(context_depth - 1)));
  }

  void wait(const std::vector<point>& points) {
    lock.unlock();
    for (const point& each : points) each.wait();
  }

  [[nodiscard]] auto& counters() const { return self.state()->counters; }
};

template <class Body>
CUresult serve(const char* name, Body body) {
  process* const self = started;
  if (self == nullptr) return CUDA_ERROR_NOT_INITIALIZED;
  try {
    require(!self->inherited(), CUDA_ERROR_NOT_INITIALIZED, "used after fork");
    call active{name, *self, std::unique_lock(self->mutex())};
    body(active);
    return CUDA_SUCCESS;
  } catch (const refusal& refused) {
    if (!refused.misuse.empty()) self->state().report(name, refused.misuse);
    return refused.code;
  }
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

CUresult cuGetErrorName(CUresult code, const char** name) {
  static constexpr std::array<std::pair<int, const char*>, 7> names{{
      {1, "CUDA_ERROR_INVALID_VALUE"},
      {2, "CUDA_ERROR_OUT_OF_MEMORY"},
      {3, "CUDA_ERROR_NOT_INITIALIZED"},
      {100, "CUDA_ERROR_NO_DEVICE"},
      {101, "CUDA_ERROR_INVALID_DEVICE"},
      {700, "CUDA_ERROR_ILLEGAL_ADDRESS"},
      {801, "CUDA_ERROR_NOT_SUPPORTED"},
  }};
  const auto* const found =
      std::ranges::find(names, int{code}, &std::pair<int, const char*>::first);
  *name = found != names.end() ? found->second : nullptr;
  return *name != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuInit(unsigned flags) {
  if (flags != 0) return CUDA_ERROR_INVALID_VALUE;
  if (started == nullptr) {
    std::shared_ptr<state_file> state = state_file::current();
    if (!state || !(*state)->has_driver) return CUDA_ERROR_NO_DEVICE;
    std::vector<std::size_t> devices = enumerate(*state);
    if (devices.empty()) return CUDA_ERROR_NO_DEVICE;
    if (const int code = state->injected(__func__, static_cast<int>(devices.front()))) {
      return static_cast<CUresult>(code);
    }
    const std::scoped_lock lock(starting);
    if (started == nullptr) started = new process(std::move(state), std::move(devices));
  }
  return serve(__func__, [](call&) {});
}

CUresult cuDeviceGetCount(int* count) {
  // This is how a program asks whether CUDA has started, so after a fork it is no misuse.
  if (const process* self = started; self != nullptr && self->inherited()) {
    return CUDA_ERROR_NOT_INITIALIZED;
  }
  return serve(__func__, [&](call& c) { *count = c.self.device_count(); });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return serve(__func__, [&](call& c) {
    c.inject(static_cast<int>(c.self.device(ordinal)));
    *device = ordinal;
  });
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  return serve(__func__, [&](call& c) {
    std::string digits(c.self.state()->devices.at(c.self.device(device)).uuid.view().substr(4));
    std::erase(digits, '-');
    for (std::size_t at = 0; at < sizeof uuid->bytes; ++at) {
      uuid->bytes[at] = static_cast<char>(std::stoi(digits.substr(2 * at, 2), nullptr, 16));
    }
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* handle, CUdevice device) {
  return serve(__func__, [&](call& c) {
    c.inject(static_cast<int>(c.self.device(device)));
    *handle = c.self.retain(device);
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return serve(__func__, [&](call& c) { c.self.release(device); });
}

CUresult cuCtxPushCurrent(CUcontext handle) {
  return serve(__func__, [&](call& c) {
    require(c.find(handle) != nullptr, CUDA_ERROR_INVALID_CONTEXT, "no such context");
    require(context_depth < context_stack.size(), CUDA_ERROR_INVALID_VALUE, "pushed, never popped");
    context_stack.at(context_depth++) = handle;
  });
}

CUresult cuCtxPopCurrent(CUcontext* handle) {
  return serve(__func__, [&](call&) {
    require(context_depth != 0, CUDA_ERROR_INVALID_CONTEXT, "no context is current");
    --context_depth;
    if (handle != nullptr) *handle = context_stack.at(context_depth);
  });
}

CUresult cuCtxGetCurrent(CUcontext* handle) {
  return serve(__func__, [&](call&) {
    *handle = context_depth == 0 ? nullptr : context_stack.at(context_depth - 1);
  });
}

CUresult cuCtxSynchronize() {
  return serve(__func__, [&](call& c) {
    std::vector<point> ends;
    for (const auto& entry : c.current().streams) ends.push_back(entry.second->end());
    ++c.counters().device_syncs;
    c.wait(ends);
  });
}

CUresult cuMemGetInfo(std::size_t* available, std::size_t* total) {
  return serve(__func__, [&](call& c) {
    const std::size_t device = c.current().device;
    *available = c.self.state().available(device);
    *total = c.self.state()->devices.at(device).total;
  });
}

CUresult cuMemAlloc(CUdeviceptr* address, std::size_t bytes) {
  return serve(__func__, [&](call& c) {
    *address = reinterpret_cast<CUdeviceptr>(c.self.allocate(c.current(), bytes));
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return serve(__func__, [&](call& c) { c.self.deallocate(c.current(), host_address(address)); });
}

CUresult cuMemHostRegister(void* start, std::size_t bytes, unsigned /*flags*/) {
  return serve(__func__, [&](call& c) { c.self.pin(c.current(), start, bytes); });
}

CUresult cuMemHostUnregister(void* start) {
  return serve(__func__, [&](call& c) { c.self.unpin(c.current(), start); });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, std::size_t bytes, CUstream handle) {
  return serve(__func__, [&](call& c) {
    context& owner = c.current();
    if (bytes == 0) return;
    operation copy{.delay = c.self.next_copy_delay(),
                   .body = [=] { std::memcpy(host_address(to), from, bytes); },
                   .uses = {owner.device_range(host_address(to), bytes)}};
    if (auto pinned = c.self.registration(from, bytes)) {
      require(covers(*pinned, from, bytes), CUDA_ERROR_INVALID_VALUE,
              "the source straddles the edge of a registration");
      copy.uses.push_back(std::move(pinned));
    } else {
      ++c.counters().unpinned_copies;
    }
    ++c.counters().copies;
    owner.enqueue(handle, std::move(copy));
  });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, std::size_t bytes, CUstream handle) {
  return serve(__func__, [&](call& c) {
    context& owner = c.current();
    if (bytes == 0) return;
    owner.enqueue(handle, {.delay = c.self.next_copy_delay(),
                           .body = [=] { std::memcpy(to, host_address(from), bytes); },
                           .uses = {owner.device_range(host_address(from), bytes)}});
  });
}

CUresult cuStreamCreate(CUstream* handle, unsigned flags) {
  return serve(__func__, [&](call& c) {
    context& owner = c.current();
    *handle = new_handle<CUstream>();
    owner.streams.emplace(*handle, std::make_unique<stream>(flags != CU_STREAM_NON_BLOCKING));
  });
}

CUresult cuStreamDestroy(CUstream handle) {
  return serve(__func__, [&](call& c) {
    const auto doomed = c.current().streams.extract(handle != nullptr ? handle : CU_STREAM_LEGACY);
    require(!doomed.empty(), CUDA_ERROR_INVALID_HANDLE, "no such stream in this context");
    c.lock.unlock();
  });
}

CUresult cuStreamSynchronize(CUstream handle) {
  return serve(__func__, [&](call& c) {
    const point end = c.current().find_stream(handle).end();
    ++c.counters().spinning_waits;
    c.wait({end});
  });
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent awaited, unsigned /*flags*/) {
  return serve(__func__, [&](call& c) {
    context& owner = c.current();
    owner.enqueue(handle, {.after = {owner.find_event(awaited).recorded}});
  });
}

CUresult cuEventCreate(CUevent* handle, unsigned flags) {
  return serve(__func__, [&](call& c) {
    context& owner = c.current();
    *handle = new_handle<CUevent>();
    owner.events[*handle].blocking_sync = (flags & CU_EVENT_BLOCKING_SYNC) != 0;
  });
}

CUresult cuEventDestroy(CUevent handle) {
  return serve(__func__, [&](call& c) {
    require(c.current().events.erase(handle) == 1, CUDA_ERROR_INVALID_HANDLE,
            "no such event in this context");
  });
}

CUresult cuEventRecord(CUevent handle, CUstream on) {
  return serve(__func__, [&](call& c) {
    context& owner = c.current();
    event& target = owner.find_event(handle);
    if (owner.find_stream(on).blocking()) owner.enqueue(on, {});
    target.recorded = owner.find_stream(on).end();
  });
}

CUresult cuEventQuery(CUevent handle) {
  bool reached = false;
  const CUresult result = serve(__func__, [&](call& c) {
    reached = c.current().find_event(handle).recorded.reached();
    if (!reached) ++c.counters().polls;
  });
  return result == CUDA_SUCCESS && !reached ? CUDA_ERROR_NOT_READY : result;
}

CUresult cuEventSynchronize(CUevent handle) {
  return serve(__func__, [&](call& c) {
    const event& awaited = c.current().find_event(handle);
    if (!awaited.blocking_sync) ++c.counters().spinning_waits;
    c.wait({awaited.recorded});
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)

CUresult simulatorLaunch(CUstream handle, const kernel* work) {
  return serve(__func__, [&](call& c) {
    const auto has_it = [&](const context& each) { return each.streams.contains(handle); };
    const bool is_default = handle == nullptr || handle == CU_STREAM_LEGACY;
    context& owner = is_default ? c.current() : c.use(c.self.find_context(has_it));
    operation launch{.delay = work->delay, .body = work->body, .may_block = true};
    if (work->uses != nullptr) launch.uses.push_back(owner.device_range(work->uses, 1));
    owner.enqueue(handle, std::move(launch));
  });
}

void simulatorReset() {
  context_depth = 0;
  delete started.exchange(nullptr);
}
