#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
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

/// The message for a file. The cap turns any allocation into an `out_of_memory`, which escapes.
inline std::string complaint(const std::filesystem::path& path) {
  try {
    static_cast<void>(drover::arena({.max_bytes = 0}).load_all(path));
  } catch (const drover::file_error& e) {
    return e.what();
  }
  return "loaded";
}

/// While it lives, it takes all that is written to standard error.
class standard_error {
 public:
  standard_error() { ::dup2(file_.get(), STDERR_FILENO); }
  standard_error(const standard_error&) = delete;
  standard_error& operator=(const standard_error&) = delete;
  ~standard_error() { ::dup2(original_.get(), STDERR_FILENO); }

  std::string text() const {
    ::lseek(file_.get(), 0, SEEK_SET);
    return drover::detail::read_all(file_.get());
  }

 private:
  drover::detail::unique_fd original_{::dup(STDERR_FILENO)};
  drover::detail::unique_fd file_{::memfd_create("errors", MFD_CLOEXEC)};
};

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
