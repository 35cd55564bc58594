// Part of recurrent.hpp: arrays of vectors, and their way to and from rows of floats.

using bits = std::uint32_t __attribute__((vector_size(sizeof(floats))));
inline constexpr std::int64_t lanes = sizeof(floats) / sizeof(float);

[[gnu::always_inline]] inline floats splat(float x) noexcept { return x - floats{}; }

[[gnu::always_inline]] inline std::int64_t smaller(std::int64_t a, std::int64_t b) noexcept {
  return b < a ? b : a;
}

[[gnu::always_inline]] inline void copy(const floats* from, std::int64_t count,
                                        floats* to) noexcept {
  for (std::int64_t i = 0; i != count; ++i) to[i] = from[i];
}

[[gnu::always_inline]] inline void clear(floats* vectors, std::int64_t count) noexcept {
  __builtin_memset(vectors, 0, static_cast<std::size_t>(count) * sizeof(floats));
}

/// Owns vectors that start as zeros.
class buffer {
 public:
  explicit buffer(std::int64_t count) : data_(new floats[static_cast<std::size_t>(count)]()) {}
  buffer(const buffer&) = delete;
  buffer& operator=(const buffer&) = delete;
  ~buffer() { delete[] data_; }

  [[nodiscard, gnu::always_inline]] floats* data() const noexcept { return data_; }
  [[nodiscard, gnu::always_inline]] float* scalars() const noexcept {
    return reinterpret_cast<float*>(data_);
  }

 private:
  floats* data_;
};

/// A row of floats for each lane.
template <class Float>
struct lane_rows {
  Float* of[lanes];
};

using quad = float __attribute__((vector_size(16), aligned(4), may_alias));

/// Row `i` of the result is element `i` of each of four rows.
[[gnu::always_inline]] inline void transpose(const float* a, const float* b, const float* c,
                                             const float* d, float* const (&to)[4]) noexcept {
  const quad p = *reinterpret_cast<const quad*>(a);
  const quad q = *reinterpret_cast<const quad*>(b);
  const quad r = *reinterpret_cast<const quad*>(c);
  const quad s = *reinterpret_cast<const quad*>(d);
  const quad low_pq = __builtin_shufflevector(p, q, 0, 4, 1, 5);
  const quad low_rs = __builtin_shufflevector(r, s, 0, 4, 1, 5);
  const quad high_pq = __builtin_shufflevector(p, q, 2, 6, 3, 7);
  const quad high_rs = __builtin_shufflevector(r, s, 2, 6, 3, 7);
  *reinterpret_cast<quad*>(to[0]) = __builtin_shufflevector(low_pq, low_rs, 0, 1, 4, 5);
  *reinterpret_cast<quad*>(to[1]) = __builtin_shufflevector(low_pq, low_rs, 2, 3, 6, 7);
  *reinterpret_cast<quad*>(to[2]) = __builtin_shufflevector(high_pq, high_rs, 0, 1, 4, 5);
  *reinterpret_cast<quad*>(to[3]) = __builtin_shufflevector(high_pq, high_rs, 2, 3, 6, 7);
}

/// Lane `l` of vector `i` becomes element `i` of row `l`.
inline void gather(const lane_rows<const float>& rows, std::int64_t count, floats* to) noexcept {
  auto* out = reinterpret_cast<float*>(to);
  std::int64_t i = 0;
  for (; i + 4 <= count; i += 4, out += 4 * lanes) {
#pragma GCC unroll 4
    for (std::int64_t l = 0; l != lanes; l += 4) {
      transpose(rows.of[l] + i, rows.of[l + 1] + i, rows.of[l + 2] + i, rows.of[l + 3] + i,
                {out + l, out + lanes + l, out + (2 * lanes) + l, out + (3 * lanes) + l});
    }
  }
  for (; i != count; ++i, out += lanes) {
#pragma GCC unroll 16
    for (std::int64_t l = 0; l != lanes; ++l) out[l] = rows.of[l][i];
  }
}

/// The inverse of `gather`.
inline void scatter(const floats* from, std::int64_t count, const lane_rows<float>& rows) noexcept {
  const auto* in = reinterpret_cast<const float*>(from);
  std::int64_t i = 0;
  for (; i + 4 <= count; i += 4, in += 4 * lanes) {
#pragma GCC unroll 4
    for (std::int64_t l = 0; l != lanes; l += 4) {
      transpose(in + l, in + lanes + l, in + (2 * lanes) + l, in + (3 * lanes) + l,
                {rows.of[l] + i, rows.of[l + 1] + i, rows.of[l + 2] + i, rows.of[l + 3] + i});
    }
  }
  for (; i != count; ++i, in += lanes) {
#pragma GCC unroll 16
    for (std::int64_t l = 0; l != lanes; ++l) rows.of[l][i] = in[l];
  }
}
