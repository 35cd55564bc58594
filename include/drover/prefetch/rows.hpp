#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include <drover/arena/ragged_tensor.hpp>
#include <drover/os/error.hpp>
#include <drover/prefetch/detail/gather.hpp>
#include <drover/prefetch/field.hpp>
#include <drover/prefetch/generator.hpp>
#include <drover/prefetch/padded.hpp>
#include <drover/prefetch/source.hpp>

namespace drover {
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

}  // namespace detail

/// The source that `rows` and `windows` make. Copies share the data.
template <std::size_t Fields>
class row_source {
 public:
  explicit row_source(std::vector<detail::column> columns, std::int64_t overlap = 0)
      : columns_(std::move(columns)), overlap_(overlap) {
    std::size_t next = 0;
    for (const detail::column& column : columns_) {
      const std::int64_t count = std::visit([](const auto& c) { return c.rows(); }, column);
      if (next == 0) size_ = count;
      if (count != size_) {
        detail::fail("each tensor needs one row for each sample, but the first has ", size_,
                     " rows and another has ", count);
      }
      if (const auto* const ragged = std::get_if<padded>(&column)) {
        ragged->describe(std::span(fields_).subspan(next, 2));
        next += 2;
      } else {
        fields_.at(next++) = std::get<detail::row_gather>(column).row();
      }
    }
  }

  [[nodiscard]] std::int64_t size() const noexcept { return size_; }
  [[nodiscard]] std::array<field, Fields> fields() const { return fields_; }
  [[nodiscard]] std::int64_t overlap() const noexcept { return overlap_; }

  /// Every index is in [0, size()).
  void fill_batch(std::span<const std::int64_t> samples, field_refs out,
                  generator& /*random*/) const {
    for (const detail::column& column : columns_) {
      if (const auto* const ragged = std::get_if<padded>(&column)) {
        ragged->copy(samples, out);
        out = out.subspan(2);
      } else {
        std::get<detail::row_gather>(column).copy(samples, out[0].data());
        out = out.subspan(1);
      }
    }
  }

 private:
  std::vector<detail::column> columns_;
  std::array<field, Fields> fields_;
  std::int64_t size_ = 0;
  std::int64_t overlap_;
};

static_assert(sample_source<row_source<2>>);

/// Sample `i` is row `i` of each tensor, whatever its strides. A ragged tensor gives two fields;
/// see `padded`. The source keeps tensors and temporary vectors alive; a named vector, a span or a
/// `tensor_ref`'s memory must outlive it. Throws `error` if the numbers of rows differ.
template <detail::column_like... Tensors>
  requires(sizeof...(Tensors) > 0)
[[nodiscard]] auto rows(Tensors&&... tensors) {
  constexpr std::size_t fields = ((detail::ragged_like<Tensors> ? 2U : 1U) + ...);
  return row_source<fields>({detail::make_column(std::forward<Tensors>(tensors))...});
}

}  // namespace drover
