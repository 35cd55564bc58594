#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <drover/io/dtype.hpp>
#include <drover/io/metadata.hpp>
#include <drover/io/shape.hpp>
#include <drover/os/error.hpp>

// What a header says, whatever its format, and the helpers that both parsers use.
namespace drover::detail {

static_assert(std::endian::native == std::endian::little,
              "drover's files need a little-endian CPU");

/// The most dimensions that a file may give a tensor. NumPy has the same limit.
inline constexpr std::size_t max_stored_rank = 64;

/// One file within a ZIP archive.
struct zip_member {
  static constexpr std::uint64_t stored = 0;
  static constexpr std::uint64_t deflated = 8;

  std::size_t offset = 0;
  std::size_t packed_bytes = 0;
  std::size_t bytes = 0;
  std::uint64_t method = stored;
  std::optional<std::uint64_t> crc{};  ///< empty if it is not to be checked
  bool encrypted = false;
};

/// One tensor of a file. Unless it is compressed, a parser has checked that
/// `[offset, offset + bytes)` lies in the file.
struct stored_tensor {
  std::string name;
  dtype type = dtype::uint8;
  std::string foreign_type;  ///< the file's name for a type that drover lacks, or else empty
  shape sizes;
  std::size_t offset = 0;
  std::size_t bytes = 0;
  bool fortran_order = false;
  bool big_endian = false;
  std::optional<zip_member> member;  ///< of an archive, which ends with this tensor's bytes
  std::string refusal;               ///< why that member cannot be read, or else empty
};

struct file_index {
  std::vector<stored_tensor> tensors;  ///< in the order of their data
  drover::metadata metadata;
};

/// Text from a file, in quotes, made short and safe enough for a message.
inline std::string excerpt(std::string_view text, std::size_t most = 100) {
  std::string shown = "\"";
  for (const char c : text.substr(0, most)) shown += c >= ' ' && c <= '~' ? c : '?';
  return shown + (text.size() > most ? "...\"" : "\"");
}

template <class... Parts>
[[noreturn]] void fail_damaged(const Parts&... parts) {
  fail("the file is damaged: ", parts..., ". Copy or save it again");
}

/// Throws if `rank` is over the limit. `what` is the tensor's name in the message.
inline void require_stored_rank(std::size_t rank, std::string_view what) {
  if (rank > max_stored_rank) {
    fail(what, " has more than ", max_stored_rank, " dimensions. Reshape it before it is saved");
  }
}

/// Throws unless a file of `file_size` bytes has `bytes` more after its first `offset`.
inline void require_bytes(std::size_t offset, std::size_t bytes, std::size_t file_size,
                          std::string_view what) {
  const std::size_t left = offset < file_size ? file_size - offset : 0;
  if (bytes > left) {
    fail_damaged("it ends early, with ", exact_bytes(left), " of the ", exact_bytes(bytes),
                 " that ", what, " needs");
  }
}

inline std::uint64_t read_little_endian(std::string_view bytes) {
  std::uint64_t value = 0;
  for (std::size_t i = bytes.size(); i-- > 0;) {
    value = (value << 8U) | static_cast<unsigned char>(bytes[i]);
  }
  return value;
}

inline std::string little_endian_bytes(std::uint64_t value, std::size_t width) {
  std::string bytes;
  for (; bytes.size() != width; value >>= 8U) bytes += static_cast<char>(value & 0xffU);
  return bytes;
}

}  // namespace drover::detail
