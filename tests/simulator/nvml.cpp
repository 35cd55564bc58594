// The simulated libnvidia-ml.so.1. Like the real one it ignores CUDA_VISIBLE_DEVICES.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <mutex>
#include <string_view>
#include <utility>
#include <vector>

#pragma GCC visibility push(default)
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>
#pragma GCC visibility pop

#include "simulator/state.hpp"

using namespace simulator;

namespace {

constexpr unsigned other_program_pid = 4'200'000;  // above every real pid
constexpr unsigned host_pid_offset = 5'000'000;

struct library_state {
  std::mutex mutex;
  int references = 0;
  std::shared_ptr<state_file> machine;
};

library_state& library() {
  static auto* const instance = new library_state;  // static destructors may still call
  return *instance;
}

nvmlDevice_t handle_of(std::size_t device) {
  return reinterpret_cast<nvmlDevice_t>(device + 1);  // NOLINT(performance-no-int-to-ptr)
}

template <class Body>
nvmlReturn_t serve(const char* name, int device, Body body) {
  std::shared_ptr<state_file> machine;
  {
    const std::scoped_lock lock(library().mutex);
    machine = library().machine;
  }
  if (!machine) return NVML_ERROR_UNINITIALIZED;
  if (const int code = machine->injected(name, device)) return static_cast<nvmlReturn_t>(code);
  return body(*machine);
}

template <class Body>
nvmlReturn_t serve_device(const char* name, nvmlDevice_t handle, Body body) {
  const std::size_t index = reinterpret_cast<std::uintptr_t>(handle) - 1;
  return serve(name, static_cast<int>(index), [&](const state_file& state) {
    if (index >= state->device_count) return NVML_ERROR_INVALID_ARGUMENT;
    return body(state, index, state->devices.at(index));
  });
}

nvmlReturn_t copy_text(std::string_view text, char* buffer, unsigned size) {
  if (text.size() >= size) return NVML_ERROR_INSUFFICIENT_SIZE;
  buffer[text.copy(buffer, text.size())] = 0;
  return NVML_SUCCESS;
}

std::vector<std::size_t> children_of(const state_file& state, int parent) {
  std::vector<std::size_t> found;
  for (std::size_t index = 0; index < state->device_count; ++index) {
    if (state->devices.at(index).parent == parent) found.push_back(index);
  }
  return found;
}

std::vector<nvmlProcessInfo_v2_t> processes_on(const state_file& state, std::size_t device) {
  const nvml_mode mode = state->nvml;
  std::vector<nvmlProcessInfo_v2_t> found;
  const auto add = [&](unsigned pid, std::uint64_t bytes) {
    if (mode == nvml_mode::foreign_pids) pid += host_pid_offset;
    if (mode == nvml_mode::zero_bytes) bytes = 0;
    if (mode == nvml_mode::unknown_bytes) bytes = ~std::uint64_t{0};
    found.push_back({pid, bytes, ~0U, ~0U});
  };
  if (const std::uint64_t held = state->devices.at(device).foreign_bytes) {
    add(other_program_pid, held);
  }
  state.for_each_live_process([&](const process_state& process) {
    if ((process.contexts >> device & 1U) == 0) return;
    add(static_cast<unsigned>(process.pid), process.bytes.at(device));
  });
  return found;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

const char* nvmlErrorString(nvmlReturn_t code) {
  if (code == NVML_ERROR_LIB_RM_VERSION_MISMATCH) return "Driver/library version mismatch";
  return code == NVML_ERROR_DRIVER_NOT_LOADED ? "Driver Not Loaded" : "Unknown Error";
}

nvmlReturn_t nvmlInit_v2() {
  std::shared_ptr<state_file> machine = state_file::current();
  if (!machine || !(*machine)->has_driver) return NVML_ERROR_DRIVER_NOT_LOADED;
  if (const int code = machine->injected(__func__, any_device)) {
    return static_cast<nvmlReturn_t>(code);
  }
  const std::scoped_lock lock(library().mutex);
  library().machine = std::move(machine);
  ++library().references;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlShutdown() {
  const std::scoped_lock lock(library().mutex);
  if (library().references == 0) return NVML_ERROR_UNINITIALIZED;
  if (--library().references == 0) library().machine.reset();
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned* count) {
  return serve(__func__, any_device, [&](const state_file& state) {
    *count = static_cast<unsigned>(children_of(state, -1).size());
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* handle) {
  return serve_device(__func__, handle_of(index), [&](auto&, auto, const device_state& device) {
    if (device.parent >= 0) return NVML_ERROR_INVALID_ARGUMENT;
    if (device.forbidden) return NVML_ERROR_NO_PERMISSION;
    *handle = handle_of(index);
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t handle, char* buffer, unsigned size) {
  return serve_device(__func__, handle, [&](auto&, auto, const device_state& device) {
    return copy_text(device.uuid.view(), buffer, size);
  });
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t handle, char* buffer, unsigned size) {
  return serve_device(__func__, handle, [&](auto&, auto, const device_state& device) {
    return copy_text(device.name.view(), buffer, size);
  });
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t handle, nvmlPciInfo_t* pci) {
  return serve_device(__func__, handle, [&](auto&, auto, const device_state& device) {
    *pci = {};
    pci->bus = device.bus;
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t handle, nvmlMemory_t* memory) {
  return serve_device(__func__, handle, [&](auto& state, auto index, const device_state& device) {
    if (state->nvml == nvml_mode::no_memory) return NVML_ERROR_NOT_SUPPORTED;
    if (device.partitioned) return NVML_ERROR_NO_PERMISSION;
    const std::uint64_t available = state.available(index);
    *memory = {device.total, available, device.total - available};
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v2(nvmlDevice_t handle, unsigned* count,
                                                     nvmlProcessInfo_v2_t* records) {
  return serve_device(__func__, handle, [&](auto& state, auto index, const device_state& device) {
    if (state->nvml >= nvml_mode::no_processes) return NVML_ERROR_NOT_SUPPORTED;
    if (device.partitioned) return NVML_ERROR_NO_PERMISSION;
    const std::vector<nvmlProcessInfo_v2_t> found = processes_on(state, index);
    const unsigned room = std::exchange(*count, static_cast<unsigned>(found.size()));
    if (room < found.size()) return NVML_ERROR_INSUFFICIENT_SIZE;
    std::ranges::copy(found, records);
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlDeviceGetComputeMode(nvmlDevice_t handle, nvmlComputeMode_t* mode) {
  return serve_device(__func__, handle, [&](auto&, auto, const device_state& device) {
    *mode = device.exclusive ? NVML_COMPUTEMODE_EXCLUSIVE_PROCESS : NVML_COMPUTEMODE_DEFAULT;
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t handle, unsigned* current, unsigned* pending) {
  return serve_device(__func__, handle, [&](auto&, auto, const device_state& device) {
    if (!device.partitioned) return NVML_ERROR_NOT_SUPPORTED;
    *current = *pending = NVML_DEVICE_MIG_ENABLE;
    return NVML_SUCCESS;
  });
}

// Instances sit at the odd places, with a gap before each.
nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t handle, unsigned* count) {
  return serve_device(__func__, handle, [&](auto& state, auto index, auto&) {
    *count = static_cast<unsigned>(2 * children_of(state, static_cast<int>(index)).size() + 1);
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t handle, unsigned place,
                                                 nvmlDevice_t* instance) {
  return serve_device(__func__, handle, [&](auto& state, auto index, auto&) {
    const std::vector<std::size_t> instances = children_of(state, static_cast<int>(index));
    if (place % 2 == 0 || place / 2 >= instances.size()) return NVML_ERROR_NOT_FOUND;
    *instance = handle_of(instances[place / 2]);
    return NVML_SUCCESS;
  });
}

// An instance's id is its number among the machine's devices.
nvmlReturn_t nvmlDeviceGetGpuInstanceId(nvmlDevice_t handle, unsigned* id) {
  return serve_device(__func__, handle, [&](auto&, auto index, const device_state& device) {
    *id = static_cast<unsigned>(index);
    return device.parent >= 0 ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
  });
}

nvmlReturn_t nvmlDeviceGetComputeInstanceId(nvmlDevice_t handle, unsigned* id) {
  return serve_device(__func__, handle, [&](auto&, auto, const device_state& device) {
    *id = 0;
    return device.parent >= 0 ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
  });
}

// LibTorch asks for the rest when it has run out of memory, and insists that each one exists.

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char* address, nvmlDevice_t* handle) {
  const unsigned long bus = std::strtoul(std::strchr(address, ':') + 1, nullptr, 16);
  return serve(__func__, any_device, [&](const state_file& state) {
    const auto* const found = std::ranges::find(state->devices, bus, &device_state::bus);
    *handle = handle_of(static_cast<std::size_t>(found - state->devices.begin()));
    return found != state->devices.end() ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
  });
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t handle, unsigned* count,
                                                  nvmlProcessInfo_v1_t* records) {
  std::vector<nvmlProcessInfo_v2_t> found(*count);
  const nvmlReturn_t result = nvmlDeviceGetComputeRunningProcesses_v2(handle, count, found.data());
  for (unsigned i = 0; result == NVML_SUCCESS && i != *count; ++i) {
    records[i] = {found[i].pid, found[i].usedGpuMemory};
  }
  return result;
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int* version) {
  *version = 13000;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t /*handle*/, unsigned /*link*/,
                                                 nvmlPciInfo_t* /*pci*/) {
  return NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t /*handle*/, unsigned /*link*/,
                                                 nvmlIntNvLinkDeviceType_t* /*type*/) {
  return NVML_ERROR_NOT_SUPPORTED;
}

#if NVML_API_VERSION >= 13
nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t /*handle*/, nvmlGpuFabricInfoV_t* /*info*/) {
  return NVML_ERROR_NOT_SUPPORTED;
}
#endif

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
