#pragma once

// The simulated machine: one file, mapped by the two libraries and by the tests in every process.
//
// A kill at any moment leaves it consistent. Each change is one atomic store, and the only locks
// are the kernel's: one for the ledger, and one for each process that shows it to be alive.

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace simulator {

inline constexpr const char* state_variable = "DROVER_SIMULATED_MACHINE";
inline constexpr std::size_t max_devices = 16;
inline constexpr int any_device = -1;
inline constexpr int always = -1;
inline constexpr int hang = -1;  ///< in place of an error code: the call never returns

/// How much NVML can tell.
enum class nvml_mode {
  normal,
  foreign_pids,   ///< as in a container that is shown the host's process ids
  zero_bytes,     ///< the right ids, each holding nothing
  unknown_bytes,  ///< the right ids, each holding "not available"
  no_processes,   ///< the process query is unsupported
  no_memory,      ///< so is the memory query, as with unified memory
};

template <std::size_t Size>
struct fixed_text {
  std::array<char, Size> characters;

  void assign(std::string_view text) { characters.at(text.copy(characters.data(), Size - 1)) = 0; }
  [[nodiscard]] std::string_view view() const { return characters.data(); }
};

/// A card, or a MIG instance of the card `parent`. Cards come first.
struct device_state {
  fixed_text<48> uuid;
  fixed_text<64> name;
  std::uint64_t total;
  int speed;
  unsigned bus;
  int parent;
  bool partitioned;
  bool forbidden;
  bool exclusive;
  bool refuses_second_process;
  std::atomic<std::uint64_t> foreign_bytes;
  std::atomic<std::uint64_t> peak_bytes;
  std::atomic<std::uint64_t> peak_contexts;
};

/// A process that has started CUDA.
struct process_state {
  std::atomic<pid_t> pid;
  std::atomic<bool> seen_dead;
  std::atomic<std::uint32_t> contexts;       ///< a bit for each device
  std::atomic<std::uint32_t> contexts_ever;  ///< likewise
  std::atomic<std::uint64_t> pinned_bytes;
  std::array<std::atomic<std::uint64_t>, max_devices> bytes;
};

struct fault_state {
  fixed_text<64> call;
  int code;
  int device;
  std::int64_t after;
  std::int64_t times;
  std::atomic<std::int64_t> seen;
  std::atomic<bool> armed;
};

struct violation_state {
  fixed_text<160> text;
  std::atomic<bool> written;
};

/// Totals over all processes.
template <class Count>
struct basic_counters {
  Count copies;              ///< asynchronous copies to a device
  Count unpinned_copies;     ///< those from pageable memory
  Count registrations;       ///< of host memory
  Count peak_pinned_bytes;   ///< in any one process
  Count device_syncs;        ///< cuCtxSynchronize
  Count spinning_waits;      ///< cuStreamSynchronize, and waits for events without BLOCKING_SYNC
  Count polls;               ///< cuEventQuery calls that found the event not ready
  Count refused_for_memory;  ///< allocations and contexts that did not fit
  Count graph_launches;
  Count kernels;  ///< launched or captured
};

/// All zeros is an empty machine.
struct machine_state {
  bool has_driver;
  bool lazy_streams;
  std::size_t device_count;
  std::uint64_t context_bytes;
  std::uint64_t reserved_bytes;
  std::uint64_t seed;
  std::int64_t copy_delay_us;
  unsigned delay_one_in;
  std::atomic<nvml_mode> nvml;
  std::atomic<bool> skips_kernels;
  std::atomic<int> dropped_barrier;
  basic_counters<std::atomic<std::uint64_t>> counters;
  std::array<device_state, max_devices> devices;
  std::atomic<std::size_t> fault_count;
  std::array<fault_state, 32> faults;
  std::atomic<std::size_t> violation_count;
  std::array<violation_state, 32> violations;
  std::atomic<std::size_t> process_count;
  std::array<process_state, 4096> processes;
};

inline void raise_to(std::atomic<std::uint64_t>& peak, std::uint64_t value) {
  std::uint64_t seen = peak;
  while (seen < value && !peak.compare_exchange_weak(seen, value)) {
  }
}

/// A new opening of a file. Locks taken through it end with it, or with the process.
class opening {
 public:
  explicit opening(const std::string& path) : fd_(::open(path.c_str(), O_RDWR | O_CLOEXEC)) {}
  opening(const opening&) = delete;
  opening& operator=(const opening&) = delete;
  ~opening() {
    if (fd_ >= 0) ::close(fd_);
  }

  [[nodiscard]] int fd() const noexcept { return fd_; }

 private:
  int fd_;
};

/// One process's access to the machine. Thread-safe.
class state_file {
 public:
  explicit state_file(std::string path) : path_(std::move(path)), file_(path_) {
    void* const memory =
        ::mmap(nullptr, sizeof(machine_state), PROT_READ | PROT_WRITE, MAP_SHARED, file_.fd(), 0);
    if (memory == MAP_FAILED) throw std::runtime_error("no simulated machine at " + path_);
    state_ = static_cast<machine_state*>(memory);
  }
  state_file(const state_file&) = delete;
  state_file& operator=(const state_file&) = delete;
  ~state_file() { ::munmap(state_, sizeof(machine_state)); }

  /// The machine that the environment names; null if there is none.
  static std::shared_ptr<state_file> current() {
    const char* path = std::getenv(state_variable);
    if (path == nullptr || ::access(path, R_OK | W_OK) != 0) return nullptr;
    return std::make_shared<state_file>(path);
  }

  [[nodiscard]] const std::string& path() const noexcept { return path_; }
  machine_state* operator->() const noexcept { return state_; }

  /// Runs `action` while no other thread or process runs one.
  template <class Action>
  auto exclusively(Action action) const {  // NOLINT(modernize-use-nodiscard)
    struct ledger_lock : opening {
      explicit ledger_lock(const std::string& path) : opening(path) {
        while (::flock(fd(), LOCK_EX) != 0 && errno == EINTR) {
        }
      }
      ~ledger_lock() { ::flock(fd(), LOCK_UN); }  // a fork may have copied the opening
    };
    const ledger_lock lock(path_);
    return action();
  }

  /// Enters this process, which counts as alive until `lifeline` is closed. As with a real
  /// device's descriptor, a forked child that keeps it open keeps the memory held.
  [[nodiscard]] process_state& enrol(const opening& lifeline) const {
    return *exclusively([&] {
      const std::size_t index = state_->process_count;
      process_state& process = state_->processes.at(index);
      struct flock range = byte(index);
      if (::fcntl(lifeline.fd(), F_OFD_SETLK, &range) != 0) {
        throw std::runtime_error("cannot lock " + path_);
      }
      process.pid = ::getpid();
      state_->process_count = index + 1;
      return &process;
    });
  }

  template <class Visit>
  void for_each_live_process(Visit visit) const {
    for (std::size_t index = 0; index < state_->process_count; ++index) {
      process_state& process = state_->processes.at(index);
      if (process.seen_dead) continue;
      struct flock range = byte(index);
      if (::fcntl(file_.fd(), F_OFD_GETLK, &range) == 0 && range.l_type == F_UNLCK) {
        process.seen_dead = true;
      } else {
        visit(process);
      }
    }
  }

  /// By live processes, the other program and the driver.
  [[nodiscard]] std::uint64_t used(std::size_t device) const {
    std::uint64_t bytes = state_->reserved_bytes + state_->devices.at(device).foreign_bytes;
    for_each_live_process([&](const process_state& process) { bytes += process.bytes.at(device); });
    return bytes;
  }

  [[nodiscard]] std::uint64_t available(std::size_t device) const {
    const std::uint64_t total = state_->devices.at(device).total;
    return total - std::min(total, used(device));
  }

  /// The error injected into this call of `function`, or zero.
  [[nodiscard]] int injected(std::string_view function, int device) const {
    for (std::size_t index = 0; index < state_->fault_count; ++index) {
      fault_state& fault = state_->faults.at(index);
      if (!fault.armed || fault.call.view() != unversioned(function)) continue;
      if (fault.device != any_device && fault.device != device) continue;
      const std::int64_t turn = fault.seen++ - fault.after;
      if (turn < 0 || (fault.times != always && turn >= fault.times)) continue;
      while (fault.code == hang) ::pause();
      return fault.code;
    }
    return 0;
  }

  /// Records a misuse, since callers often ignore what a destructor's call returns.
  void report(std::string_view function, std::string_view misuse) const {
    const std::size_t index = state_->violation_count++;
    if (index >= state_->violations.size()) return;
    violation_state& violation = state_->violations.at(index);
    violation.text.assign(std::string(unversioned(function)).append(": ").append(misuse));
    violation.written = true;
  }

 private:
  static std::string_view unversioned(std::string_view function) {
    return function.substr(0, function.find('_'));
  }

  static struct flock byte(std::size_t index) {
    struct flock range{};
    range.l_type = F_WRLCK;
    range.l_whence = SEEK_SET;
    range.l_start = static_cast<off_t>(index);
    range.l_len = 1;
    return range;
  }

  std::string path_;
  opening file_;
  machine_state* state_ = nullptr;
};

}  // namespace simulator
