#pragma once

// A config identifies its trial, so it must not depend on the last bit of one machine's arithmetic.
// Stored sweeps depend on these roundings, so they must never change.

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

namespace drover::detail::search {

inline double with_digits(double value, int digits) {
  std::array<char, 32> text{};
  const auto written = std::to_chars(text.data(), text.data() + text.size(), value,
                                     std::chars_format::general, digits);
  std::from_chars(text.data(), written.ptr, value);
  return value;
}

/// Drops the digits that are finer than the range needs.
inline double round_in_range(double value, double low, double high) {
  if (low == high) return low;
  const double narrowness = std::max(std::abs(value) / (high - low), 1.0);
  const int digits = std::min(6 + static_cast<int>(std::log10(narrowness)), 17);
  return std::clamp(with_digits(value, digits), low, high);
}

/// Drops the error of a sum whose terms were at most `magnitude`: -0.3 + 3 * 0.1 becomes 0.
inline double round_sum(double sum, double magnitude) {
  if (std::abs(sum) <= magnitude * 1e-13) return 0;
  return with_digits(sum, 14 - static_cast<int>(std::log10(magnitude / std::abs(sum))));
}

}  // namespace drover::detail::search
