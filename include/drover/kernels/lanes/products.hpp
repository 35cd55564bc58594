// Part of recurrent.hpp: matrix products. Each keeps twelve sums in registers, which fills both
// multipliers of a core and fits the sixteen registers of AVX2.

inline constexpr std::int64_t tile = 12;
inline constexpr std::int64_t panel_rows = tile / row_vectors;

/// Neighbouring columns of a matrix.
/// Element (r, k) is `values[r * row_stride + k * column_stride]`.
struct strided_columns {
  const float* values;
  std::int64_t count;
  std::int64_t row_stride;
  std::int64_t column_stride;
};

/// A matrix and a bias, in the order in which they are used: in panels of equal height, and each of
/// those by columns, the bias first. The last panel ends at the last row, so it may repeat rows of
/// the one before.
class packed_matrix {
 public:
  /// All zeros.
  packed_matrix(std::int64_t rows, std::int64_t columns)
      : rows_(rows),
        columns_(columns),
        panels_(work_plan::divide_up(rows, panel_rows)),
        height_(panels_ == 0 ? 1 : work_plan::divide_up(rows, panels_)),
        packed_(work_plan::divide_up(panels_ * height_ * (1 + columns), lanes)),
        multiply_(for_height<panel_rows>(height_)) {}

  packed_matrix(std::int64_t rows, const strided_columns& all) : packed_matrix(rows, all.count) {
    add(0, all);
  }

  /// Adds to the columns from `first` on.
  void add(std::int64_t first, const strided_columns& given) noexcept {
    for (std::int64_t panel = 0; panel != panels_; ++panel) {
      const float* from = given.values + (top_of(panel) * given.row_stride);
      float* to = packed_.scalars() + (((panel * (1 + columns_)) + 1 + first) * height_);
      for (std::int64_t k = 0; k != given.count; ++k, from += given.column_stride, to += height_) {
        for (std::int64_t r = 0; r != height_; ++r) to[r] += from[r * given.row_stride];
      }
    }
  }

  /// It may be null.
  void add_bias(const float* bias) noexcept {
    if (bias != nullptr) add(-1, {bias, 1, 1, 0});
  }

  [[nodiscard, gnu::always_inline]] std::int64_t panels() const noexcept { return panels_; }

  /// `result = matrix * x + bias`. It fetches a portion for each panel.
  [[gnu::always_inline]] void multiply(const row* x, row* result, lookahead& ahead) const noexcept {
    multiply_(*this, x, result, ahead);
  }

 private:
  using product = void (*)(const packed_matrix&, const row*, row*, lookahead&) noexcept;

  [[nodiscard, gnu::always_inline]] std::int64_t top_of(std::int64_t panel) const noexcept {
    return smaller(panel * height_, rows_ - height_);
  }

  template <std::int64_t Height>
  static void multiply_panels(const packed_matrix& matrix, const row* x, row* result,
                              lookahead& ahead) noexcept {
    constexpr std::int64_t count = Height * row_vectors;
    const float* weights = matrix.packed_.scalars();
    const row* const end = x + matrix.columns_;
    for (std::int64_t panel = 0; panel != matrix.panels_; ++panel) {
      ahead.fetch_portion();
      floats sums[std::size_t{count}];
#pragma GCC unroll 12
      for (std::int64_t i = 0; i != count; ++i) sums[i] = splat(weights[i / row_vectors]);
      weights += Height;
      const row* next = x;
      do {
#pragma GCC unroll 12
        for (std::int64_t i = 0; i != count; ++i) {
          sums[i] =
              multiply_add(splat(weights[i / row_vectors]), next->of[i % row_vectors], sums[i]);
        }
        weights += Height;
      } while (++next != end);
      floats* const top = vectors(result + matrix.top_of(panel));
#pragma GCC unroll 12
      for (std::int64_t i = 0; i != count; ++i) top[i] = sums[i];
    }
  }

  template <std::int64_t Height>
  static product for_height(std::int64_t height) noexcept {
    if constexpr (Height > 1) {
      if (height != Height) return for_height<Height - 1>(height);
    }
    return multiply_panels<Height>;
  }

  std::int64_t rows_;
  std::int64_t columns_;
  std::int64_t panels_;
  std::int64_t height_;
  buffer packed_;
  product multiply_;
};
