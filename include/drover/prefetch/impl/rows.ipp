#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include <drover/arena/arena.hpp>
#include <drover/arena/ragged_tensor.hpp>
#include <drover/io/dtype.hpp>
#include <drover/os/error.hpp>
#include <drover/prefetch/detail/convert.hpp>
#include <drover/prefetch/detail/copiers.hpp>
#include <drover/prefetch/detail/gather.hpp>
#include <drover/prefetch/field.hpp>
#include <drover/prefetch/rows.hpp>

namespace drover {

padded::padded(ragged_tensor tensor, padding_options options)
    : rows_(std::move(tensor)), steps_(detail::hold(rows_.values())), options_(options) {
  if (options.length.value_or(1) < 1) {
    detail::fail("cannot pad rows to length ", *options.length, ": give 1 or more");
  }
  detail::visit_dtype(steps_.row().type, [&]<class T>(std::type_identity<T>) {
    T value{};
    if constexpr (detail::real_element<T>) {
      value = detail::convert<T>(options.value);
      if (std::integral<T> && detail::convert<double>(value) != options.value) {
        detail::fail("cannot pad ", to_string(dtype_of<T>), " rows with ", options.value,
                     ": choose a value that the type can hold");
      }
    } else {
      value.real(static_cast<decltype(value.real())>(options.value));
    }
    const auto bytes = std::as_bytes(std::span(&value, 1));
    filler_.assign(bytes.begin(), bytes.end());
  });
}

void padded::describe(std::span<field> fields) const {
  fields[0] = steps_.row();
  shape& sizes = fields[0].sample_shape;
  sizes.insert(sizes.begin(), options_.length.value_or(rows_.max_length()));
  fields[1] = {.type = dtype::int64, .on_host = options_.lengths_on_host};
}

void padded::copy(std::span<const std::int64_t> samples, field_refs out) const {
  const auto offsets = rows_.offsets().values<std::int64_t>();
  const auto lengths = out[1].values<std::int64_t>();
  shape sizes = out[0].shape();
  std::int64_t longest = 0;
  for (std::size_t i = 0; i != samples.size(); ++i) {
    const auto row = static_cast<std::size_t>(samples[i]);
    lengths[i] = std::min(offsets[row + 1] - offsets[row], sizes[1]);
    longest = std::max(longest, lengths[i]);
  }
  sizes[1] = options_.length.value_or(longest);
  const std::size_t width = static_cast<std::size_t>(sizes[1]) * steps_.row_bytes();
  std::byte* to = out[0].data();
  for (std::size_t i = 0; i != samples.size(); ++i, to += width) {
    const std::int64_t begin = offsets[static_cast<std::size_t>(samples[i])];
    steps_.copy(begin, begin + lengths[i], to);
    detail::fill_with(filler_, std::span(to, width).subspan(static_cast<std::size_t>(lengths[i]) *
                                                            steps_.row_bytes()));
  }
  out[0] = {out[0].data(), out[0].dtype(), std::move(sizes)};
}

}  // namespace drover

namespace drover::detail {

column_set::column_set(std::vector<column> columns, std::int64_t overlap)
    : columns_(std::make_shared<const std::vector<column>>(std::move(columns))), overlap_(overlap) {
  for (const column& each : *columns_) {
    const auto* const ragged = std::get_if<padded>(&each);
    const std::int64_t count =
        ragged != nullptr ? ragged->rows() : std::get<row_gather>(each).rows();
    if (&each == columns_->data()) rows_ = count;
    if (count != rows_) {
      fail("each tensor needs one row for each sample, but the first has ", rows_,
           " rows and another has ", count);
    }
  }
}

inline std::vector<column> columns_of(const column_set::shared& parts) {
  std::vector<column> all;
  all.reserve(parts.columns.size());
  for (const auto& [values, slide, offsets, padding] : parts.columns) {
    all.push_back(offsets ? column(padded(ragged_tensor(values, *offsets), padding))
                          : column(row_gather(hold(values), slide)));
  }
  return all;
}

column_set::column_set(const shared& parts) : column_set(columns_of(parts), parts.overlap) {}

column_set::shared column_set::share() const {
  shared parts{.columns = {}, .overlap = overlap_};
  for (const column& each : *columns_) {
    if (const auto* const ragged = std::get_if<padded>(&each)) {
      parts.columns.push_back({.values = ragged->rows_.values(),
                               .offsets = ragged->rows_.offsets(),
                               .padding = ragged->options_});
      continue;
    }
    const auto& dense = std::get<row_gather>(each);
    const held_tensor& whole = dense.whole();
    parts.columns.push_back(
        {.values = whole.shared != nullptr ? *whole.shared : arena().copy(whole.view),
         .slide = dense.slide()});
  }
  return parts;
}

void column_set::describe(std::span<field> fields) const {
  for (const column& each : *columns_) {
    if (const auto* const ragged = std::get_if<padded>(&each)) {
      ragged->describe(fields.first(2));
      fields = fields.subspan(2);
    } else {
      fields[0] = std::get<row_gather>(each).row();
      fields = fields.subspan(1);
    }
  }
}

std::vector<std::byte> column_set::padding(std::size_t field) const {
  std::size_t next = 0;
  for (const column& each : *columns_) {
    const auto* const ragged = std::get_if<padded>(&each);
    if (next == field && ragged != nullptr && !ragged->options_.length) return ragged->filler_;
    next += ragged != nullptr ? 2 : 1;
  }
  return {};
}

void column_set::copy(std::span<const std::int64_t> samples, field_refs out) const {
  for (const column& each : *columns_) {
    if (const auto* const ragged = std::get_if<padded>(&each)) {
      ragged->copy(samples, out);
      out = out.subspan(2);
    } else {
      std::get<row_gather>(each).copy(samples, out[0].data());
      out = out.subspan(1);
    }
  }
}

}  // namespace drover::detail
