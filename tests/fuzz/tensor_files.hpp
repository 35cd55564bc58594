#pragma once

// What must hold for any bytes that are loaded as a tensor file, whatever their format.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include <drover/io/detail/header.hpp>
#include <drover/io/detail/npz.hpp>
#include <drover/io/detail/read_elements.hpp>
#include <drover/io/detail/tensor_file.hpp>

#include "target.hpp"

namespace fuzz {

using namespace drover::detail;

/// The path of a file in memory that now holds `bytes`.
inline std::string file_of(std::string_view bytes) {
  static const unique_fd file = checked_fd(::memfd_create("input", MFD_CLOEXEC), "make a file");
  require(::ftruncate(file.get(), std::ssize(bytes)) == 0 &&
              ::pwrite(file.get(), bytes.data(), bytes.size(), 0) == std::ssize(bytes),
          "the input can be stored");
  return "/proc/self/fd/" + std::to_string(file.get());
}

/// What `read_elements` should give, worked out one element at a time.
inline std::string expected_elements(std::string_view file, const stored_tensor& tensor) {
  using drover::dtype;
  const std::size_t width = size_of(tensor.type);
  const bool complex = tensor.type == dtype::complex64 || tensor.type == dtype::complex128;
  const std::size_t part = complex ? width / 2 : width;
  std::string elements;
  for (std::size_t i = 0; i != tensor.bytes / width; ++i) {
    std::size_t place = i;
    if (tensor.fortran_order) {
      place = 0;
      for (std::size_t rest = i, d = tensor.sizes.size(); d-- > 0;) {
        const auto length = static_cast<std::size_t>(tensor.sizes[d]);
        place = (place * length) + (rest % length);
        rest /= length;
      }
    }
    for (std::size_t b = 0; b != width; ++b) {
      const char byte =
          file[tensor.offset + (place * width) + (tensor.big_endian ? b ^ (part - 1) : b)];
      elements += tensor.type == dtype::boolean ? static_cast<char>(byte != 0) : byte;
    }
  }
  return elements;
}

inline void check_refusal(std::string_view message) {
  require(message.size() < 2000, "a refusal is short");
  require(std::ranges::all_of(message, [](char c) { return c >= ' ' && c <= '~'; }),
          "a refusal is safe to print");
}

/// The index of a file, if it loads.
inline std::optional<file_index> check_file(std::string_view bytes) {
  if (npz::matches(bytes)) return std::nullopt;  // archives have a target of their own
  std::optional<file_index> index;
  try {
    index = parse_header(bytes, bytes.size());  // here ASan sees a read past the end
  } catch (const drover::error& e) {
    check_refusal(e.what());
    if (bytes.size() % 8 != 0) return index;  // a real file is slow, so only some refusals get one
  }
  std::optional<tensor_file> file;
  try {
    file.emplace(file_of(bytes));
  } catch (const drover::file_error& e) {
    check_refusal(e.what());
    // Only the start of a file is looked at to tell its format.
    require(!index || !safetensors::matches(bytes.substr(0, sniff_bytes)), "a sound file opens");
    require(!index || !npy::matches(bytes), "a sound .npy file opens");
    return std::nullopt;
  }
  require(index.has_value(), "a damaged file is refused");

  std::size_t next = header_size(bytes, bytes.size());
  for (const stored_tensor& tensor : index->tensors) {
    require(tensor.offset == next && tensor.bytes <= bytes.size() - next, "tensors tile the file");
    require(tensor.sizes.size() <= max_stored_rank, "the rank is limited");
    next += tensor.bytes;
    if (!tensor.foreign_type.empty()) continue;
    require(tensor.bytes == dense_bytes(tensor.type, tensor.sizes), "the size suits the shape");
    std::string elements(tensor.bytes, '\0');
    read_elements(*file, tensor, reinterpret_cast<std::byte*>(elements.data()));
    require(elements == expected_elements(bytes, tensor), "the elements are the file's");
  }
  require(next == bytes.size(), "nothing follows the last tensor");
  return index;
}

/// Bytes that differ from their neighbours.
inline std::string filler(std::size_t size) {
  std::string bytes(size, '\0');
  for (std::size_t i = 0; i != size; ++i) bytes[i] = static_cast<char>(i);
  return bytes;
}

}  // namespace fuzz
