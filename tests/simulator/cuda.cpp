// The simulated libcuda.so.1. Where the real driver forgives a misuse, or leaves it undefined,
// this one returns an error and records a violation.

#include <elf.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <cstring>
#include <deque>
#include <exception>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include "simulator/enumeration.hpp"
#include "simulator/host_launcher.hpp"
#include "simulator/kernel.hpp"
#include "simulator/process.hpp"

using namespace simulator;

namespace {

std::mutex starting;
std::atomic<process*> started{nullptr};  // never destroyed at exit, as streams may still run

// A plain array, so that destructors of other thread-local objects can still use it.
thread_local std::array<CUcontext, 32> context_stack{};
thread_local std::size_t context_depth = 0;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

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

  /// For a call that no capture may be under way for, unless the modes exempt it.
  [[nodiscard]] context& current_outside_capture() const {
    context& owner = current();
    owner.captures.forbid_unsafe(capture_mode);
    return owner;
  }

  void wait(const context& owner, const std::vector<point>& points) {
    lock.unlock();
    for (const point& each : points) each.wait();
    require(owner.ruined == CUDA_SUCCESS, owner.ruined);
  }

  /// Unlike NVML, CUDA leaves out what the driver keeps.
  [[nodiscard]] std::size_t total(std::size_t device) const {
    return self.state()->devices.at(device).total - self.state()->reserved_bytes;
  }

  void destroy_graph(const void* handle) const {
    require(current().graphs.erase(handle) == 1, CUDA_ERROR_INVALID_VALUE,
            "no such graph in this context");
  }

  void poll(const point& end) const {
    if (end.poll()) return;
    ++counters().polls;
    throw refusal{CUDA_ERROR_NOT_READY};
  }

  [[nodiscard]] basic_counters<std::atomic<std::uint64_t>>& counters() const {
    return self.state()->counters;
  }
};

/// A kernel of drover's, which is known by its name and runs on the host.
struct function {
  layer_shape shape;
  host_kernel* run;
  unsigned most_shared_bytes = 48 << 10;
};

std::deque<std::string> modules;
std::deque<function> functions;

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

CUresult cuDeviceTotalMem(std::size_t* bytes, CUdevice device) {
  return serve(__func__, [&](call& c) { *bytes = c.total(c.self.device(device)); });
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

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  return serve(__func__, [&](call& c) {
    *flags = 0;
    *active =
        c.self.find_context([&](const context& each) { return each.ordinal == device; }) != nullptr
            ? 1
            : 0;
  });
}

CUresult cuCtxSetCurrent(CUcontext handle) {
  return serve(__func__, [&](call& c) {
    require(c.find(handle) != nullptr, CUDA_ERROR_INVALID_CONTEXT, "no such context");
    context_depth = std::max<std::size_t>(context_depth, 1);
    context_stack.at(context_depth - 1) = handle;
  });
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
    const context& owner = c.current();
    owner.captures.forbid_any();
    std::vector<point> ends;
    ends.reserve(owner.streams.size());
    for (const auto& entry : owner.streams) ends.push_back(entry.second->end());
    ++c.counters().device_syncs;
    c.wait(owner, ends);
  });
}

CUresult cuMemGetInfo(std::size_t* available, std::size_t* total) {
  return serve(__func__, [&](call& c) {
    const std::size_t device = c.current().device;
    *available = c.self.state().available(device);
    *total = c.total(device);
  });
}

CUresult cuMemAlloc(CUdeviceptr* address, std::size_t bytes) {
  return serve(__func__, [&](call& c) {
    *address = reinterpret_cast<CUdeviceptr>(c.self.allocate(c.current_outside_capture(), bytes));
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return serve(__func__, [&](call& c) {
    c.self.deallocate(c.current_outside_capture(), host_address(address));
  });
}

CUresult cuMemHostRegister(void* start, std::size_t bytes, unsigned /*flags*/) {
  return serve(__func__, [&](call& c) { c.self.pin(c.current_outside_capture(), start, bytes); });
}

CUresult cuMemHostUnregister(void* start) {
  return serve(__func__, [&](call& c) { c.self.unpin(c.current_outside_capture(), start); });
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
    owner.streams.emplace(*handle, c.self.make_stream(flags != CU_STREAM_NON_BLOCKING));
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
    context& owner = c.current_outside_capture();
    ++c.counters().spinning_waits;
    c.wait(owner, {owner.end_of(handle)});
  });
}

CUresult cuStreamQuery(CUstream handle) {
  return serve(__func__, [&](call& c) { c.poll(c.current_outside_capture().end_of(handle)); });
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent awaited, unsigned /*flags*/) {
  return serve(__func__, [&](call& c) { c.current().await(handle, awaited); });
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
  return serve(__func__, [&](call& c) { c.current().record(handle, on); });
}

CUresult cuEventQuery(CUevent handle) {
  return serve(__func__, [&](call& c) {
    c.poll(c.current_outside_capture().find_event(handle).outside_capture());
  });
}

CUresult cuEventSynchronize(CUevent handle) {
  return serve(__func__, [&](call& c) {
    context& owner = c.current_outside_capture();
    const event& awaited = owner.find_event(handle);
    if (!awaited.blocking_sync) ++c.counters().spinning_waits;
    c.wait(owner, {awaited.outside_capture()});
  });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return serve(__func__, [&](call& c) {
    context& owner = c.current();
    const stream& origin = owner.find_stream(handle);
    require(&origin != &owner.find_stream(nullptr), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    owner.captures.begin(origin, mode);
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* made) {
  *made = nullptr;
  return serve(__func__, [&](call& c) {
    context& owner = c.current();
    auto recorded = std::make_shared<const graph>(owner.captures.end(owner.find_stream(handle)));
    *made = new_handle<CUgraph>();
    owner.graphs[*made] = std::move(recorded);
  });
}

CUresult cuGraphGetNodes(CUgraph handle, CUgraphNode* nodes, std::size_t* count) {
  return serve(__func__, [&](call& c) {
    require(nodes == nullptr, CUDA_ERROR_NOT_SUPPORTED, "nodes can only be counted");
    *count = c.current().find_graph(handle)->size();
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* made, CUgraph handle,
                                     unsigned long long /*flags*/) {
  return serve(__func__, [&](call& c) {
    context& owner = c.current();
    *made = new_handle<CUgraphExec>();
    owner.graphs[*made] = owner.find_graph(handle);
  });
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream on) {
  return serve(__func__, [&](call& c) {
    context& owner = c.current();
    owner.replay(on, owner.find_graph(handle));
    ++c.counters().graph_launches;
  });
}

CUresult cuGraphDestroy(CUgraph handle) {
  return serve(__func__, [&](call& c) { c.destroy_graph(handle); });
}

CUresult cuGraphExecDestroy(CUgraphExec handle) {
  return serve(__func__, [&](call& c) { c.destroy_graph(handle); });
}

CUresult cuModuleLoadData(CUmodule* handle, const void* image) {
  return serve(__func__, [&](call& c) {
    static_cast<void>(c.current_outside_capture());
    Elf64_Ehdr header{};
    std::memcpy(&header, image, sizeof header);
    require(header.e_machine == EM_CUDA, CUDA_ERROR_INVALID_IMAGE, "it is not code for a GPU");
    *handle = reinterpret_cast<CUmodule>(
        &modules.emplace_back(static_cast<const char*>(image), header.e_shoff));
  });
}

CUresult cuModuleGetFunction(CUfunction* handle, CUmodule module, const char* name) {
  return serve(__func__, [&](call& c) {
    require(reinterpret_cast<const std::string*>(module)->find(name) != std::string::npos,
            CUDA_ERROR_NOT_FOUND);
    const auto words = drover::detail::split(name, "_");
    const auto number = [&](std::size_t i) { return std::stoi(std::string(words.at(i))); };
    const layer_shape shape{number(1), number(2), number(3)};
    *handle = reinterpret_cast<CUfunction>(&functions.emplace_back(function{
        shape, host_kernel_for(shape, std::string(words.at(0)), c.self.state()->dropped_barrier)}));
  });
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute, int value) {
  return serve(__func__, [&](call&) {
    require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && value <= 99 << 10,
            CUDA_ERROR_INVALID_VALUE, "not every card has that much shared memory");
    reinterpret_cast<function*>(handle)->most_shared_bytes = static_cast<unsigned>(value);
  });
}

CUresult cuLaunchKernel(CUfunction handle, unsigned blocks, unsigned members, unsigned depth,
                        unsigned threads, unsigned rows, unsigned layers, unsigned shared_bytes,
                        CUstream on, void** arguments, void** /*extra*/) {
  kernel launch;
  const CUresult checked = serve(__func__, [&](call& c) {
    const function& chosen = *reinterpret_cast<const function*>(handle);
    require(blocks > 0 && members > 0 && members < 65536 && depth * rows * layers == 1 &&
                std::cmp_equal(threads, chosen.shape.threads()) &&
                std::cmp_equal(shared_bytes, chosen.shape.shared_bytes()) &&
                shared_bytes <= chosen.most_shared_bytes,
            CUDA_ERROR_INVALID_VALUE, "the launch does not suit the kernel");
    const job work = *static_cast<const job*>(arguments[0]);
    if (!c.self.state()->skips_kernels)
      launch.body = [=, run = chosen.run] { run(work, blocks, members); };
    launch.uses = {work.input.data,   work.weights[0],
                   work.weights[1],   work.weights[2],
                   work.weights[3],   work.first_h,
                   work.first_c,      work.output,
                   work.cells,        work.output_slopes.data,
                   work.input_slopes, work.weight_slopes};
    std::erase(launch.uses, nullptr);
  });
  return checked == CUDA_SUCCESS ? simulatorLaunch(on, &launch) : checked;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)

CUresult simulatorLaunch(CUstream handle, const kernel* work) {
  return serve(__func__, [&](call& c) {
    const auto has_it = [&](const context& each) { return each.streams.contains(handle); };
    const bool is_default = handle == nullptr || handle == CU_STREAM_LEGACY;
    context& owner = is_default ? c.current() : c.use(c.self.find_context(has_it));
    operation launch{.delay = work->delay, .may_block = true};
    launch.body = [&owner, body = work->body] {
      try {
        if (body && owner.ruined == CUDA_SUCCESS) body();
      } catch (const std::exception& failed) {
        std::fprintf(stderr, "a simulated kernel failed: %.200s\n", failed.what());
        owner.ruined = CUDA_ERROR_ASSERT;
      }
    };
    for (const void* used : work->uses) launch.uses.push_back(owner.device_range(used, 1));
    owner.enqueue(handle, std::move(launch));
    ++c.counters().kernels;
  });
}

CUresult simulatorKindOf(const void* address, memory_kind* kind) {
  return serve(__func__, [&](call& c) {
    const auto has_it = [&](const context& each) {
      return each.allocations.overlapping(address, 1) != nullptr;
    };
    *kind = c.self.registration(address, 1) ? memory_kind::pinned : memory_kind::pageable;
    if (c.self.find_context(has_it) != nullptr) *kind = memory_kind::device;
  });
}

CUresult simulatorCaptureOf(CUstream handle, CUstreamCaptureStatus* status, std::uint64_t* id) {
  return serve(__func__, [&](call& c) {
    context& owner = c.current();
    const auto active = owner.captures.of(owner.find_stream(handle));
    *status = CU_STREAM_CAPTURE_STATUS_NONE;
    if (!active) return;
    *status = active->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                  : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    *id = active->id;
  });
}

void simulatorReport(const char* call, const char* misuse) {
  if (const auto state = state_file::current()) state->report(call, misuse);
}

void simulatorReset() {
  context_depth = 0;
  delete started.exchange(nullptr);
}
