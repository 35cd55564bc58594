// Built twice: as the other tests are, and with every instruction and fusion that the compiler has.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numbers>
#include <span>
#include <vector>

#include <catch2/catch_test_macros.hpp>

#include <drover/prefetch/detail/normal.hpp>

using namespace drover::detail;

namespace {

/// A digest of noise added to lengths around the edges of blocks and tiles.
std::uint64_t digest(normal_kernel kernel) {
  drover::generator random(7);
  std::uint64_t hash = 0;
  for (const std::size_t size : {0U, 1U, 31U, 32U, 33U, 255U, 256U, 257U, 50000U}) {
    std::vector<float> values(size + 2);
    for (float& value : values) value = static_cast<float>(random.below(1000)) / 256;
    add_normal(std::span(values).subspan(1, size), 0.3F, random, kernel);
    for (const float value : values) {
      hash = drover::generator(hash ^ std::bit_cast<std::uint32_t>(value))();
    }
  }
  return hash;
}

/// A seed must mean the same noise on every machine and in every release.
constexpr std::uint64_t expected_digest = 0x6b44af448f50332aU;

std::vector<float> standard_normal(std::size_t count) {
  std::vector<float> values(count);
  drover::generator random(11);
  add_normal(values, 1, random);
  return values;
}

struct sixteen_lanes {
  using floats = float __attribute__((vector_size(64)));
  using ints = std::int32_t __attribute__((vector_size(64)));
  using bits = std::uint32_t __attribute__((vector_size(64)));

  static void seal(floats& x) { __asm__("" : "+m"(x)); }
  static void root(floats& x) {
    for (int lane = 0; lane != 16; ++lane) x[lane] = std::sqrt(x[lane]);
  }
};

}  // namespace

TEST_CASE("portable noise has the recorded bits, at the narrowest width and the widest") {
  CHECK(digest(add_normal_portable) == expected_digest);
  CHECK(digest([](normal_state& state, float* values, std::size_t blocks, float scale) {
          box_muller<sixteen_lanes>::add(state, values, blocks, scale);
        }) == expected_digest);
}

#ifdef __x86_64__
TEST_CASE("AVX2 noise has the recorded bits") {
  if (!__builtin_cpu_supports("avx2")) SKIP("this processor lacks AVX2");
  CHECK(digest(add_normal_avx2) == expected_digest);
}

TEST_CASE("AVX-512 noise has the recorded bits") {
  if (!__builtin_cpu_supports("avx512f")) SKIP("this processor lacks AVX-512");
  CHECK(digest(add_normal_avx512) == expected_digest);
}
#endif

TEST_CASE("noise is normal, tails included") {
  constexpr std::size_t count = 2'000'000;
  constexpr int bins = 82;  // tenths from -4 to 4, and the two tails
  std::vector<int> seen(bins);
  for (const double value : standard_normal(count)) {
    ++seen.at(static_cast<std::size_t>(std::clamp(value * 10 + 41, 0.0, bins - 1.0)));
  }
  const auto below = [](int edge) {
    if (edge == 0 || edge == bins) return edge == 0 ? 0.0 : 1.0;
    return std::erfc((41 - edge) / 10.0 / std::numbers::sqrt2) / 2;
  };
  double chi_squared = 0;
  for (int bin = 0; const int found : seen) {
    const double expected = count * (below(bin + 1) - below(bin));
    chi_squared += std::pow(found - expected, 2) / expected;
    ++bin;
  }
  CHECK(chi_squared < 137);  // 81 degrees of freedom: one chance in 10,000
}

TEST_CASE("noise is independent across lanes, pairs, blocks and tiles") {
  constexpr std::size_t count = 250'000;
  const std::vector<float> values = standard_normal(count + 256);
  for (const std::size_t lag : {1U, 4U, 8U, 16U, 32U, 256U}) {
    double signs = 0;
    double sizes = 0;
    for (std::size_t i = 0; i != count; ++i) {
      const double product = values[i] * values[i + lag];
      signs += product / count;
      sizes += (values[i] * values[i] - 1.0) * (values[i + lag] * values[i + lag] - 1.0) / count;
    }
    CAPTURE(lag);
    CHECK(std::abs(signs) < 0.008);  // four standard errors
    CHECK(std::abs(sizes) < 0.016);
  }
}

TEST_CASE("the most extreme random bits give finite noise") {
  for (const std::uint32_t word : {0U, 0xffffffffU, 0xffffff00U, 0x80000000U}) {
    normal_state state{};
    state[0].fill(word);  // the first draw
    std::vector<float> values(normal_block);
    best_normal_kernel()(state, values.data(), 1, 1);
    const double uniform = ((word >> 1U) | 1U) / 0x1p31;
    CHECK(std::abs(std::hypot(values[0], values[normal_streams]) -
                   std::sqrt(-2 * std::log(uniform))) < 1e-4);
  }
}
