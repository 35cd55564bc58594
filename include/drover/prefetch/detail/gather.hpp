#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include <drover/arena/shared_tensor.hpp>
#include <drover/arena/tensor_ref.hpp>
#include <drover/os/linkage.hpp>
#include <drover/prefetch/field.hpp>

namespace drover::detail {

template <class T>
concept tensor_like = std::convertible_to<T, tensor_ref>;

/// A view, with whatever keeps its memory alive.
struct held_tensor {
  tensor_ref view;
  std::shared_ptr<const void> owner;
  const shared_tensor* shared = nullptr;  ///< the owner, if it is one
};

/// Row `i` of a series starts at its step `first + i * stride`.
struct sliding {
  std::int64_t first = 0;
  std::int64_t count = 0;
  std::int64_t stride = 1;
  std::optional<std::int64_t> length{};  ///< unset, a row is one step, with no dimension for time
};

/// Keeps a tensor's handle or a temporary container; borrows a named container.
template <tensor_like T>
held_tensor hold(T&& tensor) {
  if constexpr (std::is_lvalue_reference_v<T> && std::ranges::range<T>) {
    return {.view = tensor, .owner = nullptr};
  } else {
    const auto kept = std::make_shared<const std::remove_cvref_t<T>>(std::forward<T>(tensor));
    held_tensor held{.view = *kept, .owner = kept};
    if constexpr (std::same_as<std::remove_cvref_t<T>, shared_tensor>) held.shared = kept.get();
    return held;
  }
}

/// Copies rows of a tensor with any strides to contiguous memory. Indices are not checked.
class row_gather {
 public:
  DROVER_RUNTIME explicit row_gather(held_tensor tensor, std::optional<sliding> slide = {});

  [[nodiscard]] const held_tensor& whole() const noexcept { return whole_; }
  [[nodiscard]] const std::optional<sliding>& slide() const noexcept { return slide_; }
  [[nodiscard]] std::int64_t rows() const noexcept { return rows_; }
  [[nodiscard]] const field& row() const noexcept { return row_; }
  [[nodiscard]] std::size_t row_bytes() const noexcept { return row_bytes_; }

  DROVER_RUNTIME void copy(std::span<const std::int64_t> rows, std::byte* out) const noexcept;

  /// Rows `begin` to `end`.
  DROVER_RUNTIME void copy(std::int64_t begin, std::int64_t end, std::byte* out) const noexcept;

 private:
  template <class Rows>
  void copy_each(const Rows& rows, std::byte* out) const noexcept;
  template <class Rows, class Size, class Copier>
  void copy_runs(const Rows& rows, std::byte* out, Size bytes, const Copier& copier) const noexcept;

  held_tensor whole_;
  std::optional<sliding> slide_;
  field row_;
  std::int64_t rows_ = 0;
  std::size_t row_bytes_ = 0;
  const std::byte* first_ = nullptr;
  std::int64_t step_ = 0;             // bytes from one row to the next
  std::vector<std::ptrdiff_t> runs_;  // where a row's contiguous pieces start
  std::size_t run_bytes_ = 0;
};

}  // namespace drover::detail

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/prefetch/detail/impl/gather.ipp>
#endif
