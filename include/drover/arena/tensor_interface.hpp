#pragma once

#include <algorithm>
#include <array>
#include <cassert>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include <drover/arena/detail/layout.hpp>
#include <drover/io/dtype.hpp>
#include <drover/io/shape.hpp>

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

namespace drover::detail {

enum class ownership : bool { borrows, owns };

/// The interface that every tensor type shares. `Tensor` is the derived type and supplies
/// `Byte* storage() const`. Views are `Tensor`s over the same storage; none copies an element.
/// A dimension may be negative, to count from the end. Bad arguments throw `error`.
template <class Tensor, class Byte, ownership Ownership>
class tensor_interface {
  template <class T>
  using qualified = std::conditional_t<std::is_const_v<Byte>, const T, T>;
  static constexpr bool owning = Ownership == ownership::owns;

 public:
  /// The type of the elements.
  [[nodiscard]] drover::dtype dtype() const noexcept { return layout_.type; }
  /// The length of each dimension, outermost first.
  [[nodiscard]] const drover::shape& shape() const noexcept { return layout_.sizes; }
  /// The step along each dimension, in elements.
  [[nodiscard]] const std::vector<std::int64_t>& strides() const noexcept {
    return layout_.strides;
  }
  /// The number of dimensions.
  [[nodiscard]] std::size_t rank() const noexcept { return layout_.sizes.size(); }
  /// The length of one dimension. Here and in the views, a negative `dim` counts from the end, and
  /// one that does not exist throws `error`.
  [[nodiscard]] std::int64_t size(int dim) const { return layout_.sizes[dimension(layout_, dim)]; }
  /// The number of elements.
  [[nodiscard]] std::int64_t numel() const noexcept { return element_count(layout_); }
  /// The bytes in the elements, not counting any gaps between them.
  [[nodiscard]] std::size_t nbytes() const noexcept {
    return static_cast<std::size_t>(numel()) * size_of(dtype());
  }
  /// Whether the elements lie in row-major order with no gaps.
  [[nodiscard]] bool is_contiguous() const noexcept { return is_dense(layout_); }

  /// The first element's address; it may be null if there are no elements.
  [[nodiscard]] Byte* data() const {
    Byte* const base = self().storage();
    return base == nullptr ? base
                           : base + (static_cast<std::size_t>(layout_.offset) * size_of(dtype()));
  }

  /// Every element in row-major order, const if the tensor is read-only. Throws `error` unless the
  /// tensor is contiguous and holds `T`.
  template <element T>
  [[nodiscard]] std::span<qualified<T>> values() const& {
    if (!is_contiguous()) {
      fail("values() needs a contiguous tensor; use view<T, Rank>() or arena.copy()");
    }
    return {typed<T>(), static_cast<std::size_t>(numel())};
  }
  template <element T>
    requires owning
  void values() const&& = delete;  // The span would outlive its memory: name the tensor first.

  /// Indexed access for any strides, const if the tensor is read-only. Throws `error` unless the
  /// tensor holds `T` in `Rank` dimensions.
  template <element T, std::size_t Rank>
  [[nodiscard]] tensor_view<qualified<T>, Rank> view() const& {
    if (rank() != Rank) fail("asked for ", Rank, " dimensions of shape ", shape_text(shape()));
    typename tensor_view<qualified<T>, Rank>::indices sizes{};
    auto steps = sizes;
    std::copy_n(layout_.sizes.begin(), Rank, sizes.begin());
    std::copy_n(layout_.strides.begin(), Rank, steps.begin());
    return {typed<T>(), sizes, steps};
  }
  template <element T, std::size_t Rank>
    requires owning
  void view() const&& = delete;  // The view would outlive its memory: name the tensor first.

  /// The value of a tensor that has one element. Throws `error` unless it has one, of type `T`.
  template <element T>
  [[nodiscard]] T item() const {
    if (numel() != 1) fail("item() needs one element, but the shape is ", shape_text(shape()));
    return *typed<T>();
  }

  /// A view of positions `begin`, `begin + step`, ... before `end` of one dimension. Throws `error`
  /// unless 0 <= begin <= end <= size(dim) and `step` is positive.
  [[nodiscard]] Tensor slice(int dim, std::int64_t begin, std::int64_t end,
                             std::int64_t step = 1) const {
    return with(sliced(layout_, dim, begin, end, step));
  }
  /// A view of one position of a dimension, which the result lacks. Throws `error` unless 0 <=
  /// index < size(dim).
  [[nodiscard]] Tensor select(int dim, std::int64_t index) const {
    return with(selected(layout_, dim, index));
  }
  /// Short for `select(0, row)`.
  [[nodiscard]] Tensor operator[](std::int64_t row) const { return select(0, row); }
  /// A view with two dimensions swapped.
  [[nodiscard]] Tensor transpose(int first, int second) const {
    return with(transposed(layout_, first, second));
  }
  /// A view of the same elements in another shape. One length may be -1, to be worked out. Throws
  /// `error` if the tensor is not contiguous, or the number of elements would change.
  [[nodiscard]] Tensor reshape(const drover::shape& sizes) const {
    return with(reshaped(layout_, sizes));
  }
  /// Windows of `size` positions of one dimension, one every `step`. As in PyTorch, that dimension
  /// then counts the windows and a new last one runs along each. Throws `error` unless 1 <= size <=
  /// size(dim) and `step` is positive.
  [[nodiscard]] Tensor unfold(int dim, std::int64_t size, std::int64_t step = 1) const {
    return with(unfolded(layout_, dim, size, step));
  }
  /// Any view that stays inside this contiguous tensor. `steps` and `offset` count its elements.
  /// Throws `error` if the tensor is not contiguous or the view would leave it.
  [[nodiscard]] Tensor as_strided(drover::shape sizes, std::vector<std::int64_t> steps,
                                  std::int64_t offset = 0) const {
    return with(restrided(layout_, std::move(sizes), std::move(steps), offset));
  }

 private:
  friend Tensor;
  friend struct tensor_access;

  tensor_interface() = default;
  explicit tensor_interface(layout l) noexcept : layout_(std::move(l)) {}

  [[nodiscard]] const Tensor& self() const noexcept { return static_cast<const Tensor&>(*this); }

  [[nodiscard]] Tensor with(layout l) const {
    Tensor result = self();
    result.layout_ = std::move(l);
    return result;
  }

  template <class T>
  [[nodiscard]] qualified<T>* typed() const {
    if (dtype_of<T> != dtype()) {
      fail("asked for ", to_string(dtype_of<T>), " elements of a tensor that holds ",
           to_string(dtype()));
    }
    return reinterpret_cast<qualified<T>*>(data());
  }

  layout layout_;
};

/// Lets drover's other layers take a tensor apart and put one together.
struct tensor_access {
  template <class Tensor>
  static const layout& layout_of(const Tensor& tensor) noexcept {
    return tensor.layout_;
  }
  template <class Tensor>
  static const auto& owner_of(const Tensor& tensor) noexcept {
    return tensor.owner_;
  }
  template <class Tensor, class... Parts>
  static Tensor make(Parts&&... parts) {
    return Tensor(std::forward<Parts>(parts)...);
  }
};

}  // namespace drover::detail
