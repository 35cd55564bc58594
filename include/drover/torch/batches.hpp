#pragma once

#include <cstddef>
#include <exception>
#include <memory>
#include <tuple>
#include <utility>
#include <vector>

#include <ATen/Context.h>
#include <c10/core/Stream.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/types.h>

#ifdef DROVER_TORCH_CUDA
#include <c10/cuda/CUDAStream.h>
#endif

#include <drover/os/error.hpp>
#include <drover/prefetch/batch.hpp>
#include <drover/prefetch/batch_range.hpp>
#include <drover/prefetch/field.hpp>
#include <drover/prefetch/to_device.hpp>
#include <drover/torch/device.hpp>
#include <drover/torch/tensor.hpp>

namespace drover {

/// Views one field of a batch with no copy. The result may be written to, and it and its views keep
/// the memory alive.
[[nodiscard]] inline torch::Tensor as_torch(const batch_tensor& tensor) {
  return detail::torch_view(tensor, detail::tensor_access::owner_of(tensor));
}

namespace detail {

#ifdef DROVER_TORCH_CUDA

/// LibTorch's caching allocator, and the calling thread's current stream.
class torch_cuda_device {
 public:
  using tensor = torch::Tensor;

  explicit torch_cuda_device(torch::Device device) : device_(device) {
    at::globalContext().lazyInitDevice(torch::kCUDA);
    if (!device_.has_index()) device_ = c10::impl::VirtualGuardImpl(torch::kCUDA).getDevice();
  }

  [[nodiscard]] c10::Stream current_stream() const {
    return c10::impl::VirtualGuardImpl(torch::kCUDA).getStream(device_);
  }

  [[nodiscard]] int ordinal() const noexcept { return device_.index(); }
  [[nodiscard]] CUstream stream() const { return c10::cuda::CUDAStream(current_stream()).stream(); }
  [[nodiscard]] tensor allocate(dtype type, const shape& sizes) const {
    return torch::empty(sizes, torch::TensorOptions(device_).dtype(to_scalar_type(type)));
  }
  [[nodiscard]] static void* address(const tensor& allocated) { return allocated.data_ptr(); }
  /// A copy, because LibTorch would read the pinned ring late in `to(device,
  /// /*non_blocking=*/true)`.
  [[nodiscard]] static tensor wrap(const batch_tensor& host) { return as_torch(host).clone(); }

 private:
  torch::Device device_;
};

static_assert(batch_device<torch_cuda_device>);

#endif

/// A pass's batches as lists of tensors on `device`.
inline batch_range<std::vector<torch::Tensor>> torch_batches(std::unique_ptr<cursor> pass,
                                                             torch::Device device) {
  if (device.is_cuda()) {
#ifdef DROVER_TORCH_CUDA
    if (!at::hasCUDA()) {
      fail("cannot send batches to ", device, ": LibTorch finds no CUDA driver or device; ",
           "check `nvidia-smi -L` and CUDA_VISIBLE_DEVICES");
    }
    const torch_cuda_device cuda(device);
    const auto courier = std::make_shared<device_courier<torch_cuda_device>>(cuda);
    return range_access::make(std::move(pass), [cuda, courier](cursor& at) {
      std::vector<torch::Tensor> tensors = courier->next(at).fields;
      // The stream may have changed since a tensor was allocated.
      for (const torch::Tensor& each : tensors) {
        if (each.is_cuda()) each.record_stream(cuda.current_stream());
      }
      return tensors;
    });
#else
    fail("cannot send batches to ", device, ": this program was built without CUDA ",
         "LibTorch; link drover::torch against a CUDA build");
#endif
  }
  return range_access::make(std::move(pass), [device](cursor& at) {
    const batch_outcome outcome = at.take();
    if (outcome.failure) std::rethrow_exception(outcome.failure);
    std::vector<torch::Tensor> tensors;
    tensors.reserve(outcome.batch.fields.size());
    for (const batch_tensor& each : outcome.batch.fields) {
      const bool stays = device.is_cpu() || at.line().steps().fields()[tensors.size()].on_host;
      tensors.push_back(stays ? as_torch(each) : as_torch(each).to(device));
    }
    return tensors;
  });
}

}  // namespace detail

/// The batches as tuples of `torch::Tensor`s on `device`, one for each field. Those marked
/// `on_host` stay on the CPU. The result owns the range, and the tensors own their memory.
///
/// On the CPU nothing is copied. To a CUDA device batches go as `to_device` sends them, ready for
/// the stream that is current when the loop reads them. Throws `error` if the device is missing.
template <std::size_t Fields>
[[nodiscard]] auto as_torch(batch_range<batch<Fields>> batches,
                            torch::Device device = torch_device()) {
  return detail::range_access::map(
      detail::torch_batches(detail::range_access::release(std::move(batches)), device),
      [](std::vector<torch::Tensor> fields) {
        return [&]<std::size_t... F>(std::index_sequence<F...>) {
          return std::make_tuple(std::move(fields[F])...);
        }(std::make_index_sequence<Fields>{});
      });
}

}  // namespace drover
