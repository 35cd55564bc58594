#pragma once

#include <memory>

#include <torch/types.h>

#include <drover/arena/arena.hpp>
#include <drover/arena/shared_tensor.hpp>
#include <drover/arena/tensor_ref.hpp>
#include <drover/arena/writable_tensor.hpp>
#include <drover/torch/detail/hooks.hpp>
#include <drover/torch/detail/linkage.hpp>
#include <drover/torch/dtype.hpp>

namespace drover {
namespace detail {

/// A LibTorch tensor over the elements of `tensor`, with a storage of its own that reaches no
/// further than they do and holds `owner`.
DROVER_TORCH_RUNTIME torch::Tensor torch_view(const tensor_ref& tensor,
                                              std::shared_ptr<const void> owner);

/// Throws `error` unless `tensor` is a plain array of elements, on any device.
DROVER_TORCH_RUNTIME void require_plain(const torch::Tensor& tensor);

/// The values of a plain tensor where `as_ref` can read them. It copies only if it must.
inline torch::Tensor on_host(const torch::Tensor& tensor) {
  return tensor.detach().cpu().resolve_conj().resolve_neg().contiguous();
}

/// Copies the values of a plain tensor, in row-major order, to `tensor.nbytes()` bytes at `to`.
DROVER_TORCH_RUNTIME void copy_to_host(const torch::Tensor& tensor, void* to);

}  // namespace detail

/// Views a tensor with no copy. The result, and any view of it, keeps the memory alive.
///
/// The memory is read-only, which LibTorch cannot express: an in-place operation faults, and in a
/// task fails that task. `clone()` gives a tensor that you may write.
[[nodiscard]] inline torch::Tensor as_torch(const shared_tensor& tensor) {
  return detail::torch_view(tensor, detail::tensor_access::owner_of(tensor));
}

/// Views a tensor with no copy, for writing until it is frozen. The result keeps the memory alive.
[[nodiscard]] inline torch::Tensor as_torch(const writable_tensor& tensor) {
  return detail::torch_view(tensor, detail::tensor_access::owner_of(tensor));
}

/// Borrows a CPU tensor's elements, to save them say. Throws `error` if they cannot be read in
/// place.
[[nodiscard]] DROVER_TORCH_RUNTIME tensor_ref as_ref(const torch::Tensor& tensor);
void as_ref(const torch::Tensor&&) = delete;  // The result would outlive its memory: name it first.

/// A contiguous, frozen copy in `memory` of a tensor on any device.
[[nodiscard]] DROVER_TORCH_RUNTIME shared_tensor to_shared(const arena& memory,
                                                           const torch::Tensor& tensor);

}  // namespace drover

#ifndef DROVER_SEPARATE_TORCH
#include <drover/torch/impl/tensor.ipp>
#endif
