#pragma once

#ifdef DROVER_WITH_CUDA

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include <nvml.h>

#include <drover/device/detail/card.hpp>
#include <drover/device/detail/shared_library.hpp>
#include <drover/os/text.hpp>

namespace drover::detail {

/// One reference to NVML, which describes GPUs without starting CUDA. Thread-safe. A query that
/// the driver lacks or refuses gives an empty answer, never an exception.
class nvml_session {
 public:
  nvml_session() : library_(nvml_library_name), status_(call<nvmlReturn_t()>("nvmlInit_v2")) {}
  nvml_session(const nvml_session&) = delete;
  nvml_session& operator=(const nvml_session&) = delete;
  ~nvml_session() {
    if (started()) std::ignore = call<decltype(nvmlShutdown)>("nvmlShutdown");
  }

  [[nodiscard]] bool started() const noexcept { return status_ == NVML_SUCCESS; }

  /// Why the session did not start, in the loader's or NVML's words.
  [[nodiscard]] std::string failure() const {
    if (!library_) return library_.failure();
    auto* const describe = library_.find<decltype(nvmlErrorString)>("nvmlErrorString");
    return concat("NVML error ", static_cast<int>(status_), ": ",
                  describe != nullptr ? describe(status_) : "unknown");
  }

  /// How many cards the driver has, including those that this process may not open.
  [[nodiscard]] unsigned card_count() const {
    unsigned count = 0;
    return ask<decltype(nvmlDeviceGetCount_v2)>("nvmlDeviceGetCount_v2", &count) ? count : 0;
  }

  /// The cards that this process may open, in the order of their PCI addresses.
  [[nodiscard]] std::vector<card> cards() const {
    std::multimap<std::array<unsigned, 3>, card> by_address;
    for (unsigned index = 0, count = card_count(); index < count; ++index) {
      nvmlDevice_t handle = nullptr;
      if (!ask<decltype(nvmlDeviceGetHandleByIndex_v2)>("nvmlDeviceGetHandleByIndex_v2", index,
                                                        &handle)) {
        continue;
      }
      card found{.whole = describe(handle), .partitioned = in_mig_mode(handle)};
      if (found.whole.uuid.empty()) continue;
      if (found.partitioned) found.instances = instances(handle, found.whole.uuid);
      by_address.emplace(pci_address(handle), std::move(found));
    }
    std::vector<card> ordered;
    ordered.reserve(by_address.size());
    for (auto& entry : by_address) ordered.push_back(std::move(entry.second));
    return ordered;
  }

  [[nodiscard]] std::optional<gpu_memory> memory(void* device) const {
    nvmlMemory_t bytes{};
    if (!ask<decltype(nvmlDeviceGetMemoryInfo)>("nvmlDeviceGetMemoryInfo",
                                                static_cast<nvmlDevice_t>(device), &bytes) ||
        bytes.total == 0 || bytes.free > bytes.total) {
      return std::nullopt;
    }
    return gpu_memory{.total = bytes.total, .used = bytes.total - bytes.free};
  }

  [[nodiscard]] bool is_exclusive(void* device) const {
    nvmlComputeMode_t mode = NVML_COMPUTEMODE_DEFAULT;
    return ask<decltype(nvmlDeviceGetComputeMode)>("nvmlDeviceGetComputeMode",
                                                   static_cast<nvmlDevice_t>(device), &mode) &&
           mode == NVML_COMPUTEMODE_EXCLUSIVE_PROCESS;
  }

  /// Bytes held by each process, MPS clients included, where they are known and not zero.
  [[nodiscard]] std::map<pid_t, std::uint64_t> processes(void* device) const {
    constexpr auto unknown = ~0ULL;  // NVML_VALUE_NOT_AVAILABLE
    std::map<pid_t, std::uint64_t> held;
    // Drivers disagree about the size of the _v3 functions' records.
    for (const char* query : {"nvmlDeviceGetComputeRunningProcesses_v2",
                              "nvmlDeviceGetMPSComputeRunningProcesses_v2"}) {
      for (const auto& process : list_processes(query, static_cast<nvmlDevice_t>(device))) {
        if (process.usedGpuMemory == 0 || process.usedGpuMemory == unknown) continue;
        held.emplace(static_cast<pid_t>(process.pid), process.usedGpuMemory);
      }
    }
    return held;
  }

 private:
  template <class Function, class... Args>
  [[nodiscard]] nvmlReturn_t call(const char* symbol, Args... args) const noexcept {
    auto* const function = library_.find<Function>(symbol);
    return function != nullptr ? function(args...) : NVML_ERROR_FUNCTION_NOT_FOUND;
  }

  template <class Function, class... Args>
  [[nodiscard]] bool ask(const char* symbol, Args... args) const noexcept {
    return call<Function>(symbol, args...) == NVML_SUCCESS;
  }

  [[nodiscard]] std::string text(const char* symbol, nvmlDevice_t device) const {
    constexpr unsigned size = NVML_DEVICE_UUID_V2_BUFFER_SIZE;
    static_assert(size >= NVML_DEVICE_NAME_V2_BUFFER_SIZE);
    std::array<char, size + 1> buffer{};
    return ask<decltype(nvmlDeviceGetUUID)>(symbol, device, buffer.data(), size) ? buffer.data()
                                                                                 : "";
  }

  [[nodiscard]] unsigned number(const char* symbol, nvmlDevice_t device) const {
    unsigned value = 0;
    return ask<nvmlReturn_t(nvmlDevice_t, unsigned*)>(symbol, device, &value) ? value : 0;
  }

  [[nodiscard]] listed_device describe(nvmlDevice_t device) const {
    return {.uuid = text("nvmlDeviceGetUUID", device),
            .name = text("nvmlDeviceGetName", device),
            .total_bytes = memory(device).value_or(gpu_memory{}).total,
            .handle = device};
  }

  [[nodiscard]] std::array<unsigned, 3> pci_address(nvmlDevice_t device) const {
    nvmlPciInfo_t pci{};
    if (!ask<decltype(nvmlDeviceGetPciInfo_v3)>("nvmlDeviceGetPciInfo_v3", device, &pci)) return {};
    return {pci.domain, pci.bus, pci.device};
  }

  [[nodiscard]] bool in_mig_mode(nvmlDevice_t device) const {
    unsigned current = 0;
    unsigned pending = 0;
    return ask<decltype(nvmlDeviceGetMigMode)>("nvmlDeviceGetMigMode", device, &current,
                                               &pending) &&
           current == NVML_DEVICE_MIG_ENABLE;
  }

  [[nodiscard]] std::vector<listed_device> instances(nvmlDevice_t parent,
                                                     const std::string& parent_uuid) const {
    std::vector<listed_device> found;
    const unsigned places = number("nvmlDeviceGetMaxMigDeviceCount", parent);
    for (unsigned place = 0; place < places; ++place) {
      nvmlDevice_t handle = nullptr;
      if (!ask<decltype(nvmlDeviceGetMigDeviceHandleByIndex)>("nvmlDeviceGetMigDeviceHandleByIndex",
                                                              parent, place, &handle)) {
        continue;
      }
      listed_device instance = describe(handle);
      instance.path = concat("MIG-", parent_uuid, '/', number("nvmlDeviceGetGpuInstanceId", handle),
                             '/', number("nvmlDeviceGetComputeInstanceId", handle));
      if (!instance.uuid.empty()) found.push_back(std::move(instance));
    }
    return found;
  }

  [[nodiscard]] std::vector<nvmlProcessInfo_v2_t> list_processes(const char* symbol,
                                                                 nvmlDevice_t device) const {
    using query = nvmlReturn_t(nvmlDevice_t, unsigned*, nvmlProcessInfo_v2_t*);
    constexpr unsigned spare = 8;  // for processes that start between two calls
    constexpr int attempts = 4;
    std::vector<nvmlProcessInfo_v2_t> records;
    unsigned count = 0;
    for (int attempt = 0; attempt < attempts; ++attempt) {
      count += spare;
      records.resize(count);
      const nvmlReturn_t result = call<query>(symbol, device, &count, records.data());
      if (result == NVML_ERROR_INSUFFICIENT_SIZE) continue;
      records.resize(result == NVML_SUCCESS ? count : 0);
      return records;
    }
    return {};
  }

  shared_library library_;
  nvmlReturn_t status_;
};

}  // namespace drover::detail

#endif
