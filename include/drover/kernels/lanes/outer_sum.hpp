// Part of recurrent.hpp: the gradients of the weights, as sums of outer products.

inline constexpr std::int64_t outer_rows = 4;

/// The same rows of each step.
struct step_rows {
  const row* first;
  std::int64_t stride;
};

template <std::int64_t Columns>
[[gnu::always_inline]] inline void add_outer_tile(step_rows left, step_rows right,
                                                  std::int64_t steps, floats* total) noexcept {
  constexpr std::int64_t count = outer_rows * Columns;
  floats sums[std::size_t{count}];
#pragma GCC unroll 12
  for (std::int64_t i = 0; i != count; ++i) sums[i] = total[i];
  do {
#pragma GCC unroll 4
    for (std::int64_t v = 0; v != row_vectors; ++v) {
#pragma GCC unroll 12
      for (std::int64_t i = 0; i != count; ++i) {
        const std::int64_t r = i / Columns;
        const std::int64_t k = i % Columns;
        floats& sum = sums[(k * outer_rows) + r];
        sum = multiply_add(left.first[r].of[v], right.first[k].of[v], sum);
      }
    }
    left.first += left.stride;
    right.first += right.stride;
  } while (--steps != 0);
#pragma GCC unroll 12
  for (std::int64_t i = 0; i != count; ++i) total[i] = sums[i];
}

/// The same for a column of ones.
[[gnu::always_inline]] inline void add_bias_tile(step_rows left, std::int64_t steps,
                                                 floats* total) noexcept {
  constexpr std::int64_t count = outer_rows * row_vectors;
  floats sums[count]{};
  for (; steps != 0; --steps, left.first += left.stride) {
#pragma GCC unroll 16
    for (std::int64_t i = 0; i != count; ++i) sums[i] += vectors(left.first)[i];
  }
#pragma GCC unroll 16
  for (std::int64_t i = 0; i != count; ++i) total[i / row_vectors] += sums[i];
}

/// For each lane, the sums over many steps of `left[r] * right[k]`, and of `left[r]` alone: the
/// gradients of a matrix and of its bias.
class outer_sum {
 public:
  outer_sum(std::int64_t rows, std::int64_t columns)
      : rows_(rows),
        columns_(columns),
        totals_(work_plan::divide_up(rows, outer_rows) * outer_rows * (columns + 1)) {}

  /// How often `add` fetches a portion.
  [[nodiscard]] std::int64_t tiles() const noexcept {
    return work_plan::divide_up(rows_, outer_rows) * work_plan::divide_up(columns_, 3);
  }

  /// Reads up to three rows past each step's `left`.
  void add(step_rows left, step_rows right, std::int64_t steps, lookahead& ahead) noexcept {
    floats* total = totals_.data();
    for (std::int64_t r = 0; r < rows_; r += outer_rows, left.first += outer_rows) {
      for (std::int64_t k = 0, width = 0; k != columns_; k += width, total += width * outer_rows) {
        const step_rows part{right.first + k, right.stride};
        width = columns_ - k == 4 ? 2 : smaller(3, columns_ - k);
        ahead.fetch_portion();
        if (width == 3) add_outer_tile<3>(left, part, steps, total);
        if (width == 2) add_outer_tile<2>(left, part, steps, total);
        if (width == 1) add_outer_tile<1>(left, part, steps, total);
      }
      add_bias_tile(left, steps, total);
      total += outer_rows;
    }
  }

  /// Writes the sums over all lanes as a contiguous matrix, whose last column is the bias, and
  /// starts again from zero. Returns the end of what it wrote.
  float* drain(float* to) noexcept {
    const floats* total = totals_.data();
    const std::int64_t width = columns_ + 1;
    for (std::int64_t top = 0; top < rows_; top += outer_rows) {
      const std::int64_t filled = smaller(outer_rows, rows_ - top);
      for (std::int64_t k = 0; k != width; ++k, total += outer_rows) {
        const quad sums = lane_sums(total);
        for (std::int64_t r = 0; r != filled; ++r) to[((top + r) * width) + k] = sums[r];
      }
    }
    totals_.clear();
    return to + (rows_ * width);
  }

 private:
  /// The sum of each of four vectors.
  [[gnu::always_inline]] static quad lane_sums(const floats* vectors) noexcept {
    const auto* const from = reinterpret_cast<const float*>(vectors);
    quad sums{};
#pragma GCC unroll 4
    for (std::int64_t l = 0; l != lanes; l += 4) {
      float part[4][4];
      transpose(from + l, from + lanes + l, from + (2 * lanes) + l, from + (3 * lanes) + l,
                {part[0], part[1], part[2], part[3]});
#pragma GCC unroll 4
      for (const auto& each : part) sums += *reinterpret_cast<const quad*>(each);
    }
    return sums;
  }

  std::int64_t rows_;
  std::int64_t columns_;
  buffer totals_;  // by groups of four rows, and each of those by columns
};
