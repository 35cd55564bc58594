#pragma once

// Values as JSON, exactly and under their fields' names. It covers the types that can cross between
// processes, but unlike their wire format it outlives the binary. Folders hold both the values and
// the texts of their types, so neither may ever change.

#include <array>
#include <complex>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iterator>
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

#include <drover/pool/detail/wire/serialize.hpp>
#include <drover/pool/detail/wire/serialize_tensors.hpp>
#include <drover/pool/detail/wire/type_kind.hpp>
#include <drover/sweep/detail/store/json.hpp>

namespace drover::detail::trials {

/// How one kind of type is written and read, and the text that names it.
template <class T>
struct stored {
  /// A channel or a writable tensor is no part of a sweep's identity.
  template <purpose Why>
  static json write(const T& /*value*/, std::size_t /*room*/) {
    static_assert(Why == purpose::fingerprint,
                  "drover: this type cannot be kept in a sweep's folder. Use numbers, strings, "
                  "containers and plain structs, or specialise drover::codec for it.");
    return json_null();
  }
  static T read(const json& from);
  static std::string text(int /*depth*/) { return "other"; }
};

/// Throws `error` if the result would nest more than `room` deep.
template <purpose Why = purpose::record, class T>
json encode(const T& value, std::size_t room = max_value_nesting) {
  if constexpr (has_codec<T>) {
    return trials::encode<Why>(codec<T>::encode(value), room);
  } else {
    return stored<T>::template write<Why>(value, room);
  }
}

/// Throws `json::exception` or `error` if `from` is not a `T`.
template <class T>
T decode(const json& from) {
  if constexpr (has_codec<T>) {
    return codec<T>::decode(decode<coded_t<T>>(from));
  } else {
    return stored<std::remove_const_t<T>>::read(from);
  }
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
  } else {
    return stored<T>::text(depth);
  }
}

template <class T>
std::string list_text(int depth) {
  return depth > deepest_text ? "[]" : '[' + type_text<typename T::value_type>(depth + 1) + ']';
}

template <purpose Why, class... Parts>
json encode_list(std::size_t room, const Parts&... parts) {
  [[maybe_unused]] const std::size_t inside = room_inside(room);
  json items = json_array();
  (add_item(items, trials::encode<Why>(parts, inside)), ...);
  return items;
}

template <of_kind<type_kind::scalar> T>
struct stored<T> {
  template <purpose Why>
  static json write(T value, std::size_t room) {
    if constexpr (std::is_enum_v<T>) {
      return trials::encode(+static_cast<std::underlying_type_t<T>>(value), room);
    } else {
      return encode_number(static_cast<number>(value));
    }
  }
  static T read(const json& from) {
    if constexpr (std::same_as<T, bool>) {
      return decode_bool(from);
    } else if constexpr (std::is_enum_v<T>) {
      return static_cast<T>(decode<decltype(+std::underlying_type_t<T>{})>(from));
    } else if constexpr (std::integral<T>) {
      return static_cast<T>(decode_integer(from, 8 * sizeof(T), std::is_signed_v<T>));
    } else {
      return T(static_cast<std::conditional_t<half_precision<T>, float, T>>(decode_real(from)));
    }
  }
  static std::string text(int /*depth*/) {
    if (std::same_as<T, bool>) return "bool";
    if (std::is_enum_v<T>) return "enum";
    const char* const whole = std::is_signed_v<T> || std::same_as<T, char> ? "int" : "uint";
    const char* const real = std::same_as<T, bfloat16> ? "bfloat" : "float";
    return concat(std::integral<T> ? whole : real, 8 * sizeof(T));
  }

 private:
  using integer = std::conditional_t<std::is_signed_v<T>, std::int64_t, std::uint64_t>;
  using real_number = std::conditional_t<sizeof(T) <= sizeof(float), float, double>;
  using number = std::conditional_t<std::same_as<T, bool>, bool,
                                    std::conditional_t<std::integral<T>, integer, real_number>>;
};

template <class Part>
struct stored<std::complex<Part>> {
  template <purpose Why>
  static json write(const std::complex<Part>& value, std::size_t room) {
    return encode_list<Why>(room, value.real(), value.imag());
  }
  static std::complex<Part> read(const json& from) {
    return {decode<Part>(item_of(from, 0)), decode<Part>(item_of(from, 1))};
  }
  static std::string text(int /*depth*/) { return concat("complex", 16 * sizeof(Part)); }
};

/// Whether a `T` can be recorded as null. An optional then puts it in an array, to differ from
/// none.
template <class T>
consteval bool can_be_null() {
  if constexpr (has_codec<T>) {
    return can_be_null<coded_t<T>>();
  } else {
    return of_kind<T, type_kind::optional> || std::same_as<T, json>;
  }
}

template <class Held>
struct stored<std::optional<Held>> {
  template <purpose Why>
  static json write(const std::optional<Held>& value, std::size_t room) {
    if (!value) return json_null();
    return can_be_null<Held>() ? encode_list<Why>(room, *value) : trials::encode<Why>(*value, room);
  }
  static std::optional<Held> read(const json& from) {
    if (from.is_null()) return std::nullopt;
    return std::optional<Held>(std::in_place,
                               decode<Held>(can_be_null<Held>() ? item_of(from, 0) : from));
  }
  static std::string text(int depth) { return type_text<Held>(depth) + '?'; }
};

template <class... Ts>
struct stored<std::variant<Ts...>> {
  using variant = std::variant<Ts...>;

  template <purpose Why>
  static json write(const variant& value, std::size_t room) {
    return std::visit([&](const auto& held) { return encode_list<Why>(room, value.index(), held); },
                      value);
  }
  template <std::size_t I = 0>
  static variant read(const json& from) {
    const auto index = decode<std::size_t>(item_of(from, 0));
    if constexpr (I + 1 < sizeof...(Ts)) {
      if (index != I) return read<I + 1>(from);
    }
    if (index != I) fail_json("a variant has no alternative ", index);
    return variant(std::in_place_index<I>,
                   decode<std::variant_alternative_t<I, variant>>(item_of(from, 1)));
  }
  static std::string text(int depth) {
    return '(' + joined({type_text<Ts>(depth)...}, " | ") + ')';
  }
};

template <of_kind<type_kind::container> T>
struct stored<T> {
  using item = T::value_type;

  template <purpose Why>
  static json write(const T& value, std::size_t room) {
    const std::size_t inside = room_inside(room);
    json items = json_array();
    for (const item& each : value) add_item(items, trials::encode<Why>(each, inside));
    if constexpr (requires { typename T::hasher; }) sort_items(items);
    return items;
  }
  static T read(const json& from) {
    std::vector<item> items;
    for (const json& each : items_of(from)) items.push_back(decode<item>(each));
    return T(std::make_move_iterator(items.begin()), std::make_move_iterator(items.end()));
  }
  static std::string text(int depth) { return list_text<T>(depth); }
};

template <of_kind<type_kind::adaptor> T>
struct stored<T> {
  template <purpose Why>
  static json write(const T& value, std::size_t room) {
    return trials::encode<Why>(value.*opened_adaptor<T>::contents(), room);
  }
  static T read(const json& from) {
    T adaptor;
    adaptor.*opened_adaptor<T>::contents() = decode<typename T::container_type>(from);
    return adaptor;
  }
  static std::string text(int depth) { return list_text<T>(depth); }
};

template <of_kind<type_kind::tuple> T>
struct stored<T> {
  template <purpose Why>
  static json write(const T& value, std::size_t room) {
    if constexpr (std::ranges::range<T>) {
      json items = encode_list<Why>(room);
      for (const auto& each : value) add_item(items, trials::encode<Why>(each, room - 1));
      return items;
    } else {
      return std::apply([&](const auto&... parts) { return encode_list<Why>(room, parts...); },
                        value);
    }
  }
  static T read(const json& from) {
    return [&]<std::size_t... I>(std::index_sequence<I...>) {
      return T{decode<part<I>>(item_of(from, I))...};
    }(indices{});
  }
  static std::string text(int depth) {
    if constexpr (std::ranges::range<T>) {
      return list_text<T>(depth);
    } else {
      return [&]<std::size_t... I>(std::index_sequence<I...>) {
        return '(' + joined({type_text<part<I>>(depth)...}, ", ") + ')';
      }(indices{});
    }
  }

 private:
  using indices = std::make_index_sequence<std::tuple_size_v<T>>;
  template <std::size_t I>
  using part = std::remove_const_t<std::tuple_element_t<I, T>>;
};

/// Marks a struct of drover's to which later releases may add fields: one that is absent keeps its
/// default. Declare `using format = extensible;` in it.
struct extensible;

template <class Field>
void read_if_present(const json& object, std::string_view name, Field& field) {
  if (has_field(object, name)) field = decode<Field>(field_of(object, name));
}

template <of_kind<type_kind::structure> T>
struct stored<T> {
  template <purpose Why>
  static json write(const T& value, std::size_t room) {
    const std::size_t inside = room_inside(room);
    json fields = json_object();
    [&]<std::size_t... I>(std::index_sequence<I...>) {
      (add_field(fields, boost::pfr::get_name<I, T>(),
                 trials::encode<Why>(boost::pfr::get<I>(value), inside)),
       ...);
    }(indices{});
    return fields;
  }
  static T read(const json& from) {
    return [&]<std::size_t... I>(std::index_sequence<I...>) {
      if constexpr (requires { requires std::same_as<typename T::format, extensible>; }) {
        T value{};
        (read_if_present(from, boost::pfr::get_name<I, T>(), boost::pfr::get<I>(value)), ...);
        return value;
      } else {
        return T{decode<field<I>>(field_of(from, boost::pfr::get_name<I, T>()))...};
      }
    }(indices{});
  }
  static std::string text(int depth) {
    if constexpr (std::ranges::range<T>) {
      return list_text<T>(depth);
    } else {
      return [&]<std::size_t... I>(std::index_sequence<I...>) {
        return '{' +
               joined({concat(boost::pfr::get_name<I, T>(), ": ", type_text<field<I>>(depth))...},
                      ", ") +
               '}';
      }(indices{});
    }
  }

 private:
  using indices = std::make_index_sequence<boost::pfr::tuple_size_v<T>>;
  template <std::size_t I>
  using field = std::remove_const_t<boost::pfr::tuple_element_t<I, T>>;
};

template <>
struct stored<std::string> {
  template <purpose Why>
  static json write(const std::string& value, std::size_t room) {
    return encode_text(value, room);
  }
  static std::string read(const json& from) { return decode_text(from); }
  static std::string text(int /*depth*/) { return "string"; }
};

template <>
struct stored<shared_tensor> {
  template <purpose Why>
  static json write(const shared_tensor& value, std::size_t room) {
    return within(room, encode_tensor(value, Why));
  }
  static shared_tensor read(const json& from) { return decode_tensor(from); }
  static std::string text(int /*depth*/) { return "tensor"; }
};

template <std::same_as<json> T>
struct stored<T> {
  template <purpose Why>
  static T write(const T& value, std::size_t room) {
    require_room(value, room);
    return value;
  }
  static T read(const T& from) { return from; }
  static std::string text(int depth) { return list_text<T>(depth); }
};

}  // namespace drover::detail::trials
