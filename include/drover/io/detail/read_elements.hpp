#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <type_traits>
#include <vector>

#include <drover/io/detail/file_index.hpp>
#include <drover/io/detail/tensor_file.hpp>
#include <drover/io/dtype.hpp>
#include <drover/io/shape.hpp>

// Brings stored elements into the form that memory wants: row-major, little-endian, bools 0 or 1.
namespace drover::detail {

/// Counts through a shape with its first index fastest, and gives each row-major position.
class column_major_cursor {
 public:
  /// `sizes` has no zero.
  explicit column_major_cursor(std::span<const std::int64_t> sizes)
      : sizes_(sizes.begin(), sizes.end()), strides_(dense_strides(sizes)), index_(sizes.size()) {}

  std::size_t next() noexcept {
    const std::int64_t current = position_;
    for (std::size_t d = 0; d != sizes_.size(); ++d) {
      position_ += strides_[d];
      if (++index_[d] != sizes_[d]) break;
      position_ -= sizes_[d] * strides_[d];
      index_[d] = 0;
    }
    return static_cast<std::size_t>(current);
  }

 private:
  shape sizes_;
  std::vector<std::int64_t> strides_;
  std::vector<std::int64_t> index_;
  std::int64_t position_ = 0;
};

/// Transposes tile by tile, so that it needs no second copy and both sides stay in cache. A
/// column is all that shares the last index; the file holds one column after another.
template <std::size_t Width>
void read_column_major(const tensor_file& file, std::size_t offset,
                       std::span<const std::int64_t> sizes, std::span<std::byte> out) {
  constexpr std::size_t tile_elements = (std::size_t{1} << 20U) / Width;
  const auto columns = static_cast<std::size_t>(sizes.back());
  const std::size_t rows = out.size() / Width / columns;
  const std::size_t tile_columns =
      std::min(columns, std::max<std::size_t>(tile_elements / rows, 60));
  const std::size_t tile_rows = std::min(rows, tile_elements / tile_columns);
  std::vector<std::byte> tile(tile_rows * tile_columns * Width);

  for (std::size_t left = 0; left < columns; left += tile_columns) {
    const std::size_t wide = std::min(tile_columns, columns - left);
    column_major_cursor cursor(sizes.first(sizes.size() - 1));
    for (std::size_t top = 0; top < rows; top += tile_rows) {
      const std::size_t tall = std::min(tile_rows, rows - top);
      const std::size_t at_once = tall == rows ? wide : 1;  // whole columns are adjacent
      for (std::size_t c = 0; c != wide; c += at_once) {
        file.read(offset + ((((left + c) * rows) + top) * Width),
                  std::span(tile).subspan(c * tall * Width, at_once * tall * Width));
      }
      for (std::size_t r = 0; r != tall; ++r) {
        std::byte* const to = &out[((cursor.next() * columns) + left) * Width];
        for (std::size_t c = 0; c != wide; ++c) {
          std::memcpy(to + (c * Width), &tile[((c * tall) + r) * Width], Width);
        }
      }
    }
  }
}

/// Transposes a member of an archive, which can be read only from first byte to last.
template <std::size_t Width>
void unpack_column_major(const tensor_file::unpacker& next, std::span<const std::int64_t> sizes,
                         std::span<std::byte> out) {
  column_major_cursor cursor(sizes);
  std::vector<std::byte> piece(std::min(out.size(), std::size_t{1} << 18U));
  for (std::size_t left = out.size(); left > 0; left -= piece.size()) {
    piece.resize(std::min(piece.size(), left));
    next(piece);
    for (std::size_t at = 0; at != piece.size(); at += Width) {
      std::memcpy(&out[cursor.next() * Width], &piece[at], Width);
    }
  }
}

template <std::size_t Width>
void swap_byte_order(std::span<std::byte> bytes) noexcept {
  for (std::size_t at = 0; at != bytes.size(); at += Width) {
    std::reverse(bytes.data() + at, bytes.data() + at + Width);
  }
}

/// Calls `visitor(std::integral_constant<std::size_t, width>{})` for a width of 1, 2, 4, 8 or 16.
template <std::size_t Width = 1, class Visitor>
void visit_width(std::size_t width, Visitor visitor) {
  if (width == Width) {
    visitor(std::integral_constant<std::size_t, Width>{});
  } else if constexpr (Width < 16) {
    visit_width<Width * 2>(width, visitor);
  }
}

/// Reads `tensor` into the `tensor.bytes` bytes at `data`.
inline void read_elements(const tensor_file& file, const stored_tensor& tensor, std::byte* data) {
  if (tensor.bytes == 0) return;
  const std::span out(data, tensor.bytes);
  const std::size_t width = size_of(tensor.type);
  shape sizes = tensor.sizes;
  std::erase(sizes, 1);
  const bool column_major = tensor.fortran_order && sizes.size() > 1;
  if (tensor.member && column_major) {
    visit_width(width, [&](auto w) { unpack_column_major<w()>(file.unpack(tensor), sizes, out); });
  } else if (tensor.member) {
    file.unpack(tensor)(out);
  } else if (column_major) {
    visit_width(width, [&](auto w) { read_column_major<w()>(file, tensor.offset, sizes, out); });
  } else {
    file.read(tensor.offset, out);
  }
  if (tensor.big_endian) {
    const bool complex = tensor.type == dtype::complex64 || tensor.type == dtype::complex128;
    visit_width(complex ? width / 2 : width, [&](auto w) { swap_byte_order<w()>(out); });
  }
  if (tensor.type == dtype::boolean) {
    for (std::byte& value : out) value = std::min(value, std::byte{1});
  }
}

}  // namespace drover::detail
