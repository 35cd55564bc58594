#pragma once

#include <bit>
#include <concepts>
#include <cstdint>

namespace drover {

/// An IEEE 754 half-precision number, for storage. Converting to it rounds to nearest even.
class float16 {
 public:
  float16() = default;
  /// A value that is too large becomes infinite.
  constexpr explicit float16(float value) noexcept : bits_(narrow(value)) {}

  /// Widens with no loss.
  constexpr explicit(false) operator float() const noexcept {
    const std::uint32_t bits = bits_;
    const std::uint32_t sign = (bits & 0x8000U) << 16U;
    const std::uint32_t rest = (bits & 0x7fffU) << 13U;
    if (rest >= 0x0f800000U) return std::bit_cast<float>(sign | 0x7f800000U | rest);  // inf, NaN
    if (rest >= 0x00800000U) return std::bit_cast<float>(sign | (rest + rebias));
    const float subnormal = static_cast<float>(bits & 0x3ffU) * 0x1p-24F;
    return std::bit_cast<float>(sign | std::bit_cast<std::uint32_t>(subnormal));
  }

 private:
  static constexpr std::uint32_t rebias = (127U - 15U) << 23U;

  static constexpr std::uint16_t narrow(float value) noexcept {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t rest = bits & 0x7fffffffU;
    std::uint32_t half = 0;
    if (rest > 0x7f800000U) {
      half = 0x7e00U;  // NaN
    } else if (rest >= 0x47800000U) {
      half = 0x7c00U;  // infinite or too large
    } else if (rest >= 0x38800000U) {
      half = (rest - rebias + 0xfffU + ((rest >> 13U) & 1U)) >> 13U;
    } else {
      // Floats next to 0.5 are spaced like subnormal halves, so the addition does the rounding.
      half = std::bit_cast<std::uint32_t>(std::bit_cast<float>(rest) + 0.5F) - 0x3f000000U;
    }
    return static_cast<std::uint16_t>(((bits >> 16U) & 0x8000U) | half);
  }

  std::uint16_t bits_ = 0;
};

/// The upper half of a float, for storage. Converting to it rounds to nearest even.
class bfloat16 {
 public:
  bfloat16() = default;
  /// Keeps a float's range, and 8 of its 24 significant bits.
  constexpr explicit bfloat16(float value) noexcept : bits_(narrow(value)) {}

  /// Widens with no loss.
  constexpr explicit(false) operator float() const noexcept {
    return std::bit_cast<float>(std::uint32_t{bits_} << 16U);
  }

 private:
  static constexpr std::uint16_t narrow(float value) noexcept {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    if ((bits & 0x7fffffffU) > 0x7f800000U) return 0x7fc0U;  // NaN
    return static_cast<std::uint16_t>((bits + 0x7fffU + ((bits >> 16U) & 1U)) >> 16U);
  }

  std::uint16_t bits_ = 0;
};

namespace detail {

template <class T>
concept half_precision = std::same_as<T, float16> || std::same_as<T, bfloat16>;

}  // namespace detail
}  // namespace drover
