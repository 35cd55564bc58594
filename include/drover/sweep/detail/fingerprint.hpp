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

template <scalar_type T>
std::string scalar_text() {
  if constexpr (std::same_as<T, bool>) {
    return "bool";
  } else if constexpr (std::is_enum_v<T>) {
    return "enum";
  } else if constexpr (std::integral<T>) {
    return concat(std::is_signed_v<T> || std::same_as<T, char> ? "int" : "uint", 8 * sizeof(T));
  } else {
    return concat(std::same_as<T, bfloat16> ? "bfloat" : "float", 8 * sizeof(T));
  }
}

/// The texts that `part` gives for the indices 0 to `N` - 1, with `separator` between them.
template <std::size_t N, class Part>
std::string joined([[maybe_unused]] const char* separator, [[maybe_unused]] Part part) {
  std::string text;
  with_indices<N>([&]<std::size_t... I>() {
    (text.append(I == 0 ? "" : separator).append(part.template operator()<I>()), ...);
  });
  return text;
}

/// A type may hold itself, through a container or a codec, so its text stops this far inside them.
inline constexpr int deepest_text = 4;

/// The structure of a type, the same from any compiler: "{lr: float64, widths: [int32]}".
template <class T>
std::string type_text([[maybe_unused]] int depth = 0) {
  if constexpr (std::is_void_v<T>) {
    return "nothing";
  } else if constexpr (has_codec<T>) {
    return depth > deepest_text ? "..." : type_text<coded_t<T>>(depth + 1);
  } else if constexpr (scalar_type<T>) {
    return scalar_text<T>();
  } else if constexpr (instance_of<T, std::complex>) {
    return concat("complex", 8 * sizeof(T));
  } else if constexpr (std::same_as<T, std::string>) {
    return "string";
  } else if constexpr (instance_of<T, std::optional>) {
    return type_text<typename T::value_type>(depth) + '?';
  } else if constexpr (instance_of<T, std::variant>) {
    const auto one = [&]<std::size_t I>() {
      return type_text<std::variant_alternative_t<I, T>>(depth);
    };
    return concat('(', joined<std::variant_size_v<T>>(" | ", one), ')');
  } else if constexpr (std::ranges::range<T> || container_adaptor<T>) {
    if (depth > deepest_text) return "[]";
    return concat('[', type_text<typename T::value_type>(depth + 1), ']');
  } else if constexpr (tuple_like<T>) {
    const auto one = [&]<std::size_t I>() {
      return type_text<std::remove_const_t<std::tuple_element_t<I, T>>>(depth);
    };
    return concat('(', joined<std::tuple_size_v<T>>(", ", one), ')');
  } else if constexpr (plain_struct<T>) {
    const auto one = [&]<std::size_t I>() {
      return concat(field_name<T, I>(), ": ", type_text<field_t<T, I>>(depth));
    };
    return concat('{', joined<boost::pfr::tuple_size_v<T>>(", ", one), '}');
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
