#pragma once

// LibTorch's dtypes, layouts and memory formats for the numbers that a .pt2 file gives them.

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>

#include <ATen/core/ivalue.h>

#include <drover/model/detail/exported/format/graph.hpp>
#include <drover/os/error.hpp>

namespace drover::detail::exported {

/// A file's numbers start at 1.
template <class Enum, std::size_t Count>
Enum numbered(const std::array<Enum, Count>& all, std::int64_t code, std::string_view remedy) {
  if (code < 1 || std::cmp_greater(code, Count)) fail("it has number ", code, " for a ", remedy);
  return all[static_cast<std::size_t>(code - 1)];
}

inline at::ScalarType scalar_type_of(enumerator type) {
  return numbered(std::array{at::kByte, at::kChar, at::kShort, at::kInt, at::kLong, at::kHalf,
                             at::kFloat, at::kDouble, at::kComplexHalf, at::kComplexFloat,
                             at::kComplexDouble, at::kBool, at::kBFloat16},
                  type.code, "dtype, such as float8 or uint16. Convert those tensors");
}

inline c10::IValue value_of(enumerator given) {
  if (given.of == enumerator::family::dtype) return scalar_type_of(given);
  if (given.of == enumerator::family::layout) {
    return numbered(std::array{at::kSparse, at::kSparseCsr, at::kSparseCsc, at::kSparseBsr,
                               at::kSparseBsc, at::kMkldnn, at::kStrided},
                    given.code, "layout. Use dense tensors");
  }
  using enum at::MemoryFormat;
  return numbered(std::array{Contiguous, ChannelsLast, ChannelsLast3d, Preserve}, given.code,
                  "memory format. Use contiguous tensors");
}

}  // namespace drover::detail::exported
