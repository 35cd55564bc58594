// Part of all.hpp: arrays of vectors, and their way to and from rows of floats.

using bits = std::uint32_t __attribute__((vector_size(sizeof(floats))));
inline constexpr std::int64_t lanes = sizeof(floats) / sizeof(float);
inline constexpr std::size_t cache_line = 64;

[[gnu::always_inline]] inline floats splat(float x) noexcept { return x - floats{}; }

[[gnu::always_inline]] inline std::int64_t smaller(std::int64_t a, std::int64_t b) noexcept {
  return b < a ? b : a;
}

/// Owns vectors that start as zeros, at the start of a line of the cache.
class buffer {
 public:
  explicit buffer(std::int64_t count)
      : bytes_(static_cast<std::size_t>(count) * sizeof(floats)),
        data_(::operator new(bytes_, std::align_val_t{cache_line})) {
    clear();
  }
  buffer(const buffer&) = delete;
  buffer& operator=(const buffer&) = delete;
  ~buffer() { ::operator delete(data_, std::align_val_t{cache_line}); }

  [[nodiscard, gnu::always_inline]] floats* data() const noexcept {
    return static_cast<floats*>(data_);
  }
  [[nodiscard, gnu::always_inline]] float* scalars() const noexcept {
    return static_cast<float*>(data_);
  }
  void clear() noexcept { __builtin_memset(data_, 0, bytes_); }

 private:
  std::size_t bytes_;
  void* data_;
};

/// A row of floats for each lane of one vector, or of several side by side.
template <class Float, std::int64_t Lanes = lanes>
struct lane_rows {
  Float* of[std::size_t{Lanes}];
};

/// Four floats of any row. Clang would ignore these attributes if they stood beside the size.
using quad [[gnu::aligned(4), gnu::may_alias]] = float __attribute__((vector_size(16)));
static_assert(alignof(quad) == alignof(float));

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

/// Copies element `i` of row `l` to float `i * Lanes + l` of `to`.
template <std::int64_t Lanes>
void gather(const lane_rows<const float, Lanes>& rows, std::int64_t count, void* to) noexcept {
  auto* out = static_cast<float*>(to);
  std::int64_t i = 0;
  for (; i + 4 <= count; i += 4, out += 4 * Lanes) {
#pragma GCC unroll 4
    for (std::int64_t l = 0; l != Lanes; l += 4) {
      transpose(rows.of[l] + i, rows.of[l + 1] + i, rows.of[l + 2] + i, rows.of[l + 3] + i,
                {out + l, out + Lanes + l, out + (2 * Lanes) + l, out + (3 * Lanes) + l});
    }
  }
  for (; i != count; ++i, out += Lanes) {
#pragma GCC unroll 16
    for (std::int64_t l = 0; l != Lanes; ++l) out[l] = rows.of[l][i];
  }
}

/// The inverse of `gather`.
template <std::int64_t Lanes>
void scatter(const void* from, std::int64_t count, const lane_rows<float, Lanes>& rows) noexcept {
  const auto* in = static_cast<const float*>(from);
  std::int64_t i = 0;
  for (; i + 4 <= count; i += 4, in += 4 * Lanes) {
#pragma GCC unroll 4
    for (std::int64_t l = 0; l != Lanes; l += 4) {
      transpose(in + l, in + Lanes + l, in + (2 * Lanes) + l, in + (3 * Lanes) + l,
                {rows.of[l] + i, rows.of[l + 1] + i, rows.of[l + 2] + i, rows.of[l + 3] + i});
    }
  }
  for (; i != count; ++i, in += Lanes) {
#pragma GCC unroll 16
    for (std::int64_t l = 0; l != Lanes; ++l) rows.of[l][i] = in[l];
  }
}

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
