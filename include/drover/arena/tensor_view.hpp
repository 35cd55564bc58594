#pragma once

#include <array>
#include <cassert>
#include <concepts>
#include <cstddef>
#include <cstdint>

#include <drover/io/dtype.hpp>

namespace drover {

/// Typed access to a tensor with any strides: `view(row, column)`. Like `std::span` it owns
/// nothing and checks indices only by `assert`.
template <element T, std::size_t Rank>
class tensor_view {
 public:
  /// One number for each dimension.
  using indices = std::array<std::int64_t, Rank>;

  /// `strides` count elements. A tensor's `view<T, Rank>()` is the usual way to get one.
  constexpr tensor_view(T* data, const indices& sizes, const indices& strides) noexcept
      : data_(data), sizes_(sizes), strides_(strides) {}

  /// The length of one dimension. Throws `std::out_of_range` unless `dim` is less than `Rank`.
  [[nodiscard]] constexpr std::int64_t size(std::size_t dim) const { return sizes_.at(dim); }

  /// The element at these indices, one for each dimension.
  template <std::integral... Index>
    requires(sizeof...(Index) == Rank)
  constexpr T& operator()(Index... index) const noexcept {
    const indices at{static_cast<std::int64_t>(index)...};
    std::int64_t offset = 0;
    for (std::size_t d = 0; d != Rank; ++d) {
      assert(at[d] >= 0 && at[d] < sizes_[d]);
      offset += at[d] * strides_[d];
    }
    return data_[offset];
  }

 private:
  T* data_;
  indices sizes_;
  indices strides_;
};

}  // namespace drover
