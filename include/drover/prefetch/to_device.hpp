#pragma once

#ifdef DROVER_WITH_CUDA

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include <cuda.h>

#include <drover/io/dtype.hpp>
#include <drover/io/shape.hpp>
#include <drover/prefetch/batch.hpp>
#include <drover/prefetch/batch_range.hpp>
#include <drover/prefetch/detail/uploader.hpp>

namespace drover {

/// A framework's side of a CUDA device. Its members are called on the consumer's thread.
///
/// `allocate` gives a contiguous tensor in the device's primary context. As with a caching
/// allocator, its memory need only be free once the work now in `stream()` is done.
template <class Device>
concept batch_device =
    std::move_constructible<Device> && std::semiregular<typename Device::tensor> &&
    requires(Device& device, dtype type, const shape& sizes, Device::tensor& tensor,
             const batch_tensor& host) {
      { device.ordinal() } -> std::convertible_to<int>;
      { device.stream() } -> std::convertible_to<CUstream>;
      { device.allocate(type, sizes) } -> std::same_as<typename Device::tensor>;
      { device.address(tensor) } -> std::convertible_to<void*>;
      { device.wrap(host) } -> std::same_as<typename Device::tensor>;
    };

namespace detail {

/// Delivers one pass to a device. It sends each batch one step early if it can, so that the copy
/// overlaps the work on the batch before.
template <batch_device Device>
class device_courier {
 public:
  struct result {
    std::vector<typename Device::tensor> fields;
    std::shared_ptr<const std::vector<std::int64_t>> samples;
  };

  explicit device_courier(Device device) : device_(std::move(device)) {}
  device_courier(const device_courier&) = delete;
  device_courier& operator=(const device_courier&) = delete;

  ~device_courier() {
    // The consumer's stream never waited for this copy, so its memory must not be reused yet.
    if (ahead_ && ahead_->landed != nullptr) link_->drain();
  }

  result next(cursor& pass) {
    if (!ahead_) ahead_ = send(pass);
    std::optional<parcel> following;
    if (pass.has_ready()) following = send(pass);
    parcel current = *std::exchange(ahead_, std::move(following));
    if (current.failure) std::rethrow_exception(current.failure);
    try {
      current.landed->hold_back(device_.stream());
    } catch (...) {
      link_->drain();
      throw;
    }
    return *std::move(current.tensors);
  }

 private:
  struct parcel {
    std::optional<result> tensors;
    const gpu_event* landed = nullptr;
    std::exception_ptr failure;
  };

  /// A failure is kept for its batch's turn.
  parcel send(cursor& pass) {
    batch_outcome outcome = pass.take();
    if (outcome.failure) return {.tensors = {}, .landed = nullptr, .failure = outcome.failure};
    std::vector<typename Device::tensor> tensors(outcome.batch.fields.size());
    try {
      if (!link_) link_ = uploader::of(pass.line(), device_.ordinal());
      std::vector<void*> addresses(tensors.size());
      for (std::size_t f = 0; f != tensors.size(); ++f) {
        const batch_tensor& host = outcome.batch.fields[f];
        const bool stays = pass.line().steps().fields()[f].on_host;
        tensors[f] = stays ? device_.wrap(host) : device_.allocate(host.dtype(), host.shape());
        if (!stays) addresses[f] = device_.address(tensors[f]);
      }
      const gpu_event& landed =
          link_->send(std::move(outcome.batch.fields), addresses, device_.stream());
      return {.tensors = result{std::move(tensors), std::move(outcome.batch.samples)},
              .landed = &landed,
              .failure = nullptr};
    } catch (...) {
      if (link_) link_->drain();  // some of the copies may have been queued
      return {.tensors = {}, .landed = nullptr, .failure = std::current_exception()};
    }
  }

  Device device_;
  std::shared_ptr<uploader> link_;
  std::optional<parcel> ahead_;
};

}  // namespace detail

/// The same batches as tensors of `device`. Each is ready for whatever `device.stream()` is given
/// after the loop receives it. Fields marked `on_host` go through `device.wrap` instead.
///
/// The queue's ring is pinned at the first batch, and stays so for the queue's life. A failure of
/// CUDA or of `allocate` is thrown when its batch is read.
///
/// If the driver refuses to pin the ring, or a batch lies outside it, the copy is from pageable
/// memory. A later loop on the CPU gets views of the pinned ring, which it must not copy with
/// `non_blocking`.
template <std::size_t Fields, batch_device Device>
[[nodiscard]] batch_range<batch<Fields, typename Device::tensor>> to_device(
    batch_range<batch<Fields>> batches, Device device) {
  auto courier = std::make_shared<detail::device_courier<Device>>(std::move(device));
  return detail::range_access::make(detail::range_access::release(std::move(batches)),
                                    [courier = std::move(courier)](detail::cursor& pass) {
                                      auto [fields, samples] = courier->next(pass);
                                      return detail::batch_access::make<Fields>(std::move(fields),
                                                                                std::move(samples));
                                    });
}

}  // namespace drover

#endif
