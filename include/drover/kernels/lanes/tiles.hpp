// Part of dense.hpp: one matrix product, a tile of registers at a time.

[[gnu::always_inline]] inline floats load(const float* from) noexcept {
  floats value;
  __builtin_memcpy(&value, from, sizeof(floats));
  return value;
}

[[gnu::always_inline]] inline void store(floats value, float* to) noexcept {
  __builtin_memcpy(to, &value, sizeof(floats));
}

[[gnu::always_inline]] inline std::int64_t vectors_for(std::int64_t columns) noexcept {
  return (columns + lanes - 1) / lanes;
}

/// Rows that have room for whole vectors. What lies past their ends never reaches a result.
template <class Float>
struct whole_rows {
  Float* data = nullptr;
  std::int64_t pitch = 0;
};

/// `result = start + left * right`.
struct product {
  std::int64_t rows = 0;
  std::int64_t depth = 0;
  std::int64_t columns = 0;
  const float* left = nullptr;  ///< (r, k) is at `r * left_row + k * left_step`
  std::int64_t left_row = 0;
  std::int64_t left_step = 0;
  whole_rows<const float> right{};
  std::int64_t right_vector = lanes;  ///< from one vector of a row to the next
  whole_rows<const float> start{};    ///< null for zeros
  whole_rows<float> result{};
  bool rectified = false;
  whole_rows<const float> gate{};  ///< unless it is null, the result is zero where this is
};

/// Where vector `i` of a tile lies.
template <std::int64_t Vectors, class Float>
[[gnu::always_inline]] inline Float* place(const whole_rows<Float>& in, std::int64_t row,
                                           std::int64_t vector, std::int64_t i) noexcept {
  return in.data + ((row + (i / Vectors)) * in.pitch) + ((vector + (i % Vectors)) * lanes);
}

template <std::int64_t Rows, std::int64_t Vectors>
[[gnu::always_inline]] inline void multiply_tile(const product& p, std::int64_t row,
                                                 std::int64_t vector) noexcept {
  floats sums[std::size_t{Rows * Vectors}];
#pragma GCC unroll 24
  for (std::int64_t i = 0; i != Rows * Vectors; ++i) {
    sums[i] = p.start.data != nullptr ? load(place<Vectors>(p.start, row, vector, i)) : floats{};
  }
  const float* left = p.left + (row * p.left_row);
  const float* right = p.right.data + (vector * p.right_vector);
  for (std::int64_t k = 0; k != p.depth; ++k, left += p.left_step, right += p.right.pitch) {
    floats factors[std::size_t{Vectors}];
#pragma GCC unroll 4
    for (std::int64_t v = 0; v != Vectors; ++v) factors[v] = load(right + (v * p.right_vector));
#pragma GCC unroll 24
    for (std::int64_t i = 0; i != Rows * Vectors; ++i) {
      sums[i] = multiply_add(splat(left[i / Vectors * p.left_row]), factors[i % Vectors], sums[i]);
    }
  }
  // Both comparisons let a NaN through, as LibTorch's ReLU and its gradient do.
#pragma GCC unroll 24
  for (std::int64_t i = 0; i != Rows * Vectors; ++i) {
    floats value = sums[i];
    if (p.rectified) value = value < floats{} ? floats{} : value;
    if (p.gate.data != nullptr) {
      value = load(place<Vectors>(p.gate, row, vector, i)) <= floats{} ? floats{} : value;
    }
    store(value, place<Vectors>(p.result, row, vector, i));
  }
}

/// It takes a copy, which no store can change.
template <std::int64_t Rows, std::int64_t Vectors>
void multiply_columns(const product& given, std::int64_t vector) noexcept {
  const product p = given;
  std::int64_t row = 0;
  for (; row + Rows <= p.rows; row += Rows) multiply_tile<Rows, Vectors>(p, row, vector);
  for (; row + 2 <= p.rows; row += 2) multiply_tile<2, Vectors>(p, row, vector);
  if (row != p.rows) multiply_tile<1, Vectors>(p, row, vector);
}

[[gnu::always_inline]] inline floats add_term(const product& p, std::int64_t k, std::int64_t vector,
                                              floats sum) noexcept {
  return multiply_add(splat(p.left[k * p.left_step]), load(place<1>(p.right, k, vector, 0)), sum);
}

/// For a product of one row, with no ReLU and no gate. A tile would have too few sums to keep the
/// core busy, so this has several for each vector.
inline void multiply_row(const product& p) noexcept {
  constexpr std::int64_t ways = 8;
  for (std::int64_t vector = 0; vector != vectors_for(p.columns); ++vector) {
    floats sums[ways]{};
    std::int64_t k = 0;
    for (; k + ways <= p.depth; k += ways) {
#pragma GCC unroll 8
      for (std::int64_t i = 0; i != ways; ++i) sums[i] = add_term(p, k + i, vector, sums[i]);
    }
    floats total = p.start.data != nullptr ? load(place<1>(p.start, 0, vector, 0)) : floats{};
    for (; k != p.depth; ++k) total = add_term(p, k, vector, total);
#pragma GCC unroll 8
    for (const floats& each : sums) total += each;
    store(total, place<1>(p.result, 0, vector, 0));
  }
}

[[gnu::always_inline]] inline float dot(const float* a, const float* b,
                                        std::int64_t count) noexcept {
  floats sums{};
  std::int64_t i = 0;
  for (; i + lanes <= count; i += lanes) sums = multiply_add(load(a + i), load(b + i), sums);
  quad folded{};
#pragma GCC unroll 4
  for (std::int64_t l = 0; l != lanes; l += 4) {
    folded += quad{sums[l], sums[l + 1], sums[l + 2], sums[l + 3]};
  }
  folded += __builtin_shufflevector(folded, folded, 2, 3, 0, 1);
  float sum = folded[0] + folded[1];
  for (; i != count; ++i) sum += a[i] * b[i];
  return sum;
}

/// AVX-512 has 32 registers, and the others have 16.
inline void multiply(const product& p) noexcept {
  const std::int64_t vectors = vectors_for(p.columns);
  std::int64_t done = 0;
  if constexpr (lanes == 16) {
    for (; done + 4 <= vectors; done += 4) multiply_columns<6, 4>(p, done);
  }
  for (; done + 2 <= vectors; done += 2) multiply_columns<lanes == 16 ? 8 : 6, 2>(p, done);
  if (done != vectors) multiply_columns<8, 1>(p, done);
}
