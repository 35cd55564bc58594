#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include <drover/arena/arena.hpp>
#include <drover/arena/ragged_tensor.hpp>
#include <drover/arena/shared_tensor.hpp>
#include <drover/arena/tensor_ref.hpp>
#include <drover/io/dtype.hpp>
#include <drover/io/shape.hpp>
#include <drover/os/error.hpp>

namespace drover {

ragged_tensor::ragged_tensor(shared_tensor values, shared_tensor offsets)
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

ragged_tensor ragged_tensor::from_lengths(const arena& memory, shared_tensor values,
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

std::int64_t ragged_tensor::length(std::int64_t row) const {
  const auto [begin, end] = extent(row);
  return end - begin;
}

shared_tensor ragged_tensor::operator[](std::int64_t row) const {
  const auto [begin, end] = extent(row);
  return values_.slice(0, begin, end);
}

std::pair<std::int64_t, std::int64_t> ragged_tensor::extent(std::int64_t row) const {
  if (row < 0 || row >= size()) {
    detail::fail("index ", row, " is outside a ragged tensor of ", size(), " rows");
  }
  const auto bounds = offsets_.values<std::int64_t>().subspan(static_cast<std::size_t>(row));
  return {bounds[0], bounds[1]};
}

}  // namespace drover
