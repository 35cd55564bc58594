#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include <drover/arena/ragged_tensor.hpp>
#include <drover/generator.hpp>
#include <drover/os/linkage.hpp>
#include <drover/pool/codec.hpp>
#include <drover/prefetch/detail/gather.hpp>
#include <drover/prefetch/field.hpp>
#include <drover/prefetch/source.hpp>

namespace drover {

namespace detail {
class column_set;
}

/// How `padded` makes the rows of a batch equally long.
struct padding_options {
  /// What fills each row beyond its length.
  double value = 0;
  /// Pads every batch to this length and cuts longer rows. Unset, a batch is as long as its
  /// longest row.
  std::optional<std::int64_t> length{};
  /// Keeps the lengths in host memory when the batch goes to a device. Packing sequences for a
  /// recurrent network needs them there.
  bool lengths_on_host = true;
};

/// A ragged tensor with its padding, as an argument of `rows`. It gives two fields: the rows,
/// [batch, length, ...], and their lengths, int64 [batch]. Bad options throw `error`.
class padded {
 public:
  /// Shares the tensor's memory, and pads only when a batch is made.
  DROVER_RUNTIME explicit padded(ragged_tensor tensor, padding_options options = {});

 private:
  friend detail::column_set;

  [[nodiscard]] std::int64_t rows() const noexcept { return rows_.size(); }

  DROVER_RUNTIME void describe(std::span<field> fields) const;

  DROVER_RUNTIME void copy(std::span<const std::int64_t> samples, field_refs out) const;

  ragged_tensor rows_;
  detail::row_gather steps_;
  padding_options options_;
  std::vector<std::byte> filler_;  // one element
};

namespace detail {

template <class T>
concept ragged_like = std::constructible_from<padded, T>;

template <class T>
concept column_like = tensor_like<T> || ragged_like<T>;

using column = std::variant<row_gather, padded>;

template <column_like T>
column make_column(T&& tensor) {
  if constexpr (ragged_like<T>) {
    return padded(std::forward<T>(tensor));
  } else {
    return row_gather(hold(std::forward<T>(tensor)));
  }
}

/// Columns with equally many rows. Copies share them.
class column_set {
 public:
  /// A column as it crosses between processes.
  struct shared_column {
    shared_tensor values;
    std::optional<sliding> slide{};
    std::optional<shared_tensor> offsets{};  ///< of a ragged tensor
    padding_options padding{};
  };
  struct shared {
    std::vector<shared_column> columns;
    std::int64_t overlap = 0;
  };

  DROVER_RUNTIME explicit column_set(std::vector<column> columns, std::int64_t overlap = 0);
  DROVER_RUNTIME explicit column_set(const shared& parts);
  /// It copies any column that is not in an arena to one.
  [[nodiscard]] DROVER_RUNTIME shared share() const;

  [[nodiscard]] std::int64_t rows() const noexcept { return rows_; }
  [[nodiscard]] std::int64_t overlap() const noexcept { return overlap_; }
  [[nodiscard]] const std::vector<column>& columns() const noexcept { return *columns_; }
  DROVER_RUNTIME void describe(std::span<field> fields) const;
  [[nodiscard]] DROVER_RUNTIME std::vector<std::byte> padding(std::size_t field) const;
  DROVER_RUNTIME void copy(std::span<const std::int64_t> samples, field_refs out) const;

 private:
  std::shared_ptr<const std::vector<column>> columns_;
  std::int64_t rows_ = 0;
  std::int64_t overlap_ = 0;
};

}  // namespace detail

/// The source that `rows` and `windows` make. Copies share the data.
template <std::size_t Fields>
class row_source {
 public:
  /// @private For `rows` and `windows`.
  explicit row_source(detail::column_set columns) : columns_(std::move(columns)) {}
  /// @private
  [[nodiscard]] const detail::column_set& columns() const noexcept { return columns_; }

  /// The number of samples.
  [[nodiscard]] std::int64_t size() const noexcept { return columns_.rows(); }
  /// The dtype and shape of each of a sample's tensors.
  [[nodiscard]] std::array<field, Fields> fields() const {
    std::array<field, Fields> all;
    columns_.describe(all);
    return all;
  }
  /// With how many of the following samples each one shares data. It is 0 for `rows`.
  [[nodiscard]] std::int64_t overlap() const noexcept { return columns_.overlap(); }
  /// @private The element that fills a field's shorter rows.
  [[nodiscard]] std::vector<std::byte> padding(detail::padding_key key) const {
    return columns_.padding(key.field);
  }

  /// Copies these samples to `out`. Every index is in [0, size()).
  void fill_batch(std::span<const std::int64_t> samples, field_refs out,
                  generator& /*random*/) const {
    columns_.copy(samples, out);
  }

 private:
  detail::column_set columns_;
};

/// It crosses between processes as handles. Data that is not in an arena is copied to one.
template <std::size_t Fields>
struct codec<row_source<Fields>> {
  /// @private
  static detail::column_set::shared encode(const row_source<Fields>& source) {
    return source.columns().share();
  }
  /// @private
  static row_source<Fields> decode(const detail::column_set::shared& parts) {
    return row_source<Fields>(detail::column_set(parts));
  }
};

static_assert(sample_source<row_source<2>>);

/// Sample `i` is row `i` of each tensor, whatever its strides. A ragged tensor gives two fields;
/// see `padded`. The source keeps tensors and temporary vectors alive; a named vector, a span or a
/// `tensor_ref`'s memory must outlive it. Throws `error` if the numbers of rows differ.
template <detail::column_like... Tensors>
  requires(sizeof...(Tensors) > 0)
[[nodiscard]] auto rows(Tensors&&... tensors) {
  constexpr std::size_t fields = ((detail::ragged_like<Tensors> ? 2U : 1U) + ...);
  return row_source<fields>(detail::column_set(
      std::vector<detail::column>{detail::make_column(std::forward<Tensors>(tensors))...}));
}

}  // namespace drover

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/prefetch/impl/rows.ipp>
#endif
