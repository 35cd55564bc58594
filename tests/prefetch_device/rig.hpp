#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <thread>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <cuda.h>

#include <drover/device/detail/handles.hpp>
#include <drover/prefetch.hpp>

#include "simulator/machine.hpp"

namespace rig {

inline bool is_simulated() {
  const drover::detail::shared_library driver(drover::detail::cuda_library_name);
  return driver.find<void()>("simulatorReset") != nullptr;
}

/// A stand-in for a framework: a stream, and an allocator that, like LibTorch's, hands memory out
/// again as soon as the host lets go of it.
class framework {
 public:
  struct tensor {
    std::shared_ptr<void> memory{};
    std::size_t bytes = 0;
    bool on_host = false;
  };

  /// What `to_device` takes.
  struct device {
    using tensor = framework::tensor;
    framework* of;

    [[nodiscard]] int ordinal() const { return of->ordinal_; }
    [[nodiscard]] CUstream stream() const { return of->stream_.get(); }
    [[nodiscard]] tensor allocate(drover::dtype type, const drover::shape& sizes) const {
      return of->allocate(drover::detail::dense_bytes(type, sizes));
    }
    static void* address(const tensor& allocated) { return allocated.memory.get(); }
    static tensor wrap(const drover::batch_tensor& host) {
      return {.memory = {std::make_shared<drover::batch_tensor>(host), host.data()},
              .bytes = host.nbytes(),
              .on_host = true};
    }
  };

  /// Room is set aside for `readable` numbers to be read back.
  explicit framework(std::size_t readable, int ordinal = 0)
      : ordinal_(ordinal),
        context_(ordinal),
        results_(readable),
        pin_(context_, results_.data(), std::span(results_).size_bytes()),
        stream_(context_) {}

  template <class Range>
  auto receive(Range batches) {
    return drover::to_device(std::move(batches), device{this});
  }

  [[nodiscard]] const drover::detail::gpu_stream& stream() const { return stream_; }

  /// Keeps the stream busy, as a slow kernel does.
  void stall(std::chrono::microseconds delay) const {
    if (simulated_) {
      simulator::launch(stream_.get(), {.delay = delay});
      return;
    }
    const auto scope = context_.enter();
    const CUhostFn sleep = [](void* data) {
      using time = std::chrono::microseconds;
      std::this_thread::sleep_for(*std::unique_ptr<time>(static_cast<time*>(data)));
    };
    REQUIRE(CUDA_DRIVER(cuLaunchHostFunc)(stream_.get(), sleep, new auto(delay)) == CUDA_SUCCESS);
  }

  /// Queues a read of a tensor of int64, as a kernel would make.
  void read(const tensor& from) {
    const std::size_t count = from.bytes / sizeof(std::int64_t);
    if (count == 0) return;
    if (read_ + count > results_.size()) FAIL("more was read than was expected");
    const auto scope = context_.enter();
    const CUresult result =
        read_back_(&results_[read_], reinterpret_cast<CUdeviceptr>(from.memory.get()), from.bytes,
                   stream_.get());
    if (result != CUDA_SUCCESS) FAIL("a read failed with " << result);
    read_ += count;
  }

  /// All that the reads saw.
  [[nodiscard]] std::vector<std::int64_t> seen() const {
    stream_.drain();
    return {results_.begin(), results_.begin() + static_cast<std::ptrdiff_t>(read_)};
  }

  tensor allocate(std::size_t bytes) {
    std::vector<void*>& cached = cache_[bytes];
    if (cached.empty()) cached.push_back(allocations_.emplace_back(context_, bytes).data());
    void* const memory = cached.back();
    cached.pop_back();
    return {.memory = {memory, [&cached](void* freed) { cached.push_back(freed); }},
            .bytes = bytes};
  }

 private:
  int ordinal_;
  bool simulated_ = is_simulated();
  decltype(&cuMemcpyDtoHAsync) read_back_ = CUDA_DRIVER(cuMemcpyDtoHAsync);
  drover::detail::gpu_context context_;
  std::vector<drover::detail::device_allocation> allocations_;
  std::map<std::size_t, std::vector<void*>> cache_;
  std::vector<std::int64_t> results_;
  std::size_t read_ = 0;
  drover::detail::host_registration pin_;
  drover::detail::gpu_stream stream_;
};

static_assert(drover::batch_device<framework::device>);

}  // namespace rig
