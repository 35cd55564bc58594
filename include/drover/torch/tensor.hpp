#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <filesystem>
#include <memory>

#include <c10/core/ScalarType.h>
#include <torch/types.h>

#include <drover/arena/arena.hpp>
#include <drover/arena/save.hpp>
#include <drover/arena/shared_tensor.hpp>
#include <drover/arena/tensor_ref.hpp>
#include <drover/arena/writable_tensor.hpp>
#include <drover/io/dtype.hpp>
#include <drover/os/error.hpp>
#include <drover/torch/detail/hooks.hpp>
#include <drover/torch/detail/linkage.hpp>

namespace drover {
namespace detail {

/// LibTorch's name for each dtype, in the enumeration's order.
inline constexpr std::array<c10::ScalarType, dtype_count> scalar_types{
    c10::kBool,     c10::kByte,  c10::kUInt16, c10::kUInt32,       c10::kUInt64,
    c10::kChar,     c10::kShort, c10::kInt,    c10::kLong,         c10::kHalf,
    c10::kBFloat16, c10::kFloat, c10::kDouble, c10::kComplexFloat, c10::kComplexDouble};

}  // namespace detail

/// LibTorch's name for one of drover's element types.
constexpr c10::ScalarType to_scalar_type(dtype type) {
  return detail::scalar_types.at(static_cast<std::size_t>(type));
}

/// drover's name for one of LibTorch's element types. Throws `error` for one that drover's tensors
/// cannot hold, such as an 8-bit float.
inline dtype to_dtype(c10::ScalarType type) {
  const auto* const found = std::ranges::find(detail::scalar_types, type);
  if (found == detail::scalar_types.end()) {
    detail::fail("drover has no dtype for LibTorch's ", c10::toString(type),
                 "; convert the tensor first, with .to(torch::kFloat32) say");
  }
  return static_cast<dtype>(found - detail::scalar_types.begin());
}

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

/// As for an arena's tensor. This one may be on any device.
inline void save_npy(const std::filesystem::path& path, const torch::Tensor& tensor) {
  detail::require_plain(tensor);
  const torch::Tensor values = detail::on_host(tensor);
  save_npy(path, as_ref(values));
}

}  // namespace drover

#ifndef DROVER_SEPARATE_TORCH
#include <drover/torch/impl/tensor.ipp>
#endif
