#pragma once

#include <cstddef>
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

/// The batches as tuples of `convert(tensor, field number)`.
template <std::size_t Fields, class Tensor, class Convert>
auto as_tuples(batch_range<batch<Fields, Tensor>> batches, Convert convert) {
  return range_access::map(std::move(batches),
                           [convert = std::move(convert)](const batch<Fields, Tensor>& fields) {
                             return [&]<std::size_t... F>(std::index_sequence<F...>) {
                               return std::make_tuple(convert(fields[F], F)...);
                             }(std::make_index_sequence<Fields>{});
                           });
}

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

}  // namespace detail

/// The batches as tuples of `torch::Tensor`s on `device`, one for each field. Those marked
/// `on_host` stay on the CPU. The result owns the range, and the tensors own their memory.
///
/// On the CPU nothing is copied. To a CUDA device batches go as `to_device` sends them, ready for
/// the stream that is current when the loop reads them. Throws `error` if the device is missing.
template <std::size_t Fields>
[[nodiscard]] auto as_torch(batch_range<batch<Fields>> batches,
                            torch::Device device = torch_device()) {
  if (device.is_cuda()) {
#ifdef DROVER_TORCH_CUDA
    if (!at::hasCUDA()) {
      detail::fail("cannot send batches to ", device, ": LibTorch finds no CUDA driver or device; ",
                   "check `nvidia-smi -L` and CUDA_VISIBLE_DEVICES");
    }
    const detail::torch_cuda_device cuda(device);
    return detail::as_tuples(to_device(std::move(batches), cuda),
                             [cuda](const torch::Tensor& tensor, std::size_t /*field*/) {
                               // The stream may have changed since the tensor was allocated.
                               if (tensor.is_cuda()) tensor.record_stream(cuda.current_stream());
                               return tensor;
                             });
#else
    detail::fail("cannot send batches to ", device, ": this program was built without CUDA ",
                 "LibTorch; link drover::torch against a CUDA build");
#endif
  }
  std::vector<field> fields = detail::range_access::fields(batches);
  return detail::as_tuples(std::move(batches), [device, fields = std::move(fields)](
                                                   const batch_tensor& tensor, std::size_t f) {
    return device.is_cpu() || fields[f].on_host ? as_torch(tensor) : as_torch(tensor).to(device);
  });
}

}  // namespace drover
