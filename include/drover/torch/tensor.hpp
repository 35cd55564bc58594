#pragma once

#include <cstddef>
#include <utility>

#include <torch/types.h>

#include <drover/arena/arena.hpp>
#include <drover/arena/shared_tensor.hpp>
#include <drover/arena/tensor_ref.hpp>
#include <drover/arena/writable_tensor.hpp>
#include <drover/os/error.hpp>
#include <drover/torch/detail/hooks.hpp>
#include <drover/torch/dtype.hpp>

namespace drover {
namespace detail {

/// A LibTorch tensor over the elements of `tensor`, with a storage of its own that reaches no
/// further than they do and holds `owner`.
template <class Owner>
torch::Tensor torch_view(const tensor_ref& tensor, Owner owner) {
  const auto options = torch::TensorOptions(to_scalar_type(tensor.dtype()));
  if (tensor.numel() == 0) return torch::empty(tensor.shape(), options);
  // LibTorch has no read-only tensor.
  void* const data = const_cast<std::byte*>(tensor.data());
  return torch::from_blob(
      data, tensor.shape(), tensor.strides(), [held = std::move(owner)](void* /*data*/) {},
      options);
}

/// Throws `error` unless `tensor` is a plain array of elements, on any device.
inline void require_plain(const torch::Tensor& tensor) {
  if (!tensor.defined()) fail("the torch::Tensor is undefined; check defined() first");
  if (tensor.is_nested()) fail("a nested tensor has no single shape; unbind() it first");
  if (tensor.layout() != torch::kStrided) fail("the tensor is not dense; use to_dense() first");
  if (tensor.is_quantized()) fail("the tensor is quantized; use dequantize() first");
  if (tensor.is_meta()) fail("a meta tensor has no elements; use one on a real device");
}

/// Copies the values of a plain tensor, in row-major order, to `tensor.nbytes()` bytes at `to`.
inline void copy_to_host(const torch::Tensor& tensor, void* to) {
  if (tensor.numel() == 0) return;
  torch::from_blob(to, tensor.sizes(), tensor.scalar_type()).copy_(tensor.detach());
}

}  // namespace detail

/// Views a tensor with no copy. The result, and any view of it, keeps the memory alive.
///
/// The memory is read-only, which LibTorch cannot express: an in-place operation faults, and in a
/// task fails that task. `clone()` gives a tensor that you may write.
[[nodiscard]] inline torch::Tensor as_torch(const shared_tensor& tensor) {
  return detail::torch_view(tensor, tensor);
}

/// Views a tensor with no copy, for writing until it is frozen. The result keeps the memory alive.
[[nodiscard]] inline torch::Tensor as_torch(const writable_tensor& tensor) {
  return detail::torch_view(tensor, tensor);
}

/// Borrows a CPU tensor's elements, to save them say. Throws `error` if they cannot be read in
/// place.
[[nodiscard]] inline tensor_ref as_ref(const torch::Tensor& tensor) {
  detail::require_plain(tensor);
  if (!tensor.is_cpu()) detail::fail("the tensor is on ", tensor.device(), "; use cpu() first");
  if (tensor.is_conj() || tensor.is_neg()) {
    detail::fail("the tensor's signs are still pending; use resolve_conj().resolve_neg() first");
  }
  return {tensor.const_data_ptr(), to_dtype(tensor.scalar_type()), tensor.sizes().vec(),
          tensor.strides().vec()};
}
void as_ref(const torch::Tensor&&) = delete;  // The result would outlive its memory: name it first.

/// A contiguous, frozen copy in `memory` of a tensor on any device.
[[nodiscard]] inline shared_tensor to_shared(const arena& memory, const torch::Tensor& tensor) {
  detail::require_plain(tensor);
  const writable_tensor copy =
      memory.allocate(to_dtype(tensor.scalar_type()), tensor.sizes().vec());
  detail::copy_to_host(tensor, copy.data());
  return copy.freeze();
}

}  // namespace drover
