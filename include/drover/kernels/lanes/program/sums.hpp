// Part of program.hpp: the words that add up rows, weighted or not.

/// What a product does to its results: nothing, a ReLU, or the gradient of the ReLU that gave the
/// rows `in[1]`.
enum class ending : std::uint8_t { plain, rectified, masked };

/// Writes the result `index` of a product.
template <std::size_t Vectors>
[[gnu::always_inline]] inline void finish_row(const instruction& in, float* memory,
                                              std::int64_t index, const floats (&sums)[Vectors],
                                              ending how) noexcept {
  floats* const to = row_at(memory, in.out[index]);
#pragma GCC unroll 4
  for (std::size_t v = 0; v != Vectors; ++v) {
    floats y = sums[v];
    if (how == ending::rectified) y = y < 0 ? floats{} : y;
    if (how == ending::masked) y = row_at(memory, in.in[1][index])[v] <= 0 ? floats{} : y;
    to[v] = y;
  }
}

/// `Rows` of a product's results from `top` on, at one position and for `Vectors` of their vectors.
/// `memory` is moved on to the first of those.
template <std::int64_t Rows, std::int64_t Vectors>
[[gnu::always_inline]] inline void product_tile(const instruction& in, float* memory,
                                                std::int64_t position, std::int64_t top,
                                                ending how) noexcept {
  const auto* const bias = start_of<const float>(in.second);
  const float* weights[std::size_t{Rows}];
  floats sums[std::size_t{Rows}][std::size_t{Vectors}];
#pragma GCC unroll 8
  for (std::int64_t r = 0; r != Rows; ++r) {
    weights[r] = start_of<const float>(in.first) + in.first.rows[top + r];
#pragma GCC unroll 4
    for (floats& each : sums[r]) each = splat(bias != nullptr ? bias[in.second.rows[top + r]] : 0);
  }
  const std::int64_t depth = in.depth;
  const std::int32_t* const rows = in.in[0] + (position * depth);
  const std::int64_t* const columns = in.first.columns;
#pragma GCC unroll 2
  for (std::int64_t k = 0; k != depth; ++k) {
    floats factors[std::size_t{Vectors}];
#pragma GCC unroll 4
    for (std::int64_t v = 0; v != Vectors; ++v) factors[v] = row_at(memory, rows[k])[v];
#pragma GCC unroll 8
    for (std::int64_t r = 0; r != Rows; ++r) {
      const floats weight = splat(weights[r][columns[k]]);
#pragma GCC unroll 4
      for (std::int64_t v = 0; v != Vectors; ++v) {
        sums[r][v] = multiply_add(weight, factors[v], sums[r][v]);
      }
    }
  }
#pragma GCC unroll 8
  for (std::int64_t r = 0; r != Rows; ++r)
    finish_row(in, memory, (position * in.count) + top + r, sums[r], how);
}

/// Two tiles of four rows keep the core busier than one of six and one of two.
template <std::int64_t Vectors>
void product_columns(const instruction& in, float* memory, std::int64_t position,
                     ending how) noexcept {
  std::int64_t top = 0;
  for (; in.count - top >= 6 && in.count - top != 8; top += 6) {
    product_tile<6, Vectors>(in, memory, position, top, how);
  }
  for (; in.count - top >= 4; top += 4) product_tile<4, Vectors>(in, memory, position, top, how);
  for (; in.count - top >= 2; top += 2) product_tile<2, Vectors>(in, memory, position, top, how);
  if (top != in.count) product_tile<1, Vectors>(in, memory, position, top, how);
}

/// At each position, `count` rows that are sums of `depth` others. Weight (r, k) is
/// `first[rows[r] + columns[k]]`, and a sum starts from `second[rows[r]]`. AVX-512 has 32
/// registers, and the others have 16.
template <ending How>
bool product(const instruction& in, float* memory) {
  const std::int64_t vectors = vectors_for(in.samples);
  for (std::int64_t position = 0; position != in.positions; ++position) {
    std::int64_t v = 0;
    if constexpr (lanes == 16) {
      for (; v + 4 <= vectors; v += 4) product_columns<4>(in, memory + (v * lanes), position, How);
    }
    for (; v + 2 <= vectors; v += 2) product_columns<2>(in, memory + (v * lanes), position, How);
    if (v != vectors) product_columns<1>(in, memory + (v * lanes), position, How);
  }
  return true;
}

/// The positions and vectors whose rows are in the cache together.
struct stretch {
  std::int64_t position;
  std::int64_t positions;
  std::int64_t vector;
  std::int64_t vectors;
};

/// Adds the totals of `count` vectors to as many weights' gradients; with 0, of four to neighbours.
[[gnu::always_inline]] inline void add_totals(const floats (&sums)[4], float* row,
                                              const std::int64_t* columns,
                                              std::int64_t count) noexcept {
  const quad a = folded(sums[0]);
  const quad b = folded(sums[1]);
  const quad c = folded(sums[2]);
  const quad d = folded(sums[3]);
  const quad ab =
      __builtin_shufflevector(a, b, 0, 4, 1, 5) + __builtin_shufflevector(a, b, 2, 6, 3, 7);
  const quad cd =
      __builtin_shufflevector(c, d, 0, 4, 1, 5) + __builtin_shufflevector(c, d, 2, 6, 3, 7);
  const quad totals =
      __builtin_shufflevector(ab, cd, 0, 1, 4, 5) + __builtin_shufflevector(ab, cd, 2, 3, 6, 7);
  if (count == 0) {
    *reinterpret_cast<quad*>(row + *columns) += totals;
  } else {
    for (std::int64_t k = 0; k != count; ++k) row[columns[k]] += totals[k];
  }
}

template <std::int64_t Rows>
void outer_rows_of(const instruction& in, float* memory, stretch part, std::int64_t top) noexcept {
  for (std::int64_t left = 0; left < in.depth; left += 4) {
    floats sums[std::size_t{Rows}][4]{};
    const std::int64_t width = smaller(4, in.depth - left);
    for (std::int64_t p = part.position; p != part.position + part.positions; ++p) {
      const floats* gradients[4];
      const floats* inputs[4];
#pragma GCC unroll 4
      for (std::int64_t i = 0; i != 4; ++i) {
        gradients[i] = row_at(memory, in.in[0][(p * in.count) + top + smaller(i, Rows - 1)]);
        inputs[i] = row_at(memory, in.in[1][(p * in.depth) + left + smaller(i, width - 1)]);
      }
#pragma GCC unroll 2
      for (std::int64_t v = part.vector; v != part.vector + part.vectors; ++v) {
#pragma GCC unroll 4
        for (std::int64_t k = 0; k != 4; ++k) {
          const floats input = rounded(inputs[k][v]);  // which keeps it in a register
#pragma GCC unroll 4
          for (std::int64_t r = 0; r != Rows; ++r) {
            sums[r][k] = multiply_add(gradients[r][v], input, sums[r][k]);
          }
        }
      }
    }
    const std::int64_t* const columns = in.first.columns + left;
    const std::int64_t apart = four_in_a_row(columns, width) ? 0 : width;
#pragma GCC unroll 4
    for (std::int64_t r = 0; r != Rows; ++r) {
      add_totals(sums[r], start_of<float>(in.first) + in.first.rows[top + r], columns, apart);
    }
  }
}

/// Adds the gradient of a product's weights to `first`. `in[0]` are the gradients of its results,
/// and `in[1]` its arguments.
inline bool outer_product(const instruction& in, float* memory) {
  constexpr std::int64_t tall = lanes == 16 ? 4 : 3;
  constexpr std::int64_t most = 512 / lanes;
  const std::int64_t vectors = vectors_for(in.samples);
  const std::int64_t positions = vectors < most ? most / vectors : 1;
  for (std::int64_t p = 0; p < in.positions; p += positions) {
    for (std::int64_t v = 0; v < vectors; v += most) {
      const stretch part{p, smaller(positions, in.positions - p), v, smaller(most, vectors - v)};
      std::int64_t top = 0;
      for (; in.count - top >= tall && (tall != 3 || in.count - top != 4); top += tall) {
        outer_rows_of<tall>(in, memory, part, top);
      }
      for (; in.count - top >= 2; top += 2) outer_rows_of<2>(in, memory, part, top);
      if (top != in.count) outer_rows_of<1>(in, memory, part, top);
    }
  }
  return true;
}

/// Each row times its number in `first`, plus that in `second`. Either may be missing.
inline bool affine(const instruction& in, float* memory) {
  const auto* const scales = start_of<const float>(in.first);
  const auto* const shifts = start_of<const float>(in.second);
  const std::int64_t vectors = vectors_for(in.samples);
  for (std::int64_t r = 0; r != in.count; ++r) {
    const floats scale = splat(scales != nullptr ? scales[in.first.rows[r]] : 1);
    const floats shift = splat(shifts != nullptr ? shifts[in.second.rows[r]] : -0.0F);
    const floats* const x = row_at(memory, in.in[0][r]);
    floats* const out = row_at(memory, in.out[r]);
#pragma GCC unroll 4
    for (std::int64_t v = 0; v != vectors; ++v) out[v] = multiply_add(x[v], scale, shift);
  }
  return true;
}

/// Adds the sum over the samples of each gradient `in[0]` times its row `in[1]` to a number of
/// `first`, and that of the gradient alone to one of `second`, if there is that.
inline bool dot(const instruction& in, float* memory) {
  const std::int64_t vectors = vectors_for(in.samples);
  for (std::int64_t r = 0; r != in.count; ++r) {
    const floats* const a = row_at(memory, in.in[0][r]);
    const floats* const b = row_at(memory, in.in[1][r]);
    floats sums[2]{};
    std::int64_t v = 0;
    for (; v + 2 <= vectors; v += 2) {
      sums[0] = multiply_add(a[v], b[v], sums[0]);
      sums[1] = multiply_add(a[v + 1], b[v + 1], sums[1]);
    }
    if (v != vectors) sums[0] = multiply_add(a[v], b[v], sums[0]);
    start_of<float>(in.first)[in.first.rows[r]] += lane_total(sums[0] + sums[1]);
    if (in.second.base == nullptr) continue;
    start_of<float>(in.second)[in.second.rows[r]] += row_total(a, in.samples);
  }
  return true;
}

template <std::int64_t Vectors>
[[gnu::always_inline]] inline void sum_tile(float* memory, const std::int32_t* first,
                                            const std::int32_t* last, std::int32_t to) noexcept {
  floats sums[std::size_t{Vectors}];
#pragma GCC unroll 8
  for (std::int64_t v = 0; v != Vectors; ++v) sums[v] = row_at(memory, *first)[v];
  while (++first != last) {
#pragma GCC unroll 8
    for (std::int64_t v = 0; v != Vectors; ++v) sums[v] += row_at(memory, *first)[v];
  }
#pragma GCC unroll 8
  for (std::int64_t v = 0; v != Vectors; ++v) row_at(memory, to)[v] = sums[v];
}

/// Row `r` is the sum of those of `in[0]` from `first.rows[r]` to `first.rows[r + 1]`.
inline bool sum(const instruction& in, float* memory) {
  const std::int64_t vectors = vectors_for(in.samples);
  for (std::int64_t r = 0; r != in.count; ++r) {
    const std::int32_t* const first = in.in[0] + in.first.rows[r];
    const std::int32_t* const last = in.in[0] + in.first.rows[r + 1];
    std::int64_t v = 0;
    for (; v + 8 <= vectors; v += 8) sum_tile<8>(memory + (v * lanes), first, last, in.out[r]);
    for (; v != vectors; ++v) sum_tile<1>(memory + (v * lanes), first, last, in.out[r]);
  }
  return true;
}
