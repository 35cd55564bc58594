#pragma once

#include <memory>
#include <utility>

#include <drover/arena/ragged_tensor.hpp>
#include <drover/arena/shared_tensor.hpp>
#include <drover/arena/writable_tensor.hpp>
#include <drover/os/linkage.hpp>
#include <drover/pool/detail/wire/serialize.hpp>

// A tensor crosses as its layout and a reference to its block. No element is copied.
namespace drover::detail {

template <>
struct wire<shared_tensor> {
  DROVER_RUNTIME static void write(parcel_writer& out, const shared_tensor& tensor);
  DROVER_RUNTIME static shared_tensor read(parcel_reader& in);
};

template <>
struct wire<writable_tensor> {
  DROVER_RUNTIME static void write(parcel_writer& out, const writable_tensor& tensor);
  DROVER_RUNTIME static writable_tensor read(parcel_reader& in);
};

}  // namespace drover::detail

template <>
struct drover::codec<drover::ragged_tensor> {
  using parts = std::pair<shared_tensor, shared_tensor>;
  static parts encode(const ragged_tensor& rows) { return {rows.values(), rows.offsets()}; }
  static ragged_tensor decode(parts both) {
    return {std::move(both.first), std::move(both.second)};
  }
};

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/pool/detail/wire/impl/serialize_tensors.ipp>
#endif
