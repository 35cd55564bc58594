// Part of recurrent.hpp: matrix products. Each keeps twelve sums in registers, which fills both
// multipliers of a core and fits the sixteen registers of AVX2.

inline constexpr std::int64_t tile = 12;

/// A product writes whole panels, so it may go past the end of its result.
inline constexpr std::int64_t overrun = work_plan::overrun;
static_assert(overrun >= tile - 1);

/// A copy of a matrix, in the order in which it is multiplied: in panels of equal height, and each
/// of those by columns.
class packed_matrix {
 public:
  /// Element (r, k) is `values[r * row_stride + k * column_stride]`.
  packed_matrix(const float* values, std::int64_t rows, std::int64_t columns,
                std::int64_t row_stride, std::int64_t column_stride)
      : panels_(work_plan::divide_up(rows, tile)),
        height_(panels_ == 0 ? 1 : work_plan::divide_up(rows, panels_)),
        columns_(columns),
        packed_(work_plan::divide_up(panels_ * height_ * columns, lanes)),
        multiply_(for_height<tile>(height_)) {
    for (std::int64_t top = 0; top < rows; top += height_) {
      const std::int64_t filled = smaller(height_, rows - top);
      for (std::int64_t k = 0; k != columns; ++k) {
        const float* const from = values + (top * row_stride) + (k * column_stride);
        float* const to = packed_.scalars() + (top * columns) + (k * height_);
        for (std::int64_t r = 0; r != filled; ++r) to[r] = from[r * row_stride];
      }
    }
  }

  /// `sum = start + matrix * x`. `start` may be `sum`.
  [[gnu::always_inline]] void multiply(const floats* x, const floats* start,
                                       floats* sum) const noexcept {
    multiply_(*this, x, start, sum);
  }

 private:
  using product = void (*)(const packed_matrix&, const floats*, const floats*, floats*) noexcept;

  template <std::size_t Height>
  static void multiply_panels(const packed_matrix& matrix, const floats* x, const floats* start,
                              floats* sum) noexcept {
    const float* weights = matrix.packed_.scalars();
    const floats* const end = x + matrix.columns_;
    for (std::int64_t left = matrix.panels_; left != 0; --left, start += Height, sum += Height) {
      floats sums[Height];
#pragma GCC unroll 12
      for (std::size_t r = 0; r != Height; ++r) sums[r] = start[r];
      const floats* next = x;
      do {
        const floats factor = *next;
#pragma GCC unroll 12
        for (std::size_t r = 0; r != Height; ++r) {
          sums[r] = multiply_add(splat(weights[r]), factor, sums[r]);
        }
        weights += Height;
      } while (++next != end);
#pragma GCC unroll 12
      for (std::size_t r = 0; r != Height; ++r) sum[r] = sums[r];
    }
  }

  template <std::int64_t Height>
  static product for_height(std::int64_t height) noexcept {
    if constexpr (Height > 1) {
      if (height != Height) return for_height<Height - 1>(height);
    }
    return multiply_panels<Height>;
  }

  std::int64_t panels_;
  std::int64_t height_;
  std::int64_t columns_;
  buffer packed_;
  product multiply_;
};

inline constexpr std::int64_t outer_rows = 4;

template <std::size_t Columns>
[[gnu::always_inline]] inline void add_outer_tile(const floats* left, std::int64_t left_stride,
                                                  const floats* right, std::int64_t right_stride,
                                                  std::int64_t steps, floats* total) noexcept {
  constexpr std::size_t rows = outer_rows;
  floats sums[rows * Columns];
#pragma GCC unroll 12
  for (std::size_t i = 0; i != rows * Columns; ++i) sums[i] = floats{};
  do {
#pragma GCC unroll 12
    for (std::size_t i = 0; i != rows * Columns; ++i) {
      const std::size_t r = i / Columns;
      const std::size_t k = i % Columns;
      sums[(k * rows) + r] = multiply_add(left[r], right[k], sums[(k * rows) + r]);
    }
    left += left_stride;
    right += right_stride;
  } while (--steps != 0);
#pragma GCC unroll 12
  for (std::size_t i = 0; i != rows * Columns; ++i) total[i] += sums[i];
}

/// For each lane, the sum over many steps of `left[r] * right[k]`. It has at least two columns.
class outer_sum {
 public:
  outer_sum(std::int64_t rows, std::int64_t columns)
      : rows_(rows),
        columns_(columns),
        size_(work_plan::divide_up(rows, outer_rows) * outer_rows * columns),
        totals_(size_) {}

  /// Reads up to three vectors past each step's `left`.
  void add(const floats* left, std::int64_t left_stride, const floats* right,
           std::int64_t right_stride, std::int64_t steps) noexcept {
    floats* total = totals_.data();
    for (std::int64_t r = 0; r < rows_; r += outer_rows) {
      std::int64_t k = 0;
      for (; columns_ - k == 3 || columns_ - k > 4; k += 3, total += 3 * outer_rows) {
        add_outer_tile<3>(left + r, left_stride, right + k, right_stride, steps, total);
      }
      for (; k != columns_; k += 2, total += 2 * outer_rows) {
        add_outer_tile<2>(left + r, left_stride, right + k, right_stride, steps, total);
      }
    }
  }

  /// Writes the sums over all lanes as a contiguous matrix, and starts again from zero.
  void drain(float* matrix) noexcept {
    const float* total = totals_.scalars();
    for (std::int64_t top = 0; top < rows_; top += outer_rows) {
      const std::int64_t filled = smaller(outer_rows, rows_ - top);
      for (std::int64_t k = 0; k != columns_; ++k, total += outer_rows * lanes) {
        quad sums{};
#pragma GCC unroll 4
        for (std::int64_t l = 0; l != lanes; l += 4) {
          float part[4][4];
          transpose(total + l, total + lanes + l, total + (2 * lanes) + l, total + (3 * lanes) + l,
                    {part[0], part[1], part[2], part[3]});
#pragma GCC unroll 4
          for (const auto& each : part) sums += *reinterpret_cast<const quad*>(each);
        }
        for (std::int64_t r = 0; r != filled; ++r) matrix[((top + r) * columns_) + k] = sums[r];
      }
    }
    clear(totals_.data(), size_);
  }

 private:
  std::int64_t rows_;
  std::int64_t columns_;
  std::int64_t size_;
  buffer totals_;  // by groups of four rows, and each of those by columns
};
