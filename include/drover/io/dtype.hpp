#pragma once

#include <array>
#include <complex>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

#include <drover/io/half.hpp>
#include <drover/os/error.hpp>

namespace drover {

/// The type of a tensor's elements. A sweep's folder stores these numbers, so they never change and
/// a new one goes at the end.
enum class dtype : std::uint8_t {
  boolean,     ///< `bool`
  uint8,       ///< `std::uint8_t`
  uint16,      ///< `std::uint16_t`
  uint32,      ///< `std::uint32_t`
  uint64,      ///< `std::uint64_t`
  int8,        ///< `std::int8_t`
  int16,       ///< `std::int16_t`
  int32,       ///< `std::int32_t`
  int64,       ///< `std::int64_t`
  float16,     ///< `drover::float16`
  bfloat16,    ///< `drover::bfloat16`
  float32,     ///< `float`
  float64,     ///< `double`
  complex64,   ///< `std::complex<float>`
  complex128,  ///< `std::complex<double>`
};

namespace detail {

/// The C++ type of each dtype, in the enumeration's order.
using element_types =
    std::tuple<bool, std::uint8_t, std::uint16_t, std::uint32_t, std::uint64_t, std::int8_t,
               std::int16_t, std::int32_t, std::int64_t, float16, bfloat16, float, double,
               std::complex<float>, std::complex<double>>;

inline constexpr std::size_t dtype_count = std::tuple_size_v<element_types>;

template <class T, std::size_t I = 0>
consteval std::size_t element_index() {
  if constexpr (I == dtype_count) {
    return I;
  } else {
    return std::same_as<T, std::tuple_element_t<I, element_types>> ? I : element_index<T, I + 1>();
  }
}

/// Calls `visitor(std::type_identity<T>{})` with the C++ type of `type`.
template <std::size_t I = 0, class Visitor>
constexpr decltype(auto) visit_dtype(dtype type, Visitor&& visitor) {
  if constexpr (I + 1 < dtype_count) {
    if (static_cast<std::size_t>(type) != I) {
      return visit_dtype<I + 1>(type, std::forward<Visitor>(visitor));
    }
  }
  return std::forward<Visitor>(visitor)(
      std::type_identity<std::tuple_element_t<I, element_types>>{});
}

}  // namespace detail

/// A C++ type that a tensor can hold.
template <class T>
concept element = detail::element_index<std::remove_const_t<T>>() < detail::dtype_count;

/// What a tensor that holds `T` reports: `dtype_of<float>` is `dtype::float32`.
template <element T>
inline constexpr dtype dtype_of =
    static_cast<dtype>(detail::element_index<std::remove_const_t<T>>());

/// The bytes in one element.
constexpr std::size_t size_of(dtype type) noexcept {
  return detail::visit_dtype(type, []<class T>(std::type_identity<T>) { return sizeof(T); });
}

/// The name that PyTorch uses: "float32", "bool".
constexpr std::string_view to_string(dtype type) {
  constexpr std::array<std::string_view, detail::dtype_count> names{
      "bool",  "uint8",   "uint16",   "uint32",  "uint64",  "int8",      "int16",     "int32",
      "int64", "float16", "bfloat16", "float32", "float64", "complex64", "complex128"};
  return names.at(static_cast<std::size_t>(type));
}

}  // namespace drover
