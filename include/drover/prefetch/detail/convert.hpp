#pragma once

#include <cmath>
#include <concepts>
#include <limits>
#include <type_traits>

#include <drover/io/dtype.hpp>
#include <drover/io/half.hpp>

namespace drover::detail {

template <class T>
concept real_element = element<T> && (std::is_arithmetic_v<T> || half_precision<T>);

/// As `static_cast`, but defined for every value: a number beyond an integer type's range becomes
/// its nearest limit if it was floating-point, and NaN becomes 0.
template <real_element To, real_element From>
To convert(From value) noexcept {
  if constexpr (half_precision<From>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (half_precision<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::same_as<To, bool>) {
    return value != From{};
  } else if constexpr (std::integral<To> && std::floating_point<From>) {
    using limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(limits::min())) return limits::min();
    return value >= static_cast<From>(limits::max()) ? limits::max() : static_cast<To>(value);
  } else {
    return static_cast<To>(value);  // NOLINT(bugprone-signed-char-misuse): int8 is a number
  }
}

}  // namespace drover::detail
