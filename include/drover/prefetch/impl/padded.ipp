#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>
#include <utility>

#include <drover/arena/ragged_tensor.hpp>
#include <drover/io/dtype.hpp>
#include <drover/os/error.hpp>
#include <drover/prefetch/detail/convert.hpp>
#include <drover/prefetch/detail/copiers.hpp>
#include <drover/prefetch/detail/gather.hpp>
#include <drover/prefetch/field.hpp>
#include <drover/prefetch/padded.hpp>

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
