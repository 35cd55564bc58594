#pragma once

#include <complex>
#include <concepts>
#include <cstddef>
#include <optional>
#include <ranges>
#include <string>
#include <tuple>
#include <type_traits>
#include <variant>

#include <boost/pfr/core.hpp>

#include <drover/arena/shared_tensor.hpp>
#include <drover/sweep/detail/digest.hpp>
#include <drover/sweep/detail/encode.hpp>

// The texts by which a folder knows its sweep's types and arguments. Journals hold them, so they
// must never change.
namespace drover::detail::trials {

/// The structure of a type, the same from any compiler: "{lr: float64, widths: [int32]}".
template <class T>
std::string type_text([[maybe_unused]] int depth = 0) {
  if constexpr (std::is_void_v<T>) {
    return "nothing";
  } else if constexpr (has_codec<T>) {
    return type_text<coded_t<T>>(depth);
  } else if constexpr (std::same_as<T, bool>) {
    return "bool";
  } else if constexpr (std::is_enum_v<T>) {
    return "enum";
  } else if constexpr (std::integral<T>) {
    return concat(std::is_signed_v<T> || std::same_as<T, char> ? "int" : "uint", 8 * sizeof(T));
  } else if constexpr (std::floating_point<T> || half_float<T>) {
    return concat(std::same_as<T, bfloat16> ? "bfloat" : "float", 8 * sizeof(T));
  } else if constexpr (instance_of<T, std::complex>) {
    return concat("complex", 8 * sizeof(T));
  } else if constexpr (std::same_as<T, std::string>) {
    return "string";
  } else if constexpr (instance_of<T, std::optional>) {
    return type_text<typename T::value_type>(depth) + '?';
  } else if constexpr (instance_of<T, std::variant>) {
    return with_indices<std::variant_size_v<T>>([&]<std::size_t... I>() {
      return concat(
          '(', concat(I == 0 ? "" : " | ", type_text<std::variant_alternative_t<I, T>>(depth))...,
          ')');
    });
  } else if constexpr (std::ranges::range<T> || container_adaptor<T>) {
    // A type may hold a vector of itself.
    return depth > 4 ? "[]" : concat('[', type_text<typename T::value_type>(depth + 1), ']');
  } else if constexpr (tuple_like<T>) {
    return with_indices<std::tuple_size_v<T>>([&]<std::size_t... I>() {
      return concat('(',
                    concat(I == 0 ? "" : ", ",
                           type_text<std::remove_const_t<std::tuple_element_t<I, T>>>(depth))...,
                    ')');
    });
  } else if constexpr (plain_struct<T>) {
    return with_indices<boost::pfr::tuple_size_v<T>>([&]<std::size_t... I>() {
      return concat(
          '{',
          concat(I == 0 ? "" : ", ", field_name<T, I>(), ": ", type_text<field_t<T, I>>(depth))...,
          '}');
    });
  } else {
    return std::same_as<T, shared_tensor> ? "tensor" : "other";
  }
}

/// Text that differs if the value does: the value itself where that is short, and else a hash.
template <class T>
std::string fingerprint(const T& value) {
  const std::string text = trials::encode<purpose::fingerprint>(value).dump();
  const std::string hash = "hash " + to_hex(digest().add(text).value(), 8);
  if constexpr (std::same_as<T, shared_tensor>) {
    return concat(to_string(value.dtype()), ' ', shape_text(value.shape()), " with ", hash);
  } else {
    return text.size() <= 60 ? text : "data with " + hash;
  }
}

}  // namespace drover::detail::trials
