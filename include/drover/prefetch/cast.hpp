#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstring>
#include <span>
#include <type_traits>

#include <drover/generator.hpp>
#include <drover/io/dtype.hpp>
#include <drover/os/error.hpp>
#include <drover/prefetch/detail/convert.hpp>
#include <drover/prefetch/field.hpp>
#include <drover/prefetch/transform.hpp>

namespace drover {
namespace detail {

/// Converts `count` elements where they lie; there is room for them in the wider type.
template <class To, class From>
void convert_in_place(std::byte* data, std::size_t count) noexcept {
  // A fixed block lets -O2 vectorise. Widening goes from the back, so as to overwrite only what it
  // has read.
  constexpr std::size_t block = 256;
  std::array<From, block> from{};
  std::array<To, block> to{};
  for (std::size_t done = 0; done < count; done += block) {
    const std::size_t size = std::min(block, count - done);
    const std::size_t first = sizeof(To) > sizeof(From) ? count - done - size : done;
    std::memcpy(from.data(), data + (first * sizeof(From)), size * sizeof(From));
    for (std::size_t i = 0; i != block; ++i) to[i] = convert<To>(from[i]);
    std::memcpy(data + (first * sizeof(To)), to.data(), size * sizeof(To));
  }
}

}  // namespace detail

/// Converts one field to `T`. Floating-point numbers become integers by truncation, and saturate.
template <detail::real_element T>
struct cast {
  /// Which field to convert, from 0.
  std::size_t field = 0;

  /// Gives the field its new dtype. Throws `error` if it does not exist or is complex.
  void describe(std::span<drover::field> fields) const {
    dtype& type = detail::field_at(fields, field, "cast").type;
    if (type == dtype::complex64 || type == dtype::complex128) {
      detail::fail("cannot cast field ", field, " from ", to_string(type), " to ",
                   to_string(dtype_of<T>), ": take the part you want in a transform of your own");
    }
    type = dtype_of<T>;
  }

  /// Converts a batch in place; see `batch_transform`.
  void operator()(field_refs batch, generator& /*random*/) const {
    mutable_tensor_ref& values = batch[field];
    detail::visit_dtype(values.dtype(), [&]<class From>(std::type_identity<From>) {
      if constexpr (detail::real_element<From> && !std::same_as<From, T>) {
        detail::convert_in_place<T, From>(values.data(), static_cast<std::size_t>(values.numel()));
        values = {values.data(), dtype_of<T>, values.shape()};
      }
    });
  }
};

static_assert(batch_transform<cast<float>>);

}  // namespace drover
