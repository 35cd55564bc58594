#pragma once

// What the simulated CUDA driver keeps for one process on one device.

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <memory>
#include <utility>

#include <cuda.h>

#include "simulator/capture.hpp"
#include "simulator/refusal.hpp"
#include "simulator/stream.hpp"

namespace simulator {

/// Handles are numbers that are never reused, so a stale one is always recognised.
inline std::atomic<std::uintptr_t> next_handle{0x100};

template <class Handle>
Handle new_handle() {
  return reinterpret_cast<Handle>(next_handle++);  // NOLINT(performance-no-int-to-ptr)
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
  captured_point captured{};

  /// For the host to wait for, or ask about.
  [[nodiscard]] const point& outside_capture() const {
    if (const auto active = captured.in.lock()) active->forbid(true, CUDA_ERROR_CAPTURED_EVENT);
    return recorded;
  }
};

/// A primary context, and all that dies with it.
struct context {
  CUcontext handle = new_handle<CUcontext>();
  CUdevice ordinal = 0;
  std::size_t device = 0;
  int references = 0;
  std::atomic<CUresult> ruined = CUDA_SUCCESS;
  region_set allocations;
  std::map<const void*, std::uint64_t> charges;
  region_set registrations;
  std::map<CUevent, event> events;
  capture_set captures;
  std::map<const void*, std::shared_ptr<const graph>> graphs;  ///< instantiated or not
  std::map<CUstream, std::unique_ptr<stream>> streams;         ///< null is the default stream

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

  /// The end of a stream, for the host to wait for, or ask about.
  [[nodiscard]] point end_of(CUstream wanted) {
    const stream& target = find_stream(wanted);
    if (const auto active = captures.of(target)) {
      active->forbid(true, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
    return target.end();
  }

  /// Queues `next` behind whatever the default stream's implicit synchronisation demands, unless it
  /// is captured.
  void enqueue(CUstream wanted, operation next) {
    stream& target = find_stream(wanted);
    if (const auto active = captures.of(target)) return active->add(target, std::move(next));
    stream& legacy = find_stream(nullptr);
    if (&target == &legacy) captures.forbid_blocking();
    for (const auto& entry : streams) {
      stream& other = *entry.second;
      const bool one_is_legacy = (&target == &legacy) != (&other == &legacy);
      if (one_is_legacy && target.blocking() && other.blocking()) next.after.push_back(other.end());
    }
    target.push(std::move(next));
  }

  void record(CUevent wanted, CUstream on) {
    event& target = find_event(wanted);
    const stream& source = find_stream(on);
    if (source.blocking()) enqueue(on, {});
    const auto active = captures.of(source);
    target.recorded = source.end();
    target.captured = {active, active ? active->members.at(&source) : ancestry()};
  }

  /// A stream that waits for a captured event joins the capture.
  void await(CUstream on, CUevent wanted) {
    const event& awaited = find_event(wanted);
    const stream& waiter = find_stream(on);
    const auto own = captures.of(waiter);
    if (const auto theirs = awaited.captured.in.lock()) {
      theirs->forbid(&waiter == &find_stream(nullptr), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
      theirs->forbid(own && own != theirs, CUDA_ERROR_STREAM_CAPTURE_MERGE);
      return theirs->join(waiter, awaited.captured.after);
    }
    if (own) own->forbid(awaited.recorded.of != nullptr, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    enqueue(on, {.after = {awaited.recorded}});
  }

  [[nodiscard]] const std::shared_ptr<const graph>& find_graph(const void* wanted) const {
    const auto found = graphs.find(wanted);
    require(found != graphs.end(), CUDA_ERROR_INVALID_VALUE, "no such graph in this context");
    return found->second;
  }

  /// Runs a graph's operations again, on the addresses that they were captured with.
  void replay(CUstream on, const std::shared_ptr<const graph>& recorded) {
    for (const operation& each : *recorded) {
      for (const auto& used : each.uses) {
        require(allocations.overlapping(used->start, 1) == used ||
                    registrations.overlapping(used->start, 1) == used,
                CUDA_ERROR_ILLEGAL_ADDRESS, "the graph uses memory that was freed");
      }
      enqueue(on, each);
    }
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

}  // namespace simulator
