#pragma once

#include <cstddef>
#include <string_view>

#include <drover/io/detail/file_index.hpp>
#include <drover/io/detail/foreign_files.hpp>
#include <drover/io/detail/npy.hpp>
#include <drover/io/detail/safetensors.hpp>
#include <drover/os/error.hpp>

// The formats that start with their header, told apart by the contents, never the name. These take
// bytes, and throw only `error`.
namespace drover::detail {

/// How much of a file is enough to tell what it is and how long its header is.
inline constexpr std::size_t sniff_bytes = 1024;

inline void require_known_format(std::string_view start) {
  if (!npy::matches(start) && !safetensors::matches(start)) {
    fail(describe_foreign_file(start.substr(0, sniff_bytes)));
  }
}

/// The bytes before the data, which are no more than `file_size`.
inline std::size_t header_size(std::string_view start, std::size_t file_size) {
  require_known_format(start);
  return npy::matches(start) ? npy::header_size(start, file_size)
                             : safetensors::header_size(start, file_size);
}

/// `start` is at least the first `header_size` bytes of a file.
inline file_index parse_header(std::string_view start, std::size_t file_size) {
  require_known_format(start);
  return npy::matches(start) ? npy::parse(start, file_size) : safetensors::parse(start, file_size);
}

}  // namespace drover::detail
