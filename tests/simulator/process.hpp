#pragma once

// What the simulated CUDA driver keeps for one process.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <string_view>
#include <utility>
#include <vector>

#include <cuda.h>

#include "simulator/state.hpp"
#include "simulator/stream.hpp"

namespace simulator {

/// Thrown inside the driver to make the call return `code`.
struct refusal {
  CUresult code;
  std::string_view misuse{};  ///< if not empty, recorded as a violation
};

inline void require(bool condition, CUresult code, std::string_view misuse = {}) {
  if (!condition) throw refusal{code, misuse};
}

/// Handles are numbers that are never reused, so a stale one is always recognised.
template <class Handle>
Handle new_handle() {
  static std::atomic<std::uintptr_t> next{0x100};
  return reinterpret_cast<Handle>(next++);  // NOLINT(performance-no-int-to-ptr)
}

class region_set {
 public:
  void add(std::shared_ptr<region> added) {
    const std::byte* const start = added->start;
    regions_.emplace(start, std::move(added));
  }
  void remove(const void* start) { regions_.erase(start); }

  /// A region that shares a byte with the range; null if there is none.
  [[nodiscard]] std::shared_ptr<region> overlapping(const void* start, std::size_t size) const {
    const auto after = regions_.lower_bound(static_cast<const std::byte*>(start) + size);
    if (after == regions_.begin()) return nullptr;
    const std::shared_ptr<region>& last = std::prev(after)->second;
    return std::less<const void*>{}(start, last->start + last->size) ? last : nullptr;
  }

  [[nodiscard]] std::uint64_t bytes() const {
    std::uint64_t total = 0;
    for (const auto& entry : regions_) total += entry.second->size;
    return total;
  }

 private:
  std::map<const void*, std::shared_ptr<region>> regions_;
};

inline bool covers(const region& whole, const void* start, std::size_t size) {
  const auto* const first = static_cast<const std::byte*>(start);
  return first >= whole.start && first + size <= whole.start + whole.size;
}

/// Device memory. Untouched pages cost nothing, and only the first GiB has addresses at all.
inline std::shared_ptr<region> map_device_memory(std::size_t bytes) {
  const std::size_t backed = std::min(bytes, std::size_t{1} << 30U);
  void* const memory = ::mmap(nullptr, backed, PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(memory != MAP_FAILED, CUDA_ERROR_OPERATING_SYSTEM);
  return {new region{static_cast<std::byte*>(memory), backed}, [](const region* dead) {
            ::munmap(dead->start, dead->size);
            delete dead;
          }};
}

struct event {
  bool blocking_sync = false;
  point recorded{};
};

/// A primary context, and all that dies with it.
struct context {
  CUcontext handle = new_handle<CUcontext>();
  CUdevice ordinal = 0;
  std::size_t device = 0;
  int references = 0;
  CUresult ruined = CUDA_SUCCESS;
  region_set allocations;
  std::map<const void*, std::uint64_t> charges;
  region_set registrations;
  std::map<CUevent, event> events;
  std::map<CUstream, std::unique_ptr<stream>> streams;  ///< null is the default stream

  stream& find_stream(CUstream wanted) {
    if (wanted == CU_STREAM_LEGACY) wanted = nullptr;
    const auto found = streams.find(wanted);
    require(found != streams.end(), CUDA_ERROR_INVALID_HANDLE, "no such stream in this context");
    return *found->second;
  }

  event& find_event(CUevent wanted) {
    const auto found = events.find(wanted);
    require(found != events.end(), CUDA_ERROR_INVALID_HANDLE, "no such event in this context");
    return found->second;
  }

  /// Queues `next` behind whatever the default stream's implicit synchronisation demands.
  void enqueue(CUstream wanted, operation next) {
    stream& target = find_stream(wanted);
    stream& legacy = find_stream(nullptr);
    for (const auto& entry : streams) {
      stream& other = *entry.second;
      const bool one_is_legacy = (&target == &legacy) != (&other == &legacy);
      if (one_is_legacy && target.blocking() && other.blocking()) next.after.push_back(other.end());
    }
    target.push(std::move(next));
  }

  [[nodiscard]] std::shared_ptr<region> device_range(const void* start, std::size_t size) const {
    std::shared_ptr<region> found = allocations.overlapping(start, size);
    require(found && covers(*found, start, size), CUDA_ERROR_INVALID_VALUE,
            "the range is not inside one device allocation");
    return found;
  }

  void ruin(CUresult code) {
    ruined = code;
    for (const auto& entry : streams) entry.second->abandon();
  }
};

/// Everything but `state` and `pid` is used under `mutex`.
class process {
 public:
  process(std::shared_ptr<state_file> machine, std::vector<std::size_t> devices)
      : state_(std::move(machine)),
        lifeline_(state_->path()),
        record_(&state_->enrol(lifeline_)),
        devices_(std::move(devices)),
        random_(state()->seed) {}

  [[nodiscard]] const state_file& state() const noexcept { return *state_; }
  [[nodiscard]] bool inherited() const noexcept { return pid_ != ::getpid(); }
  [[nodiscard]] std::mutex& mutex() noexcept { return mutex_; }
  [[nodiscard]] int device_count() const noexcept { return static_cast<int>(devices_.size()); }

  [[nodiscard]] std::size_t device(CUdevice ordinal) const {
    require(ordinal >= 0 && ordinal < device_count(), CUDA_ERROR_INVALID_DEVICE);
    return devices_[static_cast<std::size_t>(ordinal)];
  }

  template <class Predicate>
  [[nodiscard]] context* find_context(Predicate wanted) {
    for (auto& entry : contexts_) {
      if (wanted(entry.second)) return &entry.second;
    }
    return nullptr;
  }

  CUcontext retain(CUdevice ordinal) {
    if (!contexts_.contains(ordinal)) {
      const std::size_t index = device(ordinal);
      charge(index, state()->context_bytes);
      record_->contexts |= 1U << index;
      record_->contexts_ever |= 1U << index;
      std::uint64_t users = 0;
      state().for_each_live_process([&](auto& other) { users += other.contexts >> index & 1U; });
      raise_to(state()->devices.at(index).peak_contexts, users);

      context& created = contexts_[ordinal];
      created.ordinal = ordinal;
      created.device = index;
      created.streams.emplace(nullptr, std::make_unique<stream>(true));
    }
    context& primary = contexts_.at(ordinal);
    ++primary.references;
    return primary.handle;
  }

  void release(CUdevice ordinal) {
    const auto found = contexts_.find(ordinal);
    require(found != contexts_.end(), CUDA_ERROR_INVALID_CONTEXT, "the context is not retained");
    if (--found->second.references > 0) return;
    const std::size_t index = found->second.device;
    record_->pinned_bytes -= found->second.registrations.bytes();
    contexts_.erase(found);
    record_->contexts &= ~(1U << index);
    record_->bytes.at(index) = 0;
  }

  void* allocate(context& owner, std::size_t bytes) {
    require(bytes != 0, CUDA_ERROR_INVALID_VALUE);
    std::shared_ptr<region> memory = map_device_memory(bytes);
    charge(owner.device, bytes);
    void* const start = memory->start;
    owner.allocations.add(std::move(memory));
    owner.charges.emplace(start, bytes);
    return start;
  }

  void deallocate(context& owner, const void* start) {
    const auto charged = owner.charges.find(start);
    require(charged != owner.charges.end(), CUDA_ERROR_INVALID_VALUE, "no such allocation");
    require(owner.device_range(start, 1)->in_flight == 0, CUDA_ERROR_ILLEGAL_STATE,
            "the memory is in flight");
    record_->bytes.at(owner.device) -= charged->second;
    owner.allocations.remove(start);
    owner.charges.erase(charged);
  }

  /// A registration, in any context, that shares a byte with the range.
  [[nodiscard]] std::shared_ptr<region> registration(const void* start, std::size_t size) const {
    for (const auto& entry : contexts_) {
      if (auto found = entry.second.registrations.overlapping(start, size)) return found;
    }
    return nullptr;
  }

  void pin(context& owner, void* start, std::size_t size) {
    require(start != nullptr && size != 0, CUDA_ERROR_INVALID_VALUE);
    require(!registration(start, size), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    auto pinned = std::make_shared<region>();
    pinned->start = static_cast<std::byte*>(start);
    pinned->size = size;
    owner.registrations.add(std::move(pinned));
    ++state()->counters.registrations;
    raise_to(state()->counters.peak_pinned_bytes, record_->pinned_bytes += size);
  }

  void unpin(context& owner, void* start) {
    const std::shared_ptr<region> pinned = owner.registrations.overlapping(start, 1);
    require(pinned && pinned->start == start, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED,
            "no registration starts there");
    require(pinned->in_flight == 0, CUDA_ERROR_ILLEGAL_STATE, "the memory is in flight");
    record_->pinned_bytes -= pinned->size;
    owner.registrations.remove(start);
    const auto page = static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
    std::byte* const first_page = pinned->start - reinterpret_cast<std::uintptr_t>(start) % page;
    require(::msync(first_page, 1, MS_ASYNC) == 0, CUDA_ERROR_INVALID_VALUE,
            "the memory was unmapped while registered");
  }

  std::chrono::microseconds next_copy_delay() {
    if (state()->delay_one_in == 0 || random_() % state()->delay_one_in != 0) return {};
    std::uniform_int_distribution<std::int64_t> microseconds(0, state()->copy_delay_us);
    return std::chrono::microseconds(microseconds(random_));
  }

 private:
  void charge(std::size_t index, std::uint64_t bytes) {
    const bool fits = state().exclusively([&] {
      if (bytes > state().available(index)) return false;
      record_->bytes.at(index) += bytes;
      raise_to(state()->devices.at(index).peak_bytes, state().used(index));
      return true;
    });
    if (!fits) ++state()->counters.refused_for_memory;
    require(fits, CUDA_ERROR_OUT_OF_MEMORY);
  }

  std::shared_ptr<state_file> state_;
  opening lifeline_;
  process_state* record_;
  pid_t pid_ = ::getpid();
  std::vector<std::size_t> devices_;
  std::mt19937_64 random_;
  std::mutex mutex_;
  std::map<CUdevice, context> contexts_;
};

}  // namespace simulator
