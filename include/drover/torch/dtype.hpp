#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include <c10/core/ScalarType.h>

#include <drover/io/dtype.hpp>
#include <drover/os/error.hpp>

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

}  // namespace drover
