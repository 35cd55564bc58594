#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <ranges>
#include <utility>

#include <drover/arena/arena.hpp>
#include <drover/arena/shared_tensor.hpp>
#include <drover/arena/tensor_ref.hpp>
#include <drover/io/dtype.hpp>
#include <drover/io/shape.hpp>
#include <drover/os/error.hpp>
#include <drover/os/linkage.hpp>

namespace drover {

/// Rows of different lengths, laid end to end in shared memory: row `i` is
/// `values[offsets[i] : offsets[i + 1]]`. Bad arguments throw `error`.
///
/// Any number of threads may read one. The default has no rows.
class ragged_tensor {
 public:
  ragged_tensor() = default;

  /// `values` is [total, ...]. `offsets` is int64 [rows + 1] and climbs from 0 to `total`.
  DROVER_RUNTIME ragged_tensor(shared_tensor values, shared_tensor offsets);

  /// Cuts `values` into rows with no copy. `lengths` is a tensor or vector of any integer type.
  [[nodiscard]] DROVER_RUNTIME static ragged_tensor from_lengths(const arena& memory,
                                                                 shared_tensor values,
                                                                 const tensor_ref& lengths);

  /// Copies rows, which are vectors or tensors that differ only in their first dimension.
  template <std::ranges::forward_range Rows>
    requires std::convertible_to<std::ranges::range_reference_t<Rows&>, tensor_ref>
  [[nodiscard]] static ragged_tensor from_rows(const arena& memory, Rows&& rows) {
    const writable_tensor offsets =
        memory.allocate<std::int64_t>({std::ranges::distance(rows) + 1});
    const auto bounds = offsets.values<std::int64_t>();
    dtype type = dtype::float32;
    shape sizes{0};
    std::size_t i = 0;
    for (auto&& source : rows) {
      const tensor_ref row = source;
      bounds[i + 1] = bounds[i] + row.size(0);
      if (i == 0) {
        type = row.dtype();
        sizes = row.shape();
      }
      sizes[0] = row.size(0);
      if (row.dtype() != type || row.shape() != sizes) {
        detail::fail("row ", i, " is ", to_string(row.dtype()), ' ',
                     detail::shape_text(row.shape()), ", but must be ", to_string(type), ' ',
                     detail::shape_text(sizes), " to suit the first row");
      }
      ++i;
    }
    sizes[0] = bounds.back();
    const writable_tensor values = memory.allocate(type, std::move(sizes));
    std::byte* next = values.data();
    for (auto&& source : rows) {
      const tensor_ref row = source;
      detail::copy_dense(row, next);
      next += row.nbytes();
    }
    return {values.freeze(), offsets.freeze()};
  }

  /// All the rows end to end, [total, ...].
  [[nodiscard]] const shared_tensor& values() const noexcept { return values_; }
  /// Where each row starts in `values()`, and then where the last one ends.
  [[nodiscard]] const shared_tensor& offsets() const noexcept { return offsets_; }

  /// The number of rows.
  [[nodiscard]] std::int64_t size() const noexcept {
    return std::max<std::int64_t>(offsets_.numel() - 1, 0);
  }
  /// The size of one row's first dimension. Throws `error` if there is no such row.
  [[nodiscard]] DROVER_RUNTIME std::int64_t length(std::int64_t row) const;
  /// That of the longest row, or 0 if there are no rows.
  [[nodiscard]] std::int64_t max_length() const noexcept { return max_length_; }

  /// One row, as a view of shape [length, ...]. Throws `error` if there is no such row.
  [[nodiscard]] DROVER_RUNTIME shared_tensor operator[](std::int64_t row) const;

 private:
  [[nodiscard]] DROVER_RUNTIME std::pair<std::int64_t, std::int64_t> extent(std::int64_t row) const;

  shared_tensor values_;
  shared_tensor offsets_;
  std::int64_t max_length_ = 0;
};

}  // namespace drover

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/arena/impl/ragged_tensor.ipp>
#endif
