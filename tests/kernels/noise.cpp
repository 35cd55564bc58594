#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numbers>
#include <span>
#include <vector>

#include <catch2/catch_test_macros.hpp>

#include <drover/kernels/forms.hpp>

#ifndef ONLY_SHIPPED_FORMS
#include "support/kernel_forms.hpp"
#endif

namespace {
namespace noisy {

using namespace drover::detail::kernels;

/// A digest of noise added to lengths around the edges of blocks and tiles.
std::uint64_t digest(const noise_form& form) {
  drover::generator random(7);
  std::uint64_t hash = 0;
  for (const std::size_t size : {0U, 1U, 31U, 32U, 33U, 255U, 256U, 257U, 50000U}) {
    std::vector<float> values(size + 2);
    for (float& value : values) value = static_cast<float>(random.below(1000)) / 256;
    add_normal(form, std::span(values).subspan(1, size), 0.3F, random);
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
  add_normal(*supported_noise_forms().front(), values, 1, random);
  return values;
}

TEST_CASE("every form of the noise has the recorded bits") {
  auto all = supported_noise_forms();
#ifndef ONLY_SHIPPED_FORMS
  all.push_back(&sixteen_lanes::noise::form);
#endif
  REQUIRE(!all.empty());
  for (const noise_form* const form : all) {
    CAPTURE(form->name);
    CHECK(digest(*form) == expected_digest);
  }
}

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
    noise_state state{};
    std::fill_n(state.begin(), noise_streams, word);  // the first draw
    std::vector<float> values(noise_block);
    supported_noise_forms().front()->add(state.data(), values.data(), 1, 1);
    const double uniform = ((word >> 1U) | 1U) / 0x1p31;
    CHECK(std::abs(std::hypot(values[0], values[noise_streams]) -
                   std::sqrt(-2 * std::log(uniform))) < 1e-4);
  }
}

}  // namespace noisy
}  // namespace
