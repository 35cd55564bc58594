#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <ranges>
#include <span>
#include <type_traits>
#include <utility>

#include <drover/arena/arena.hpp>
#include <drover/arena/shared_tensor.hpp>
#include <drover/arena/tensor_ref.hpp>
#include <drover/io/dtype.hpp>
#include <drover/io/shape.hpp>
#include <drover/os/error.hpp>

namespace drover {

/// Rows of different lengths, laid end to end in shared memory: row `i` is
/// `values[offsets[i] : offsets[i + 1]]`. Bad arguments throw `error`.
///
/// Any number of threads may read one. The default has no rows.
class ragged_tensor {
 public:
  ragged_tensor() = default;

  /// `values` is [total, ...]. `offsets` is int64 [rows + 1] and climbs from 0 to `total`.
  ragged_tensor(shared_tensor values, shared_tensor offsets)
      : values_(std::move(values)), offsets_(std::move(offsets)) {
    if (offsets_.numel() == 0 && values_.size(0) == 0) return;  // the parts of a default one
    if (offsets_.dtype() != dtype::int64 || offsets_.rank() != 1 || offsets_.numel() == 0 ||
        !offsets_.is_contiguous()) {
      detail::fail("a ragged tensor's offsets must be contiguous int64 [rows + 1], not ",
                   to_string(offsets_.dtype()), ' ', detail::shape_text(offsets_.shape()));
    }
    const auto bounds = offsets_.values<std::int64_t>();
    if (bounds.front() != 0 || bounds.back() != values_.size(0)) {
      detail::fail("a ragged tensor's offsets must run from 0 to the ", values_.size(0),
                   " values, but run from ", bounds.front(), " to ", bounds.back());
    }
    for (std::size_t i = 1; i != bounds.size(); ++i) {
      if (bounds[i] < bounds[i - 1]) {
        detail::fail("a ragged tensor's offsets must never fall, but row ", i - 1, " runs from ",
                     bounds[i - 1], " to ", bounds[i]);
      }
      max_length_ = std::max(max_length_, bounds[i] - bounds[i - 1]);
    }
  }

  /// Cuts `values` into rows with no copy. `lengths` is a tensor or vector of any integer type.
  [[nodiscard]] static ragged_tensor from_lengths(const arena& memory, shared_tensor values,
                                                  const tensor_ref& lengths) {
    const std::int64_t total = values.size(0);
    const writable_tensor offsets = memory.allocate<std::int64_t>({lengths.size(0) + 1});
    const auto bounds = offsets.values<std::int64_t>();
    detail::visit_dtype(lengths.dtype(), [&]<class T>(std::type_identity<T>) {
      if constexpr (std::integral<T> && !std::same_as<T, bool>) {
        const auto length = lengths.view<T, 1>();
        for (std::size_t i = 0; i + 1 != bounds.size(); ++i) {
          if (std::cmp_less(length(i), 0) || std::cmp_greater(length(i), total - bounds[i])) {
            detail::fail("row ", i, " cannot have length ", +length(i), ": ", total - bounds[i],
                         " of the ", total, " values are left");
          }
          bounds[i + 1] = bounds[i] + static_cast<std::int64_t>(+length(i));
        }
      } else {
        detail::fail("lengths must be integers, not ", to_string(lengths.dtype()));
      }
    });
    if (bounds.back() != total) {
      detail::fail("the lengths add up to ", bounds.back(), ", but there are ", total, " values");
    }
    return {std::move(values), offsets.freeze()};
  }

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

  [[nodiscard]] const shared_tensor& values() const noexcept { return values_; }
  [[nodiscard]] const shared_tensor& offsets() const noexcept { return offsets_; }

  /// The number of rows.
  [[nodiscard]] std::int64_t size() const noexcept {
    return std::max<std::int64_t>(offsets_.numel() - 1, 0);
  }
  [[nodiscard]] std::int64_t length(std::int64_t row) const {
    const auto [begin, end] = extent(row);
    return end - begin;
  }
  [[nodiscard]] std::int64_t max_length() const noexcept { return max_length_; }

  /// One row, as a view of shape [length, ...].
  [[nodiscard]] shared_tensor operator[](std::int64_t row) const {
    const auto [begin, end] = extent(row);
    return values_.slice(0, begin, end);
  }

 private:
  [[nodiscard]] std::pair<std::int64_t, std::int64_t> extent(std::int64_t row) const {
    if (row < 0 || row >= size()) {
      detail::fail("index ", row, " is outside a ragged tensor of ", size(), " rows");
    }
    const auto bounds = offsets_.values<std::int64_t>().subspan(static_cast<std::size_t>(row));
    return {bounds[0], bounds[1]};
  }

  shared_tensor values_;
  shared_tensor offsets_;
  std::int64_t max_length_ = 0;
};

}  // namespace drover
