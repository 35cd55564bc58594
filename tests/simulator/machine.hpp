#pragma once

// What a test sees of the simulated driver. Link the suite to `drover::simulator`, then:
//
//   simulator::machine machine{{.cards = {{.bytes = 40 * simulator::GiB}}}};
//   ... use drover, here or in workers started from now on ...
//   CHECK(machine.violations().empty());
//
// Devices are numbered as described: the cards, in NVML's order, then their MIG instances.
// A simulated device pointer is an address in the process that allocated it, so that a kernel,
// or a test that has waited for the stream, can read it. Only its first GiB is backed.

#include <dlfcn.h>
#include <unistd.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include <cuda.h>

#include "simulator/kernel.hpp"
#include "simulator/state.hpp"
#include "simulator/variable.hpp"

/// The entry point `name` of whichever driver is loaded: `CUDA_DRIVER(cuCtxSynchronize)()`.
#define CUDA_DRIVER(name) CUDA_DRIVER_EXPANDED(name)
#define CUDA_DRIVER_EXPANDED(name) simulator::entry_point<decltype(name)>(#name)

namespace simulator {

inline constexpr std::uint64_t MiB = std::uint64_t{1} << 20U;
inline constexpr std::uint64_t GiB = std::uint64_t{1} << 30U;

/// Behind MPS, an exclusive card takes many processes, since the server is the one that uses it.
enum class compute_mode { shared, exclusive, exclusive_behind_mps };

struct card {
  std::string name = "Simulated GPU";
  std::uint64_t bytes = 16 * GiB;
  int speed = 1;                           ///< CUDA numbers the fastest first
  unsigned bus = 0;                        ///< its PCI bus; zero follows NVML's order
  bool mig = false;                        ///< implied by `instances`
  std::vector<std::uint64_t> instances{};  ///< the size of each MIG instance
  bool forbidden = false;                  ///< counted by NVML, but cannot be opened
  compute_mode mode = compute_mode::shared;
};

struct description {
  std::vector<card> cards = std::vector<card>(1);
  bool has_driver = true;
  std::uint64_t context_bytes = 256 * MiB;
  std::uint64_t reserved_bytes = 0;  ///< what the driver keeps of each device
  nvml_mode nvml = nvml_mode::normal;
  /// One copy in `delay_one_in` waits up to `copy_delay` before it reads its source.
  std::chrono::microseconds copy_delay{200};
  unsigned delay_one_in = 4;
  std::uint64_t seed = 1;
  /// Streams run as `backlog` describes, in place of each on its own thread.
  bool lazy_streams = false;
};

/// Which calls an injected error strikes, counted over all processes.
struct strike {
  int device = any_device;
  std::int64_t after = 0;  ///< calls that succeed first
  std::int64_t times = always;
};

/// A process that has started CUDA, alive or not.
struct cuda_process {
  pid_t pid = 0;
  std::set<std::size_t> contexts{};  ///< every device on which it ever had one
};

using counters = basic_counters<std::uint64_t>;

template <class Function>
Function* entry_point(const char* symbol) {
  void* const library = ::dlopen("libcuda.so.1", RTLD_NOW);
  void* const function = library != nullptr ? ::dlsym(library, symbol) : nullptr;
  if (function == nullptr) throw std::runtime_error(std::string("the driver lacks ") + symbol);
  return reinterpret_cast<Function*>(function);
}

/// Whether this program gets the simulated driver, rather than a real one or none.
inline bool in_use() {
  void* const library = ::dlopen("libcuda.so.1", RTLD_NOW);
  return library != nullptr && ::dlsym(library, "simulatorReset") != nullptr;
}

/// Queues a kernel. Only the default stream, null, needs a current context.
inline void launch(CUstream stream, const kernel& work) {
  const CUresult result = CUDA_DRIVER(simulatorLaunch)(stream, &work);
  if (result != CUDA_SUCCESS) {
    throw std::runtime_error("a kernel launch failed with " + std::to_string(result));
  }
}

/// The machine that the environment names, from any process. Thread-safe.
class machine_view {
 public:
  machine_view() : state_(state_file::current()) {
    if (!state_) throw std::runtime_error("no simulator::machine is alive");
  }

  [[nodiscard]] std::string uuid(std::size_t device) const {
    return std::string(state()->devices.at(device).uuid.view());
  }

  /// By every process, the other program and the driver.
  [[nodiscard]] std::uint64_t used(std::size_t device) const { return state().used(device); }
  [[nodiscard]] std::uint64_t peak_used(std::size_t device) const {
    return state()->devices.at(device).peak_bytes;
  }
  /// The most processes that had a context there at one time.
  [[nodiscard]] std::uint64_t peak_contexts(std::size_t device) const {
    return state()->devices.at(device).peak_contexts;
  }

  /// Registered now, by all live processes.
  [[nodiscard]] std::uint64_t pinned_bytes() const {
    std::uint64_t bytes = 0;
    state().for_each_live_process([&](const process_state& each) { bytes += each.pinned_bytes; });
    return bytes;
  }

  [[nodiscard]] counters counts() const {
    const auto& [a, b, c, d, e, f, g, h, i, j] = state()->counters;
    return {a, b, c, d, e, f, g, h, i, j};
  }

  /// While it is on, drover's own kernels compute nothing.
  void skip_kernels(bool on) const { state()->skips_kernels = on; }
  /// Those that are loaded from now on lack this barrier, from 1, or none for 0.
  void drop_barrier(int number) const { state()->dropped_barrier = number; }

  [[nodiscard]] std::vector<cuda_process> processes() const {
    std::vector<cuda_process> all(state()->process_count);
    for (std::size_t index = 0; index < all.size(); ++index) {
      const process_state& process = state()->processes.at(index);
      all[index].pid = process.pid;
      for (std::size_t device = 0; device < max_devices; ++device) {
        if ((process.contexts_ever >> device & 1U) != 0) all[index].contexts.insert(device);
      }
    }
    return all;
  }

  /// Misuses of the driver, each as "<call>: <what was wrong>".
  [[nodiscard]] std::vector<std::string> violations() const {
    std::vector<std::string> all;
    for (const violation_state& violation : state()->violations) {
      if (violation.written) all.emplace_back(violation.text.view());
    }
    return all;
  }

  /// Has another program hold `bytes` in all. Returns false, changing nothing, if they do not fit.
  [[nodiscard]] bool hold(std::size_t device, std::uint64_t bytes) const {
    return state().exclusively([&] {
      device_state& target = state()->devices.at(device);
      if (bytes > target.foreign_bytes + state().available(device)) return false;
      target.foreign_bytes = bytes;
      raise_to(target.peak_bytes, used(device));
      return true;
    });
  }

  /// Makes a CUDA or NVML call, named without its version suffix, return `code`. A code that is
  /// sticky in CUDA, such as CUDA_ERROR_ILLEGAL_ADDRESS, also ruins the caller's context.
  void fail(std::string_view call, int code, strike when = {}) const {
    state().exclusively([&] {
      fault_state& fault = state()->faults.at(state()->fault_count);
      fault.call.assign(call);
      fault.code = code;
      fault.device = when.device;
      fault.after = when.after;
      fault.times = when.times;
      fault.armed = true;
      ++state()->fault_count;
    });
  }

  void clear_failures() const {
    for (fault_state& fault : state()->faults) fault.armed = false;
  }

 protected:
  [[nodiscard]] const state_file& state() const noexcept { return *state_; }

 private:
  std::shared_ptr<state_file> state_;
};

/// The file behind a machine, and an environment that names it and masks nothing.
class machine_file {
 protected:
  machine_file() : path_(create()), variable_(state_variable, path_) {}
  ~machine_file() { ::unlink(path_.c_str()); }

 private:
  static std::string create() {
    std::string path = std::filesystem::temp_directory_path() / "drover-machine-XXXXXX";
    const int fd = ::mkostemp(path.data(), O_CLOEXEC);
    if (fd < 0) throw std::runtime_error("cannot create " + path);
    ::close(fd);
    std::filesystem::resize_file(path, sizeof(machine_state));
    return path;
  }

  std::string path_;
  variable variable_;
  variable mask_{"CUDA_VISIBLE_DEVICES", std::nullopt};
  variable order_{"CUDA_DEVICE_ORDER", std::nullopt};
};

/// A machine for one test. When it ends, this process is again one that never started CUDA, so
/// all that uses the driver must have ended first.
class machine : private machine_file, public machine_view {
 public:
  explicit machine(const description& wanted = {}) {
    state()->has_driver = wanted.has_driver;
    state()->context_bytes = wanted.context_bytes;
    state()->reserved_bytes = wanted.reserved_bytes;
    state()->nvml = wanted.nvml;
    state()->copy_delay_us = wanted.copy_delay.count();
    state()->delay_one_in = wanted.delay_one_in;
    state()->seed = wanted.seed;
    state()->lazy_streams = wanted.lazy_streams;
    for (const card& each : wanted.cards) add(each, each.bytes, -1);
    for (std::size_t index = 0; index < wanted.cards.size(); ++index) {
      const card& parent = wanted.cards[index];
      for (const std::uint64_t size : parent.instances) add(parent, size, static_cast<int>(index));
    }
  }

  ~machine() {
    if (::dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD) == nullptr) return;
    CUDA_DRIVER(simulatorReset)();
  }

 private:
  void add(const card& source, std::uint64_t bytes, int parent) {
    const auto index = static_cast<unsigned>(state()->device_count++);
    device_state& device = state()->devices.at(index);
    std::snprintf(device.uuid.characters.data(), device.uuid.characters.size(),
                  "%s-c0de%02xaf-1b2c-3d4e-8f90-a1b2c3d4e5f6", parent < 0 ? "GPU" : "MIG", index);
    device.name.assign(parent < 0 ? source.name : source.name + " MIG");
    device.total = bytes;
    device.speed = source.speed;
    device.bus = source.bus != 0 ? source.bus : index + 1;
    device.parent = parent;
    device.partitioned = parent < 0 && (source.mig || !source.instances.empty());
    device.forbidden = source.forbidden;
    device.exclusive = source.mode != compute_mode::shared;
    device.refuses_second_process = source.mode == compute_mode::exclusive;
  }
};

}  // namespace simulator
