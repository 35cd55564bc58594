#pragma once

#include <cstddef>
#include <cstdint>
#include <numeric>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <drover/arena.hpp>
#include <drover/io/detail/file_index.hpp>

#include "support/forked.hpp"
#include "support/scratch.hpp"

namespace arena_tests {

using Catch::Matchers::ContainsSubstring;
using drover::dtype;
using drover::shape;
using drover::detail::concat;
using ints = std::vector<int>;

inline constexpr std::int64_t mib = std::int64_t{1} << 20U;

/// 0, 1, 2, ... in row-major order.
inline drover::shared_tensor counting(shape sizes) {
  const auto tensor = drover::arena().allocate<int>(std::move(sizes));
  std::iota(tensor.values<int>().begin(), tensor.values<int>().end(), 0);
  return tensor.freeze();
}

template <class T = int>
std::vector<T> elements(const drover::tensor_ref& tensor) {
  const drover::shared_tensor copy = drover::arena().copy(tensor);
  return {copy.values<T>().begin(), copy.values<T>().end()};
}

inline std::string bytes_of(const drover::tensor_ref& tensor) {
  std::string bytes(tensor.nbytes(), '\0');
  drover::detail::copy_dense(tensor, reinterpret_cast<std::byte*>(bytes.data()));
  return bytes;
}

// Files made by hand, with no padding.

inline std::string npy_file(std::string_view dictionary, std::string_view data = "") {
  return concat("\x93NUMPY\1", '\0', drover::detail::little_endian_bytes(dictionary.size(), 2),
                dictionary, data);
}

inline std::string npy_file(std::string_view descr, std::string_view sizes, std::string_view data) {
  return npy_file(concat("{'descr': ", descr, ", 'fortran_order': False, 'shape': ", sizes, "}"),
                  data);
}

inline std::string safetensors_file(std::string_view json, std::string_view data = "") {
  return concat(drover::detail::little_endian_bytes(json.size(), 8), json, data);
}

/// One member of a safetensors header.
inline std::string entry(std::string_view name, std::string_view type, std::string_view sizes,
                         std::string_view offsets) {
  return concat('"', name, R"(":{"dtype":")", type, R"(","shape":)", sizes, R"(,"data_offsets":)",
                offsets, '}');
}

}  // namespace arena_tests
