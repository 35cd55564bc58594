#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <ranges>
#include <type_traits>
#include <utility>
#include <vector>

#include <drover/arena/detail/layout.hpp>
#include <drover/arena/tensor_interface.hpp>

namespace drover {

/// A tensor in memory that something else owns, as `std::span` is to a vector. Every drover
/// tensor converts to one, and so does a contiguous range of elements.
template <class Byte>
class basic_tensor_ref
    : public detail::tensor_interface<basic_tensor_ref<Byte>, Byte, detail::ownership::borrows> {
  using base = detail::tensor_interface<basic_tensor_ref, Byte, detail::ownership::borrows>;
  using address = std::conditional_t<std::is_const_v<Byte>, const void*, void*>;

 public:
  basic_tensor_ref() = default;

  /// Contiguous elements at `data`.
  basic_tensor_ref(address data, drover::dtype type, drover::shape sizes)
      : base(detail::dense_layout(type, std::move(sizes))), data_(static_cast<Byte*>(data)) {}

  /// Elements `strides` apart, counted in elements.
  basic_tensor_ref(address data, drover::dtype type, drover::shape sizes,
                   std::vector<std::int64_t> strides)
      : base({.type = type, .sizes = std::move(sizes), .strides = std::move(strides), .offset = 0}),
        data_(static_cast<Byte*>(data)) {
    detail::checked_reach(this->layout_);
  }

  /// Borrows any of drover's tensors. A read-only one gives only a `tensor_ref`.
  template <class Tensor, class OtherByte, detail::ownership Ownership>
    requires std::convertible_to<OtherByte*, Byte*>
  explicit(false)
      basic_tensor_ref(const detail::tensor_interface<Tensor, OtherByte, Ownership>& tensor)
      : base(detail::tensor_access::layout_of(tensor)), data_(tensor.data()) {
    this->layout_.offset = 0;
  }

  /// One dimension over a vector, array or span.
  template <std::ranges::contiguous_range Range>
    requires element<std::ranges::range_value_t<Range>> &&
             std::convertible_to<decltype(std::ranges::data(std::declval<Range&>())), address>
  explicit(false) basic_tensor_ref(Range&& range)  // NOLINT(bugprone-forwarding-reference-overload)
      : basic_tensor_ref(std::ranges::data(range), dtype_of<std::ranges::range_value_t<Range>>,
                         {std::ranges::ssize(range)}) {}

 private:
  friend base;
  [[nodiscard]] Byte* storage() const noexcept { return data_; }

  Byte* data_ = nullptr;
};

/// A borrowed tensor to read. As a parameter it takes any of drover's tensors, a vector or a span.
using tensor_ref = basic_tensor_ref<const std::byte>;
/// A borrowed tensor whose elements may be written.
using mutable_tensor_ref = basic_tensor_ref<std::byte>;

namespace detail {

/// Calls `visit(address, bytes)` for each contiguous run of `tensor`, in row-major order.
template <class Visit>
void for_each_run(const tensor_ref& tensor, Visit visit) {
  if (tensor.numel() == 0) return;
  const shape& sizes = tensor.shape();
  const auto& strides = tensor.strides();
  std::size_t outer = sizes.size();
  std::int64_t run = 1;
  for (; outer > 0 && (sizes[outer - 1] == 1 || strides[outer - 1] == run); --outer) {
    run *= sizes[outer - 1];
  }
  const auto width = static_cast<std::int64_t>(size_of(tensor.dtype()));
  const std::byte* const first = tensor.data();
  std::vector<std::int64_t> index(outer, 0);
  for (std::int64_t offset = 0;;) {
    visit(first + (offset * width), static_cast<std::size_t>(run * width));
    std::size_t d = outer;
    for (; d > 0 && ++index[d - 1] == sizes[d - 1]; --d) {
      offset -= (sizes[d - 1] - 1) * strides[d - 1];
      index[d - 1] = 0;
    }
    if (d == 0) return;
    offset += strides[d - 1];
  }
}

/// Copies the elements of `from`, in row-major order, to `from.nbytes()` bytes at `to`.
inline void copy_dense(const tensor_ref& from, std::byte* to) {
  for_each_run(from, [&](const std::byte* run, std::size_t bytes) {
    std::memcpy(to, run, bytes);
    to += bytes;
  });
}

}  // namespace detail
}  // namespace drover
