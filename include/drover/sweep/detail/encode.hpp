#pragma once

#include <array>
#include <charconv>
#include <cmath>
#include <complex>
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

#include <drover/arena/arena.hpp>
#include <drover/arena/tensor_ref.hpp>
#include <drover/io/half.hpp>
#include <drover/pool/detail/serialize.hpp>
#include <drover/pool/detail/serialize_tensors.hpp>
#include <drover/sweep/detail/digest.hpp>
#include <drover/sweep/detail/json.hpp>

// Values as JSON, exactly and under their fields' names. It covers the types that can cross
// between processes, but unlike their wire format it outlives the binary.
namespace drover::detail::trials {

/// A fingerprint only tells values apart, so it has a hash in place of a tensor's elements.
enum class purpose : bool { record, fingerprint };

template <class T, template <class...> class Template>
inline constexpr bool instance_of = false;
template <template <class...> class Template, class... Ts>
inline constexpr bool instance_of<Template<Ts...>, Template> = true;

template <class T>
concept half_float = std::same_as<T, float16> || std::same_as<T, bfloat16>;

/// What is recorded as one number, or as a boolean.
template <class T>
concept scalar_type = std::is_arithmetic_v<T> || std::is_enum_v<T> || half_float<T>;

template <class T>
using coded_t = std::remove_cvref_t<decltype(codec<T>::encode(std::declval<const T&>()))>;

/// Whether a `T` can be recorded as null. An optional then puts it in an array, to differ from
/// none.
template <class T>
consteval bool can_be_null() {
  if constexpr (has_codec<T>) {
    return can_be_null<coded_t<T>>();
  } else {
    return instance_of<T, std::optional> || std::same_as<T, json>;
  }
}

template <class T, std::size_t I>
using field_t = std::remove_const_t<boost::pfr::tuple_element_t<I, T>>;

template <class T, std::size_t I>
std::string field_name() {
  return std::string(boost::pfr::get_name<I, T>());
}

/// Calls `visit` with the indices 0 to `N` - 1 as template arguments.
template <std::size_t N, class Visit>
decltype(auto) with_indices(Visit visit) {
  return [&]<std::size_t... I>(std::index_sequence<I...>) -> decltype(auto) {
    return visit.template operator()<I...>();
  }(std::make_index_sequence<N>{});
}

template <std::floating_point T>
json encode_real(T value) {
  if (std::isnan(value)) return "nan";
  if (std::isinf(value)) return value > 0 ? "inf" : "-inf";
  if constexpr (std::same_as<T, float>) {  // 0.1, not 0.10000000149011612
    std::array<char, 32> text{};
    double shortest = 0;
    std::from_chars(text.data(), std::to_chars(text.data(), &text.back(), value).ptr, shortest);
    if (static_cast<float>(shortest) == value) return shortest;
  }
  return static_cast<double>(value);
}

inline double decode_real(const json& stored) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  if (!stored.is_string()) return stored.get<double>();
  if (stored == "nan") return std::numeric_limits<double>::quiet_NaN();
  if (stored == "inf") return infinity;
  return stored == "-inf" ? -infinity : stored.get<double>();
}

template <std::integral T>
T decode_integer(const json& stored) {
  T value{};
  const auto fits = [&](auto wide) { return !__builtin_add_overflow(wide, 0, &value); };
  if (!stored.is_number_integer() ||
      !(stored.is_number_unsigned() ? fits(stored.get<std::uint64_t>())
                                    : fits(stored.get<std::int64_t>()))) {
    fail_json("a value is not a whole number that fits in ", 8 * sizeof(T), " bits");
  }
  return value;
}

template <scalar_type T>
json encode_scalar(T value) {
  if constexpr (std::integral<T>) {
    return value;
  } else if constexpr (std::is_enum_v<T>) {
    return +static_cast<std::underlying_type_t<T>>(value);
  } else if constexpr (half_float<T>) {
    return encode_real<float>(value);
  } else {
    return encode_real(value);
  }
}

template <scalar_type T>
T decode_scalar(const json& stored) {
  if constexpr (std::same_as<T, bool>) {
    return stored.get<bool>();
  } else if constexpr (std::integral<T>) {
    return decode_integer<T>(stored);
  } else if constexpr (std::is_enum_v<T>) {
    return static_cast<T>(decode_integer<decltype(+std::underlying_type_t<T>{})>(stored));
  } else if constexpr (half_float<T>) {
    return T(decode_scalar<float>(stored));
  } else {
    return static_cast<T>(decode_real(stored));
  }
}

inline json encode_tensor(const tensor_ref& tensor, purpose why) {
  digest hash;
  std::string hex;
  for_each_run(tensor, [&](const std::byte* run, std::size_t size) {
    const std::string_view bytes(reinterpret_cast<const char*>(run), size);
    if (why == purpose::fingerprint) hash.add(bytes);
    if (why == purpose::record) hex += to_hex(bytes);
  });
  return {{"dtype", static_cast<int>(tensor.dtype())},
          {"shape", tensor.shape()},
          {"data", why == purpose::record ? hex : to_hex(hash.value(), 8)}};
}

inline shared_tensor decode_tensor(const json& stored) {
  const std::string bytes = from_hex(stored.at("data").get_ref<const std::string&>());
  const auto code = decode_integer<std::uint8_t>(stored.at("dtype"));
  shape sizes;
  for (const json& each : stored.at("shape").get_ref<const json::array_t&>()) {
    sizes.push_back(decode_integer<std::int64_t>(each));
  }
  if (code >= dtype_count || dense_bytes(static_cast<dtype>(code), sizes) != bytes.size()) {
    fail("a recorded tensor is damaged");
  }
  const writable_tensor tensor = arena().allocate(static_cast<dtype>(code), std::move(sizes));
  bytes.copy(reinterpret_cast<char*>(tensor.data()), bytes.size());
  return tensor.freeze();
}

inline json encode_text(const std::string& text, std::size_t room) {
  return as_utf8(text) == text ? json(text) : within(room, json::object({{"hex", to_hex(text)}}));
}

/// Puts the items of a hashed container in an order that depends on them alone.
inline void sort_items(json& items) {
  std::multimap<std::string, json> sorted;
  for (json& each : items) {
    std::string text = each.dump();
    sorted.emplace(std::move(text), std::move(each));
  }
  items.clear();
  for (auto& [text, each] : sorted) items.push_back(std::move(each));
}

template <class T, class Encode>
json encode_items(const T& value, std::size_t room, Encode one) {
  json items = within(room, json::array());
  if constexpr (std::ranges::range<T>) {
    for (const typename T::value_type& each : value) items.push_back(one(each));
    if constexpr (requires { typename T::hasher; }) sort_items(items);
  } else {
    std::apply([&](const auto&... each) { (items.push_back(one(each)), ...); }, value);
  }
  return items;
}

/// Throws `error` if the result would nest more than `room` deep.
template <purpose Why = purpose::record, class T>
json encode(const T& value, [[maybe_unused]] std::size_t room = max_value_nesting) {
  [[maybe_unused]] const auto inside = [&](const auto& part) -> json {
    return trials::encode<Why>(part, room_inside(room));
  };
  if constexpr (has_codec<T>) {
    return trials::encode<Why>(codec<T>::encode(value), room);
  } else if constexpr (std::same_as<T, json>) {
    require_room(value, room);
    return value;
  } else if constexpr (scalar_type<T>) {
    return encode_scalar(value);
  } else if constexpr (instance_of<T, std::complex>) {
    return json::array({inside(value.real()), inside(value.imag())});
  } else if constexpr (std::same_as<T, std::string>) {
    return encode_text(value, room);
  } else if constexpr (std::same_as<T, shared_tensor>) {
    return within(room, encode_tensor(value, Why));
  } else if constexpr (instance_of<T, std::optional>) {
    if (!value) return {};
    if constexpr (can_be_null<typename T::value_type>()) {
      return json::array({inside(*value)});
    } else {
      return trials::encode<Why>(*value, room);
    }
  } else if constexpr (instance_of<T, std::variant>) {
    return json::array({value.index(), std::visit(inside, value)});
  } else if constexpr (container_adaptor<T>) {
    return trials::encode<Why>(value.*opened_adaptor<T>::contents(), room);
  } else if constexpr (owning_container<T> || tuple_like<T>) {
    return encode_items(value, room, inside);
  } else if constexpr (plain_struct<T>) {
    json fields = within(room, json::object());
    with_indices<boost::pfr::tuple_size_v<T>>([&]<std::size_t... I>() {
      ((fields[field_name<T, I>()] = inside(boost::pfr::get<I>(value))), ...);
    });
    return fields;
  } else {
    // A channel or a writable tensor is no part of a sweep's identity.
    static_assert(Why == purpose::fingerprint,
                  "drover: this type cannot be kept in a sweep's folder. Use numbers, strings, "
                  "containers and plain structs, or specialise drover::codec for it.");
    return {};
  }
}

/// Throws `json::exception` or `error` if `stored` is not a `T`.
template <class T>
T decode(const json& stored) {
  if constexpr (has_codec<T>) {
    return codec<T>::decode(decode<coded_t<T>>(stored));
  } else if constexpr (std::same_as<T, json>) {
    return stored;
  } else if constexpr (scalar_type<T>) {
    return decode_scalar<T>(stored);
  } else if constexpr (instance_of<T, std::complex>) {
    using part = T::value_type;
    return {decode<part>(stored.at(0)), decode<part>(stored.at(1))};
  } else if constexpr (std::same_as<T, std::string>) {
    return stored.is_object() ? from_hex(stored.at("hex").get<T>()) : stored.get<T>();
  } else if constexpr (std::same_as<T, shared_tensor>) {
    return decode_tensor(stored);
  } else if constexpr (instance_of<T, std::optional>) {
    using held = T::value_type;
    if (stored.is_null()) return std::nullopt;
    return T(std::in_place, decode<held>(can_be_null<held>() ? stored.at(0) : stored));
  } else if constexpr (instance_of<T, std::variant>) {
    return with_indices<std::variant_size_v<T>>([&]<std::size_t... I>() {
      constexpr std::array<T (*)(const json&), sizeof...(I)> readers{+[](const json& held) {
        return T(std::in_place_index<I>, decode<std::variant_alternative_t<I, T>>(held));
      }...};
      const auto index = decode_integer<std::size_t>(stored.at(0));
      if (index >= readers.size()) fail_json("a variant has no alternative ", index);
      return readers.at(index)(stored.at(1));
    });
  } else if constexpr (container_adaptor<T>) {
    T adaptor;
    adaptor.*opened_adaptor<T>::contents() = decode<typename T::container_type>(stored);
    return adaptor;
  } else if constexpr (owning_container<T>) {
    std::vector<typename T::value_type> items;
    for (const json& each : stored.get_ref<const json::array_t&>()) {
      items.push_back(decode<typename T::value_type>(each));
    }
    return T(std::make_move_iterator(items.begin()), std::make_move_iterator(items.end()));
  } else if constexpr (tuple_like<T>) {
    return with_indices<std::tuple_size_v<T>>([&]<std::size_t... I>() {
      return T{decode<std::remove_const_t<std::tuple_element_t<I, T>>>(stored.at(I))...};
    });
  } else {
    return with_indices<boost::pfr::tuple_size_v<T>>([&]<std::size_t... I>() {
      return T{decode<field_t<T, I>>(stored.at(field_name<T, I>()))...};
    });
  }
}

}  // namespace drover::detail::trials
