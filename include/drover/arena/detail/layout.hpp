#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <vector>

#include <drover/io/dtype.hpp>
#include <drover/io/shape.hpp>
#include <drover/os/linkage.hpp>

namespace drover::detail {

/// Where a tensor's elements lie in its storage. Strides and the offset count elements and are
/// never negative. Each operation below gives a layout that stays inside the one it started from.
struct layout {
  dtype type = dtype::float32;
  shape sizes{0};
  std::vector<std::int64_t> strides{1};
  std::int64_t offset = 0;
};

DROVER_RUNTIME layout dense_layout(dtype type, shape sizes);

inline std::int64_t element_count(const layout& l) noexcept {
  return std::accumulate(l.sizes.begin(), l.sizes.end(), std::int64_t{1}, std::multiplies<>());
}

DROVER_RUNTIME bool is_dense(const layout& l) noexcept;

/// Checks a layout that came from outside, and returns the bytes of storage that it reaches.
DROVER_RUNTIME std::size_t checked_reach(const layout& l);

/// The position of dimension `dim`, which counts from the end if it is negative.
DROVER_RUNTIME std::size_t dimension(const layout& l, int dim);

DROVER_RUNTIME layout sliced(layout l, int dim, std::int64_t begin, std::int64_t end,
                             std::int64_t step);

DROVER_RUNTIME layout selected(layout l, int dim, std::int64_t index);

DROVER_RUNTIME layout transposed(layout l, int first, int second);

DROVER_RUNTIME layout unfolded(layout l, int dim, std::int64_t size, std::int64_t step);

DROVER_RUNTIME layout restrided(const layout& l, shape sizes, std::vector<std::int64_t> strides,
                                std::int64_t offset);

DROVER_RUNTIME layout reshaped(const layout& l, const shape& wanted);

}  // namespace drover::detail

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/arena/detail/impl/layout.ipp>
#endif
