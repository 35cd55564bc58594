#pragma once

#include <cstddef>
#include <span>

#include <drover/arena/tensor_ref.hpp>
#include <drover/io/dtype.hpp>
#include <drover/io/shape.hpp>
#include <drover/os/error.hpp>

namespace drover {

/// One of the tensors that make up a sample: its inputs, say, or its label.
struct field {
  /// That of its elements.
  dtype type = dtype::float32;
  /// The shape in one sample, so without the batch dimension. Where it varies, the largest that it
  /// can be.
  shape sample_shape{};
  /// Keeps the field in host memory when the batch goes to a device.
  bool on_host = false;
};

/// Writable views of the fields of a sample or a batch, valid during the call that receives them.
using field_refs = std::span<mutable_tensor_ref>;

namespace detail {

/// The field that `user` asks for by number.
inline field& field_at(std::span<field> fields, std::size_t index, const char* user) {
  if (index >= fields.size()) {
    fail(user, " names field ", index, ", but the source has ", fields.size(),
         "; fields count from 0");
  }
  return fields[index];
}

}  // namespace detail
}  // namespace drover
