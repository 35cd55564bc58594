#pragma once

// What kind of thing a type is. Each format has one encoding for each kind: `wire` between
// processes, and `stored` in a sweep's folder. A type with a codec is first turned into another.

#include <array>
#include <complex>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <ranges>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>

#include <drover/io/half.hpp>
#include <drover/pool/codec.hpp>

namespace drover::detail {

template <class T>
concept has_codec = requires(const T& value) { codec<T>::encode(value); };

/// What a codec turns a `T` into.
template <class T>
using coded_t = std::remove_cvref_t<decltype(codec<T>::encode(std::declval<const T&>()))>;

template <class T, template <class...> class Template>
inline constexpr bool instance_of = false;
template <template <class...> class Template, class... Ts>
inline constexpr bool instance_of<Template<Ts...>, Template> = true;

enum class type_kind : std::uint8_t {
  scalar,  ///< a number, a boolean or an enum
  complex,
  optional,
  variant,
  adaptor,    ///< `std::stack`, `std::queue` or `std::priority_queue`
  container,  ///< one that owns its items
  tuple,      ///< or a pair, or a `std::array`
  structure,  ///< a plain struct
  other,
};

template <class T>
consteval type_kind kind_of() {
  if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T> || half_precision<T>) {
    return type_kind::scalar;
  } else if constexpr (instance_of<T, std::complex>) {
    return type_kind::complex;
  } else if constexpr (instance_of<T, std::optional>) {
    return type_kind::optional;
  } else if constexpr (instance_of<T, std::variant>) {
    return type_kind::variant;
  } else if constexpr (requires(T& adaptor) {
                         typename T::container_type;
                         adaptor.pop();
                       }) {
    return type_kind::adaptor;
  } else if constexpr (requires {
                         typename T::allocator_type;
                         requires std::ranges::forward_range<const T>;
                         requires !std::same_as<typename T::value_type, T>;
                       }) {
    return type_kind::container;
  } else if constexpr (requires { typename std::tuple_size<T>::type; }) {
    return std::ranges::view<T> ? type_kind::other : type_kind::tuple;
  } else {
    return std::is_class_v<T> && std::is_aggregate_v<T> ? type_kind::structure : type_kind::other;
  }
}

template <class T, type_kind Kind>
concept of_kind = kind_of<T>() == Kind;

/// The container inside an adaptor, which only a derived class may name.
template <class Adaptor>
struct opened_adaptor : Adaptor {
  static constexpr auto contents() { return &opened_adaptor::c; }
};

}  // namespace drover::detail
