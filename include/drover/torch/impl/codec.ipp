#pragma once

#include <cstdint>
#include <cstring>
#include <span>

#include <drover/arena/arena.hpp>
#include <drover/arena/writable_tensor.hpp>
#include <drover/os/error.hpp>
#include <drover/torch/codec.hpp>

namespace drover::detail {

torch::Tensor unpack_by_value(const packed_tensor& packed) {
  if (packed.type == c10::ScalarType::Undefined) return {};
  const auto bytes = packed.large ? packed.large->values<std::uint8_t>() : std::span(packed.small);
  torch::Tensor tensor = torch::empty(packed.sizes, packed.type);
  if (bytes.size() != tensor.nbytes()) {
    fail("a tensor of ", tensor.nbytes(), " bytes arrived with ", bytes.size());
  }
  if (!bytes.empty()) std::memcpy(tensor.mutable_data_ptr(), bytes.data(), bytes.size());
  return tensor;
}

}  // namespace drover::detail

namespace drover {

detail::packed_tensor codec<torch::Tensor>::encode(const torch::Tensor& tensor) {
  detail::packed_tensor packed;
  if (!tensor.defined()) return packed;
  if (const auto* table = detail::tensor_references::active(); table && table->index_of) {
    packed.sizes = {table->index_of(tensor)};
    return packed;
  }
  detail::require_plain(tensor);
  packed.type = tensor.scalar_type();
  packed.sizes = tensor.sizes().vec();
  if (tensor.nbytes() <= most_in_message) {
    packed.small.resize(tensor.nbytes());
    detail::copy_to_host(tensor, packed.small.data());
  } else {
    const writable_tensor bytes =
        arena().allocate<std::uint8_t>({static_cast<std::int64_t>(tensor.nbytes())});
    detail::copy_to_host(tensor, bytes.data());
    packed.large = bytes.freeze();
  }
  return packed;
}

torch::Tensor codec<torch::Tensor>::decode(const detail::packed_tensor& packed) {
  const auto* const table = detail::tensor_references::active();
  return table && table->unpack ? table->unpack(packed) : detail::unpack_by_value(packed);
}

}  // namespace drover
