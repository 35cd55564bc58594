#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include <drover/arena/detail/layout.hpp>
#include <drover/io/dtype.hpp>
#include <drover/io/shape.hpp>
#include <drover/os/error.hpp>

namespace drover::detail {

layout dense_layout(dtype type, shape sizes) {
  dense_bytes(type, sizes);  // checks the shape
  auto strides = dense_strides(sizes);
  return {.type = type, .sizes = std::move(sizes), .strides = std::move(strides), .offset = 0};
}

bool is_dense(const layout& l) noexcept {
  std::int64_t expected = 1;
  for (std::size_t d = l.sizes.size(); d-- > 0;) {
    if (l.sizes[d] != 1 && l.strides[d] != expected) return element_count(l) == 0;
    expected *= l.sizes[d];
  }
  return true;
}

std::size_t checked_reach(const layout& l) {
  bool valid = static_cast<std::size_t>(l.type) < dtype_count &&
               l.sizes.size() == l.strides.size() && l.offset >= 0;
  if (valid && dense_bytes(l.type, l.sizes) == 0) return 0;
  std::int64_t last = l.offset;
  for (std::size_t d = 0; valid && d < l.sizes.size(); ++d) {
    std::int64_t step = 0;
    valid = l.strides[d] >= 0 && !__builtin_mul_overflow(l.sizes[d] - 1, l.strides[d], &step) &&
            !__builtin_add_overflow(last, step, &last);
  }
  std::size_t bytes = 0;
  if (!valid ||
      __builtin_mul_overflow(static_cast<std::size_t>(last) + 1, size_of(l.type), &bytes)) {
    fail("the strides ", shape_text(l.strides), " do not suit the shape ", shape_text(l.sizes),
         ": give one stride, zero or more, for each dimension");
  }
  return bytes;
}

std::size_t dimension(const layout& l, int dim) {
  const auto rank = static_cast<int>(l.sizes.size());
  if (dim < -rank || dim >= rank) {
    fail("a tensor of shape ", shape_text(l.sizes), " has no dimension ", dim);
  }
  return static_cast<std::size_t>(dim < 0 ? dim + rank : dim);
}

layout sliced(layout l, int dim, std::int64_t begin, std::int64_t end, std::int64_t step) {
  const std::size_t d = dimension(l, dim);
  if (begin < 0 || begin > end || end > l.sizes[d] || step < 1) {
    fail("cannot slice from ", begin, " to ", end, " by ", step, " in dimension ", dim,
         " of shape ", shape_text(l.sizes), ": keep 0 <= begin <= end <= length and step >= 1");
  }
  l.sizes[d] = begin == end ? 0 : ((end - begin - 1) / step) + 1;
  if (element_count(l) > 0) l.offset += begin * l.strides[d];
  if (l.sizes[d] > 1) l.strides[d] *= step;
  return l;
}

layout selected(layout l, int dim, std::int64_t index) {
  const std::size_t d = dimension(l, dim);
  if (index < 0 || index >= l.sizes[d]) {
    fail("index ", index, " is outside dimension ", dim, " of shape ", shape_text(l.sizes));
  }
  if (element_count(l) > 0) l.offset += index * l.strides[d];
  l.sizes.erase(l.sizes.begin() + static_cast<std::ptrdiff_t>(d));
  l.strides.erase(l.strides.begin() + static_cast<std::ptrdiff_t>(d));
  return l;
}

layout transposed(layout l, int first, int second) {
  const std::size_t a = dimension(l, first);
  const std::size_t b = dimension(l, second);
  std::swap(l.sizes[a], l.sizes[b]);
  std::swap(l.strides[a], l.strides[b]);
  return l;
}

layout unfolded(layout l, int dim, std::int64_t size, std::int64_t step) {
  const std::size_t d = dimension(l, dim);
  if (size < 1 || size > l.sizes[d] || step < 1) {
    fail("cannot take windows of ", size, " every ", step, " in dimension ", dim, " of shape ",
         shape_text(l.sizes), ": keep 1 <= size <= length and step >= 1");
  }
  const std::int64_t stride = l.strides[d];
  const std::int64_t starts = l.sizes[d] - size + 1;
  l = sliced(std::move(l), dim, 0, starts, step);
  l.sizes.push_back(size);
  l.strides.push_back(stride);
  dense_bytes(l.type, l.sizes);  // windows overlap, so their total can overflow
  return l;
}

layout restrided(const layout& l, shape sizes, std::vector<std::int64_t> strides,
                 std::int64_t offset) {
  if (!is_dense(l)) fail("as_strided() needs a contiguous tensor; make one with arena.copy()");
  layout result{
      .type = l.type, .sizes = std::move(sizes), .strides = std::move(strides), .offset = offset};
  const auto reach = checked_reach(result) / size_of(l.type);
  if (std::cmp_greater(reach, element_count(l))) {
    fail("the shape ", shape_text(result.sizes), " with strides ", shape_text(result.strides),
         " from element ", offset, " needs ", reach, " elements, but there are ", element_count(l));
  }
  result.offset = l.offset + (reach == 0 ? 0 : offset);
  return result;
}

layout reshaped(const layout& l, const shape& wanted) {
  if (!is_dense(l)) fail("cannot reshape a strided view; make it contiguous with arena.copy()");
  const std::int64_t count = element_count(l);
  shape sizes = wanted;
  if (const auto open = std::ranges::find(sizes, -1); open != sizes.end()) {
    *open = 1;
    const auto rest = static_cast<std::int64_t>(dense_bytes(dtype::uint8, sizes));
    *open = rest == 0 ? 0 : count / rest;
  }
  layout result = dense_layout(l.type, std::move(sizes));
  if (element_count(result) != count) {
    fail("cannot reshape ", shape_text(l.sizes), " to ", shape_text(wanted),
         ": the number of elements must stay ", count);
  }
  result.offset = l.offset;
  return result;
}

}  // namespace drover::detail
