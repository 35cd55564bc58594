#pragma once

#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include <boost/pfr/core.hpp>
#include <boost/pfr/core_name.hpp>

#include <drover/os/linkage.hpp>
#include <drover/sweep/detail/store/encode.hpp>

// A folder holds enums and variants as numbers. Their names come from the compiler, which spells
// out a function's template arguments in `__PRETTY_FUNCTION__`.
namespace drover::detail::trials {

/// The names in a type, as a tree that matches the type's JSON.
struct value_names {
  enum class form : std::uint8_t { plain, enumeration, variant, structure, list, tuple };

  form of = form::plain;
  std::string name{};  ///< of a field, or of an alternative that is a type of the user's
  std::map<std::int64_t, std::string> enumerators{};
  std::vector<value_names> parts{};  ///< a list has one, for all its items
};

struct sweep_names {
  value_names config{};
  value_names value{};
};

template <class T>
const char* spelling_of_type() {
  return __PRETTY_FUNCTION__;
}

template <auto... Values>
const char* spelling_of_values() {
  return __PRETTY_FUNCTION__;
}

/// The type in a `spelling_of_type`, less its namespaces.
DROVER_RUNTIME std::string type_name_in(std::string_view spelling);

/// Those values that have a name, in the spelling of `count` values from `lowest` on.
DROVER_RUNTIME std::map<std::int64_t, std::string> enumerators_in(std::string_view spelling,
                                                                  int lowest, int count);

/// The first of `Values` that an `Enum` has the bits for, or 0.
template <class Enum, int Value, int... Values>
consteval int first_that_fits() {
  using limits = std::numeric_limits<std::underlying_type_t<Enum>>;
  if constexpr (std::cmp_less_equal(+limits::min(), Value) &&
                std::cmp_less_equal(Value, +limits::max()) &&
                requires { typename std::integral_constant<Enum, static_cast<Enum>(Value)>; }) {
    return Value;
  } else if constexpr (sizeof...(Values) > 0) {
    return first_that_fits<Enum, Values...>();
  } else {
    return 0;
  }
}

/// A compiler cannot list an enum's values, so it is asked about those from -16 to 256, at once.
template <class Enum>
std::map<std::int64_t, std::string> enumerators_of() {
  using number = std::underlying_type_t<Enum>;
  constexpr int lowest = first_that_fits<Enum, -16, -8, -4, -2, -1>();
  constexpr int highest = first_that_fits<Enum, 256, 255, 127, 63, 31, 15, 7, 3, 1>();
  return []<int... I>(std::integer_sequence<int, I...>) {
    return enumerators_in(
        spelling_of_values<std::bit_cast<Enum>(static_cast<number>(lowest + I))...>(), lowest,
        sizeof...(I));
  }(std::make_integer_sequence<int, highest - lowest + 1>{});
}

template <class T>
value_names names_of(int depth = 0, std::string_view name = {});

template <class T>
std::string alternative_name() {
  if constexpr (std::same_as<T, std::monostate>) {
    return "none";
  } else if constexpr (has_codec<T> || of_kind<T, type_kind::structure>) {
    return type_name_in(spelling_of_type<T>());
  } else {
    return {};
  }
}

template <class... Ts>
std::vector<value_names> alternatives_of(std::type_identity<std::variant<Ts...>> /*variant*/,
                                         int depth) {
  return {names_of<std::remove_const_t<Ts>>(depth, alternative_name<std::remove_const_t<Ts>>())...};
}

template <class T, std::size_t... I>
std::vector<value_names> fields_of([[maybe_unused]] int depth, std::index_sequence<I...> /*all*/) {
  return {names_of<std::remove_const_t<boost::pfr::tuple_element_t<I, T>>>(
      depth, boost::pfr::get_name<I, T>())...};
}

template <class T, std::size_t... I>
std::vector<value_names> elements_of([[maybe_unused]] int depth,
                                     std::index_sequence<I...> /*all*/) {
  return {names_of<std::remove_const_t<std::tuple_element_t<I, T>>>(depth)...};
}

/// It follows `stored<T>`, and stops where `type_text` does.
template <class T>
value_names unnamed_names_of([[maybe_unused]] int depth) {
  using enum value_names::form;
  if constexpr (has_codec<T>) {
    return names_of<coded_t<T>>(depth + 1);
  } else if constexpr (std::is_enum_v<T>) {
    return {.of = enumeration, .enumerators = enumerators_of<T>()};
  } else if constexpr (of_kind<T, type_kind::optional>) {
    using held = std::remove_const_t<typename T::value_type>;
    if (!can_be_null<held>()) return names_of<held>(depth);
    return {.of = tuple, .parts = {names_of<held>(depth)}};
  } else if constexpr (of_kind<T, type_kind::variant>) {
    return {.of = variant, .parts = alternatives_of(std::type_identity<T>{}, depth)};
  } else if constexpr (of_kind<T, type_kind::structure>) {
    using indices = std::make_index_sequence<boost::pfr::tuple_size_v<T>>;
    return {.of = structure, .parts = fields_of<T>(depth, indices{})};
  } else if constexpr (of_kind<T, type_kind::tuple> && !std::ranges::range<T>) {
    using indices = std::make_index_sequence<std::tuple_size_v<T>>;
    return {.of = tuple, .parts = elements_of<T>(depth, indices{})};
  } else if constexpr (of_kind<T, type_kind::container> || of_kind<T, type_kind::adaptor> ||
                       of_kind<T, type_kind::tuple>) {
    return {.of = list,
            .parts = {names_of<std::remove_const_t<typename T::value_type>>(depth + 1)}};
  } else {
    return {};
  }
}

template <class T>
value_names names_of([[maybe_unused]] int depth, std::string_view name) {
  value_names names;
  if constexpr (!std::is_void_v<T> && !std::same_as<T, std::string>) {
    if (depth <= deepest_text) names = unnamed_names_of<T>(depth);
  }
  names.name = name;
  return names;
}

/// Those of a sweep whose function takes a `Config` and returns a `Value`.
template <class Config, class Value = void>
sweep_names names_of_sweep() {
  return {.config = names_of<Config>(), .value = names_of<Value>()};
}

}  // namespace drover::detail::trials

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/sweep/detail/store/impl/value_names.ipp>
#endif
