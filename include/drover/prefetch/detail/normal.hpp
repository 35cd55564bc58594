#pragma once

// Normal random numbers in bulk, by the Box-Muller method over sixteen xoshiro128+ streams. One
// body of code serves every vector width, and uses only operations that IEEE 754 rounds exactly, so
// all widths give the same bits.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include <drover/prefetch/generator.hpp>

namespace drover::detail {

// Each instruction set supplies its vectors and two functions. `seal` hides where a value came
// from, at no cost, so that no compiler option can fuse the product that made it into a later sum.
// Vectors travel by reference because their calling convention depends on the instruction set.

struct portable_lanes {
  using floats = float __attribute__((vector_size(16)));
  using ints = std::int32_t __attribute__((vector_size(16)));
  using bits = std::uint32_t __attribute__((vector_size(16)));

  static void seal(floats& x) noexcept {
#if defined(__x86_64__)
    __asm__("" : "+x"(x));
#elif defined(__aarch64__)
    __asm__("" : "+w"(x));
#else
    __asm__("" : "+m"(x));
#endif
  }
  static void root(floats& x) noexcept {
    for (int lane = 0; lane != 4; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
  }
};

#ifdef __x86_64__
struct avx2_lanes {
  using floats = float __attribute__((vector_size(32)));
  using ints = std::int32_t __attribute__((vector_size(32)));
  using bits = std::uint32_t __attribute__((vector_size(32)));

  [[gnu::target("avx2")]] static void seal(floats& x) noexcept { __asm__("" : "+x"(x)); }
  [[gnu::target("avx2")]] static void root(floats& x) noexcept {
    __asm__("vsqrtps %0, %0" : "+x"(x));
  }
};

struct avx512_lanes {
  using floats = float __attribute__((vector_size(64)));
  using ints = std::int32_t __attribute__((vector_size(64)));
  using bits = std::uint32_t __attribute__((vector_size(64)));

  [[gnu::target("avx512f")]] static void seal(floats& x) noexcept { __asm__("" : "+v"(x)); }
  [[gnu::target("avx512f")]] static void root(floats& x) noexcept {
    __asm__("vsqrtps %0, %0" : "+v"(x));
  }
};
#endif

inline constexpr std::size_t normal_streams = 16;
/// Each stream gives two values at a time.
inline constexpr std::size_t normal_block = 2 * normal_streams;

/// Four words for each stream.
using normal_state = std::array<std::array<std::uint32_t, normal_streams>, 4>;

/// Inlined into a function that has the instruction set of `Lanes`.
template <class Lanes>
class box_muller {
 public:
  [[gnu::always_inline]] static void add(normal_state& state, float* values, std::size_t blocks,
                                         float scale) noexcept {
    // In stages over a tile: each loop is then short enough for its iterations to overlap.
    constexpr std::size_t tile = 8 * normal_streams;
    alignas(64) std::array<std::uint32_t, tile> radius_bits;
    alignas(64) std::array<std::uint32_t, tile> angle_bits;
    alignas(64) std::array<float, tile> radii;
    for (std::size_t left = blocks * normal_streams; left != 0;) {
      const std::size_t pairs = std::min(left, tile);
      for (std::size_t lane = 0; lane != normal_streams; lane += width) {
        draw(state, lane, pairs, radius_bits.data(), angle_bits.data());
      }
      for (std::size_t i = 0; i != pairs; i += width) radius(&radius_bits[i], scale, &radii[i]);
      for (std::size_t i = 0; i != pairs; i += width) {
        rotate(&angle_bits[i], &radii[i], values + (2 * i) - (i % normal_streams));
      }
      values += 2 * pairs;
      left -= pairs;
    }
  }

 private:
  using floats = Lanes::floats;
  using ints = Lanes::ints;
  using bits = Lanes::bits;
  static constexpr std::size_t width = sizeof(floats) / sizeof(float);

  // Chebyshev fits, highest power first, each good to 3e-6.
  /// -2 ln(1 + x) / x, for 1 + x between the square roots of 1/2 and 2.
  static constexpr std::array log_terms{-0.233156123F, 0.371476803F, -0.410508872F, 0.498406725F,
                                        -0.666271266F, 1.00001755F,  -2.00000205F};
  /// sin(t pi/2) / t and cos(t pi/2), in powers of t squared, for t between -1 and 1.
  static constexpr std::array sine_terms{-0.00437058594F, 0.0795000068F, -0.645925721F,
                                         1.57079513F};
  static constexpr std::array cosine_terms{0.000858134467F, -0.0208105152F, 0.253650674F,
                                           -1.2336982F, 0.999999953F};

  template <class Factor>
  [[gnu::always_inline]] static void multiply(floats& x, const Factor& factor) noexcept {
    x *= factor;
    Lanes::seal(x);
  }

  template <std::size_t N>
  [[gnu::always_inline]] static void evaluate(const std::array<float, N>& terms, const floats& x,
                                              floats& sum) noexcept {
    sum = floats{} + terms[0];
#pragma GCC unroll 8
    for (std::size_t i = 1; i != N; ++i) {
      multiply(sum, x);
      sum += terms[i];
    }
  }

  [[gnu::always_inline]] static void step(bits& a, bits& b, bits& c, bits& d,
                                          std::uint32_t* out) noexcept {
    const bits result = a + d;
    std::memcpy(out, &result, sizeof result);
    const bits shifted = b << 9U;
    c ^= a;
    d ^= b;
    b ^= c;
    a ^= d;
    c ^= shifted;
    d = (d << 11U) | (d >> 21U);
  }

  [[gnu::always_inline]] static void draw(normal_state& state, std::size_t lane, std::size_t pairs,
                                          std::uint32_t* first, std::uint32_t* second) noexcept {
    bits a;
    bits b;
    bits c;
    bits d;
    std::memcpy(&a, &state[0][lane], sizeof a);
    std::memcpy(&b, &state[1][lane], sizeof b);
    std::memcpy(&c, &state[2][lane], sizeof c);
    std::memcpy(&d, &state[3][lane], sizeof d);
    for (std::size_t i = lane; i < pairs; i += normal_streams) {
      step(a, b, c, d, first + i);
      step(a, b, c, d, second + i);
    }
    std::memcpy(&state[0][lane], &a, sizeof a);
    std::memcpy(&state[1][lane], &b, sizeof b);
    std::memcpy(&state[2][lane], &c, sizeof c);
    std::memcpy(&state[3][lane], &d, sizeof d);
  }

  /// scale * sqrt(-2 ln u), where u is a 31-bit odd number over 2^31.
  [[gnu::always_inline]] static void radius(const std::uint32_t* random, float scale,
                                            float* out) noexcept {
    constexpr std::int32_t root_half = 0x3f3504f3;  // the bits of sqrt(1/2)
    constexpr float two_ln_two = 1.38629436F;
    bits drawn;
    std::memcpy(&drawn, random, sizeof drawn);
    const floats whole =
        __builtin_convertvector(reinterpret_cast<ints>((drawn >> 1U) | 1U), floats);
    const ints exponent = (reinterpret_cast<ints>(whole) - root_half) >> 23;
    const floats x = reinterpret_cast<floats>(reinterpret_cast<ints>(whole) - (exponent << 23)) - 1;
    floats result;
    evaluate(log_terms, x, result);
    multiply(result, x);
    floats octaves = __builtin_convertvector(31 - exponent, floats);
    multiply(octaves, two_ln_two);
    result += octaves;
    Lanes::root(result);
    multiply(result, scale);
    std::memcpy(out, &result, sizeof result);
  }

  /// Adds the coordinates of a random point on each circle. The top bit picks the left or the right
  /// half, and the rest the angle within it.
  [[gnu::always_inline]] static void rotate(const std::uint32_t* random, const float* radii,
                                            float* values) noexcept {
    bits drawn;
    floats length;
    std::memcpy(&drawn, random, sizeof drawn);
    std::memcpy(&length, radii, sizeof length);
    floats t = __builtin_convertvector(reinterpret_cast<ints>(drawn << 1U), floats);
    multiply(t, 0x1p-31F);
    floats square = t;
    multiply(square, t);
    floats sine;
    floats cosine;
    evaluate(sine_terms, square, sine);
    multiply(sine, t);
    evaluate(cosine_terms, square, cosine);
    cosine = reinterpret_cast<floats>(reinterpret_cast<bits>(cosine) ^ (drawn & 0x80000000U));
    accumulate(sine, length, values);
    accumulate(cosine, length, values + normal_streams);
  }

  [[gnu::always_inline]] static void accumulate(floats& x, const floats& length,
                                                float* values) noexcept {
    floats sum;
    std::memcpy(&sum, values, sizeof sum);
    multiply(x, length);
    sum += x;
    std::memcpy(values, &sum, sizeof sum);
  }
};

/// Adds `scale` times a standard normal number to each value of some whole blocks.
using normal_kernel = void (*)(normal_state&, float* values, std::size_t blocks, float scale);

[[gnu::flatten]] inline void add_normal_portable(normal_state& state, float* values,
                                                 std::size_t blocks, float scale) {
  box_muller<portable_lanes>::add(state, values, blocks, scale);
}

#ifdef __x86_64__
[[gnu::flatten, gnu::target("avx2")]] inline void add_normal_avx2(normal_state& state,
                                                                  float* values, std::size_t blocks,
                                                                  float scale) {
  box_muller<avx2_lanes>::add(state, values, blocks, scale);
}

[[gnu::flatten, gnu::target("avx512f")]] inline void add_normal_avx512(normal_state& state,
                                                                       float* values,
                                                                       std::size_t blocks,
                                                                       float scale) {
  box_muller<avx512_lanes>::add(state, values, blocks, scale);
}
#endif

/// The widest kernel that this processor runs.
inline normal_kernel best_normal_kernel() noexcept {
#ifdef __x86_64__
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx512f")) return add_normal_avx512;
  if (__builtin_cpu_supports("avx2")) return add_normal_avx2;
#endif
  return add_normal_portable;
}

/// Adds `scale` times a standard normal number to each value.
inline void add_normal(std::span<float> values, float scale, generator& random,
                       normal_kernel kernel = best_normal_kernel()) {
  alignas(64) normal_state state;
  for (auto& words : state) {
    for (std::uint32_t& word : words) word = static_cast<std::uint32_t>(random());
  }
  kernel(state, values.data(), values.size() / normal_block, scale);
  const std::span tail = values.last(values.size() % normal_block);
  std::array<float, normal_block> last{};
  std::ranges::copy(tail, last.begin());
  kernel(state, last.data(), 1, scale);
  std::copy_n(last.begin(), tail.size(), tail.begin());
}

}  // namespace drover::detail
