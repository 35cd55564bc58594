#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include <drover/os/error.hpp>
#include <drover/torch/tensor.hpp>

namespace drover::detail {

torch::Tensor torch_view(const tensor_ref& tensor, std::shared_ptr<const void> owner) {
  const auto options = torch::TensorOptions(to_scalar_type(tensor.dtype()));
  if (tensor.numel() == 0) return torch::empty(tensor.shape(), options);
  // LibTorch has no read-only tensor.
  void* const data = const_cast<std::byte*>(tensor.data());
  return torch::from_blob(
      data, tensor.shape(), tensor.strides(), [held = std::move(owner)](void* /*data*/) {},
      options);
}

void require_plain(const torch::Tensor& tensor) {
  if (!tensor.defined()) fail("the torch::Tensor is undefined; check defined() first");
  if (tensor.is_nested()) fail("a nested tensor has no single shape; unbind() it first");
  if (tensor.layout() != torch::kStrided) fail("the tensor is not dense; use to_dense() first");
  if (tensor.is_quantized()) fail("the tensor is quantized; use dequantize() first");
  if (tensor.is_meta()) fail("a meta tensor has no elements; use one on a real device");
}

void copy_to_host(const torch::Tensor& tensor, void* to) {
  if (tensor.numel() == 0) return;
  torch::from_blob(to, tensor.sizes(), tensor.scalar_type()).copy_(tensor.detach());
}

}  // namespace drover::detail

namespace drover {

tensor_ref as_ref(const torch::Tensor& tensor) {
  detail::require_plain(tensor);
  if (!tensor.is_cpu()) detail::fail("the tensor is on ", tensor.device(), "; use cpu() first");
  if (tensor.is_conj() || tensor.is_neg()) {
    detail::fail("the tensor's signs are still pending; use resolve_conj().resolve_neg() first");
  }
  return {tensor.const_data_ptr(), to_dtype(tensor.scalar_type()), tensor.sizes().vec(),
          tensor.strides().vec()};
}

shared_tensor to_shared(const arena& memory, const torch::Tensor& tensor) {
  detail::require_plain(tensor);
  const writable_tensor copy =
      memory.allocate(to_dtype(tensor.scalar_type()), tensor.sizes().vec());
  detail::copy_to_host(tensor, copy.data());
  return copy.freeze();
}

}  // namespace drover
