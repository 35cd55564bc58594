#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include <drover/io/dtype.hpp>
#include <drover/os/error.hpp>

namespace drover {

/// The length of each dimension, outermost first. An empty shape is a scalar.
using shape = std::vector<std::int64_t>;

namespace detail {

/// "[60000, 28, 28]".
inline std::string shape_text(std::span<const std::int64_t> sizes) {
  std::string text = "[";
  for (const std::int64_t size : sizes) {
    text += (text.size() > 1 ? ", " : "") + std::to_string(size);
  }
  return text + "]";
}

/// The bytes in a dense tensor. Throws `error` for a negative length, or if the size or any
/// stride would overflow.
inline std::size_t dense_bytes(dtype type, std::span<const std::int64_t> sizes) {
  auto bytes = static_cast<std::int64_t>(size_of(type));
  for (const std::int64_t size : sizes) {
    if (size < 0) fail("the shape ", shape_text(sizes), " has a negative length");
    if (__builtin_mul_overflow(bytes, std::max<std::int64_t>(size, 1), &bytes)) {
      fail("the shape ", shape_text(sizes), " is too large to address");
    }
  }
  return std::ranges::find(sizes, 0) == sizes.end() ? static_cast<std::size_t>(bytes) : 0;
}

/// Row-major strides, in elements, for a shape that `dense_bytes` accepts.
inline std::vector<std::int64_t> dense_strides(std::span<const std::int64_t> sizes) {
  std::vector<std::int64_t> strides(sizes.size(), 1);
  for (std::size_t d = sizes.size(); d > 1; --d) {
    strides[d - 2] = strides[d - 1] * std::max<std::int64_t>(sizes[d - 1], 1);
  }
  return strides;
}

}  // namespace detail
}  // namespace drover
