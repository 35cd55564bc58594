// Part of all.hpp: the Box-Muller method over sixteen xoshiro128+ streams. It uses only operations
// that IEEE 754 rounds exactly, so vectors of any width give the same bits.

namespace noise {

using ints = std::int32_t __attribute__((vector_size(sizeof(floats))));

// Chebyshev fits, highest power first, each good to 3e-6.
/// -2 ln(1 + x) / x, for 1 + x between the square roots of 1/2 and 2.
inline constexpr float log_terms[] = {-0.233156123F, 0.371476803F, -0.410508872F, 0.498406725F,
                                      -0.666271266F, 1.00001755F,  -2.00000205F};
/// sin(t pi/2) / t and cos(t pi/2), in powers of t squared, for t between -1 and 1.
inline constexpr float sine_terms[] = {-0.00437058594F, 0.0795000068F, -0.645925721F, 1.57079513F};
inline constexpr float cosine_terms[] = {0.000858134467F, -0.0208105152F, 0.253650674F, -1.2336982F,
                                         0.999999953F};

template <class Vector>
[[gnu::always_inline]] inline Vector load(const void* from) noexcept {
  Vector loaded;
  __builtin_memcpy(&loaded, from, sizeof loaded);
  return loaded;
}

template <class Vector>
[[gnu::always_inline]] inline void store(void* to, Vector value) noexcept {
  __builtin_memcpy(to, &value, sizeof value);
}

template <std::size_t Count>
[[gnu::always_inline]] inline floats polynomial(const float (&terms)[Count], floats x) noexcept {
  floats sum = splat(terms[0]);
#pragma GCC unroll 8
  for (std::size_t i = 1; i != Count; ++i) sum = rounded(sum * x) + terms[i];
  return sum;
}

[[gnu::always_inline]] inline bits next(bits& a, bits& b, bits& c, bits& d) noexcept {
  const bits result = a + d;
  const bits shifted = b << 9U;
  c ^= a;
  d ^= b;
  b ^= c;
  a ^= d;
  c ^= shifted;
  d = (d << 11U) | (d >> 21U);
  return result;
}

/// Takes one vector of streams through `blocks` pairs of words.
[[gnu::always_inline]] inline void draw(std::uint32_t* state, std::int64_t blocks,
                                        std::uint32_t* first, std::uint32_t* second) noexcept {
  auto a = load<bits>(state);
  auto b = load<bits>(state + noise_streams);
  auto c = load<bits>(state + (2 * noise_streams));
  auto d = load<bits>(state + (3 * noise_streams));
  for (std::int64_t i = 0; i != blocks * noise_streams; i += noise_streams) {
    store(first + i, next(a, b, c, d));
    store(second + i, next(a, b, c, d));
  }
  store(state, a);
  store(state + noise_streams, b);
  store(state + (2 * noise_streams), c);
  store(state + (3 * noise_streams), d);
}

/// sqrt(-2 ln u), where u is a 31-bit odd number over 2^31.
[[gnu::always_inline]] inline floats radius(bits drawn) noexcept {
  constexpr std::int32_t root_half = 0x3f3504f3;  // the bits of sqrt(1/2)
  constexpr float two_ln_two = 1.38629436F;
  const floats whole = __builtin_convertvector(reinterpret_cast<ints>((drawn >> 1U) | 1U), floats);
  const ints exponent = (reinterpret_cast<ints>(whole) - root_half) >> 23;
  const floats x = reinterpret_cast<floats>(reinterpret_cast<ints>(whole) - (exponent << 23)) - 1;
  const floats octaves = __builtin_convertvector(31 - exponent, floats);
  return square_root(rounded(polynomial(log_terms, x) * x) + rounded(octaves * two_ln_two));
}

/// Adds the coordinates of a random point on each circle. The top bit picks the left or the right
/// half, and the rest the angle within it.
[[gnu::always_inline]] inline void add_point(bits drawn, floats length, float* values) noexcept {
  const floats t =
      rounded(__builtin_convertvector(reinterpret_cast<ints>(drawn << 1U), floats) * 0x1p-31F);
  const floats square = rounded(t * t);
  const floats sine = rounded(polynomial(sine_terms, square) * t);
  const auto cosine = reinterpret_cast<floats>(
      reinterpret_cast<bits>(polynomial(cosine_terms, square)) ^ (drawn & 0x80000000U));
  store(values, load<floats>(values) + rounded(sine * length));
  store(values + noise_streams, load<floats>(values + noise_streams) + rounded(cosine * length));
}

inline void add(std::uint32_t* state, float* values, std::int64_t blocks, float scale) noexcept {
  // In stages over a tile: each loop is then short enough for its iterations to overlap.
  constexpr std::int64_t tile = 8;
  alignas(cache_line) std::uint32_t radius_bits[tile * noise_streams];
  alignas(cache_line) std::uint32_t angle_bits[tile * noise_streams];
  alignas(cache_line) float radii[tile * noise_streams];
  for (std::int64_t left = blocks; left > 0; left -= tile) {
    const std::int64_t count = smaller(left, tile);
    for (std::int64_t i = 0; i != noise_streams; i += lanes) {
      draw(state + i, count, radius_bits + i, angle_bits + i);
    }
    for (std::int64_t i = 0; i != count * noise_streams; i += lanes) {
      store(radii + i, rounded(radius(load<bits>(radius_bits + i)) * scale));
    }
    for (std::int64_t i = 0; i != count * noise_streams; i += lanes) {
      add_point(load<bits>(angle_bits + i), load<floats>(radii + i),
                values + (2 * i) - (i % noise_streams));
    }
    values += 2 * count * noise_streams;
  }
}

inline constexpr noise_form form{.name = form_name, .add = add};

}  // namespace noise
