#pragma once

// What the simulated CUDA driver keeps for one process.

#include <sys/mman.h>
#include <unistd.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <utility>
#include <vector>

#include <cuda.h>

#include "simulator/context.hpp"
#include "simulator/state.hpp"

namespace simulator {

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

  [[nodiscard]] std::unique_ptr<stream> make_stream(bool blocking) {
    return std::make_unique<stream>(blocking, state()->lazy_streams ? &backlog_ : nullptr);
  }

  CUcontext retain(CUdevice ordinal) {
    if (!contexts_.contains(ordinal)) {
      const std::size_t index = device(ordinal);
      require(!state()->devices.at(index).refuses_second_process || users_of(index) == 0,
              CUDA_ERROR_DEVICE_UNAVAILABLE);
      charge(index, state()->context_bytes);
      record_->contexts |= 1U << index;
      record_->contexts_ever |= 1U << index;
      raise_to(state()->devices.at(index).peak_contexts, users_of(index));

      context& created = contexts_[ordinal];
      created.ordinal = ordinal;
      created.device = index;
      created.streams.emplace(nullptr, make_stream(true));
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
  [[nodiscard]] std::uint64_t users_of(std::size_t index) const {
    std::uint64_t users = 0;
    state().for_each_live_process([&](auto& other) { users += other.contexts >> index & 1U; });
    return users;
  }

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
  backlog backlog_;
  std::map<CUdevice, context> contexts_;
};

}  // namespace simulator
