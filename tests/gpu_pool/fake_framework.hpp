#pragma once

// As much of a tensor framework as the pool can tell from LibTorch, over the driver API: a caching
// allocator with a cap and statistics, and libraries that allocate around it.

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <vector>

#include <drover/device/detail/handles.hpp>
#include <drover/os/this_process.hpp>
#include <drover/pool/detail/wire/framework.hpp>

namespace fake {

/// Set this to make the framework a CPU-only build.
inline constexpr const char* cpu_only_variable = "FAKE_FRAMEWORK_CPU_ONLY";

class over_cap : public std::runtime_error {
 public:
  over_cap() : std::runtime_error("the allocator's cap is exceeded") {}
};

class library_error : public std::runtime_error {
 public:
  library_error() : std::runtime_error("CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate") {}
};

/// Thread-safe.
class framework {
 public:
  static framework& get() { return drover::detail::process_wide<framework>(); }

  static void install() {
    drover::detail::framework() = {
        .built_for_cuda = [] { return std::getenv(cpu_only_variable) == nullptr; },
        .classify = classify,
        .begin_device_task = [](std::uint64_t cap) { get().begin(cap); },
        .end_device_task = [] { get().end(); },
        .device_memory = [] { return get().use(); }};
  }

  /// Memory that stays cached until the task ends.
  void allocate(std::uint64_t bytes) { take(bytes, cached_); }

  /// Memory that stays until the process ends, like a model in a worker's state.
  void keep(std::uint64_t bytes) { take(bytes, kept_); }

  /// Memory that the allocator knows nothing of, until the process ends.
  void start_library(std::uint64_t bytes) try {
    const std::scoped_lock lock(mutex_);
    if (!workspace_) workspace_.emplace(context(), bytes);
  } catch (const drover::detail::cuda_error&) {
    throw library_error();
  }

 private:
  using blocks = std::vector<drover::detail::device_allocation>;

  static drover::detail::fault classify(const std::exception& thrown) {
    using drover::detail::fault;
    if (const auto* failed = dynamic_cast<const drover::detail::cuda_error*>(&thrown)) {
      return failed->code() == CUDA_ERROR_OUT_OF_MEMORY ? fault::device_memory : fault::device;
    }
    if (dynamic_cast<const over_cap*>(&thrown) != nullptr) return fault::device_memory;
    if (dynamic_cast<const library_error*>(&thrown) != nullptr)
      return fault::probable_device_memory;
    return fault::none;
  }

  const drover::detail::gpu_context& context() {
    return context_ ? *context_ : context_.emplace(0);
  }

  void take(std::uint64_t bytes, blocks& into) {
    const std::scoped_lock lock(mutex_);
    if (cap_ != 0 && use_.now + bytes > cap_) throw over_cap();
    into.emplace_back(context(), bytes);
    use_.now += bytes;
    use_.peak = std::max(use_.peak, use_.now);
  }

  void begin(std::uint64_t cap) {
    const std::scoped_lock lock(mutex_);
    context();
    cap_ = cap;
    use_.peak = use_.now;
  }

  void end() {
    const std::scoped_lock lock(mutex_);
    if (!context_) return;
    drover::detail::gpu_event(*context_).wait();
    for (const auto& block : cached_) use_.now -= block.size();
    cached_.clear();
  }

  drover::detail::allocator_use use() {
    const std::scoped_lock lock(mutex_);
    return use_;
  }

  std::mutex mutex_;
  std::optional<drover::detail::gpu_context> context_;
  std::optional<drover::detail::device_allocation> workspace_;
  blocks cached_;
  blocks kept_;
  std::uint64_t cap_ = 0;
  drover::detail::allocator_use use_;
};

}  // namespace fake
