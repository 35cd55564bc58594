#pragma once

#include <array>
#include <bitset>
#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <iterator>
#include <optional>
#include <ranges>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include <boost/pfr/core.hpp>

#include <drover/io/dtype.hpp>
#include <drover/pool/codec.hpp>
#include <drover/pool/detail/wire/parcel.hpp>
#include <drover/pool/detail/wire/type_kind.hpp>

// How values cross between processes. Both ends run the same binary, so numbers go as they are.
// Every value takes at least one byte, which lets a reader bound a length by the bytes left.
namespace drover::detail {

/// What crosses as its bytes.
template <class T>
concept raw_value =
    (of_kind<T, type_kind::scalar> || element<T>) && !std::same_as<T, bool> && !has_codec<T>;

/// The encoding of one kind of type.
template <class T>
struct wire {
  static_assert(!std::same_as<T, T>,
                "drover: this type cannot cross between processes. Pointers, references and views "
                "mean nothing there: pass a value, a container or a shared_tensor, or specialise "
                "drover::codec for the type.");
  static void write(parcel_writer& out, const T& value);
  static T read(parcel_reader& in);
};

template <class T>
void write_value(parcel_writer& out, const T& value) {
  if constexpr (has_codec<T>) {
    const nesting_level inside = out.descend();
    detail::write_value(out, codec<T>::encode(value));
  } else {
    wire<T>::write(out, value);
  }
}

template <class T>
T read_value(parcel_reader& in) {
  if constexpr (has_codec<T>) {
    const nesting_level inside = in.descend();
    return codec<T>::decode(read_value<coded_t<T>>(in));
  } else {
    return wire<T>::read(in);
  }
}

template <class... Ts>
parcel pack(const Ts&... values) {
  parcel_writer out;
  (detail::write_value(out, values), ...);
  return std::move(out).finish();
}

template <class T>
T unpack(const parcel& packed) {
  parcel_reader in(packed.bytes, packed.resources);
  return read_value<T>(in);
}

template <raw_value T>
struct wire<T> {
  static void write(parcel_writer& out, const T& value) { out.put(&value, sizeof value); }
  static T read(parcel_reader& in) {
    T value{};
    in.take(&value, sizeof value);
    return value;
  }
};

template <>
struct wire<bool> {
  static void write(parcel_writer& out, bool value) {
    write_value(out, static_cast<std::uint8_t>(value));
  }
  static bool read(parcel_reader& in) { return read_value<std::uint8_t>(in) != 0; }
};

template <of_kind<type_kind::container> T>
struct wire<T> {
  using item = T::value_type;
  static constexpr bool in_bulk =
      raw_value<item> && std::ranges::contiguous_range<T> && requires(T& c) { c.resize(1); };

  static void write(parcel_writer& out, const T& items) {
    const auto count = static_cast<std::uint64_t>(std::ranges::distance(items));
    write_value(out, count);
    if constexpr (in_bulk) {
      out.put(items.data(), count * sizeof(item));
    } else {
      const nesting_level inside = out.descend();
      for (const auto& each : items) detail::write_value<item>(out, each);
    }
  }

  static T read(parcel_reader& in) {
    if constexpr (in_bulk) {
      T items;
      items.resize(in.take_count(sizeof(item)));
      in.take(items.data(), items.size() * sizeof(item));
      return items;
    } else {
      const nesting_level inside = in.descend();
      std::vector<item> items;
      for (std::size_t n = in.take_count(1); n > 0; --n) items.push_back(read_value<item>(in));
      if constexpr (std::same_as<T, std::vector<item>>) {
        return items;
      } else {
        return T(std::make_move_iterator(items.begin()), std::make_move_iterator(items.end()));
      }
    }
  }
};

template <of_kind<type_kind::adaptor> T>
struct wire<T> {
  static void write(parcel_writer& out, const T& adaptor) {
    detail::write_value(out, adaptor.*opened_adaptor<T>::contents());
  }
  static T read(parcel_reader& in) {
    T adaptor;
    adaptor.*opened_adaptor<T>::contents() = read_value<typename T::container_type>(in);
    return adaptor;
  }
};

template <of_kind<type_kind::tuple> T>
  requires(!std::ranges::range<T>)
struct wire<T> {
  static void write(parcel_writer& out, const T& value) {
    if constexpr (std::tuple_size_v<T> == 0) write_value(out, false);
    std::apply([&](const auto&... parts) { (detail::write_value(out, parts), ...); }, value);
  }
  static T read(parcel_reader& in) {
    if constexpr (std::tuple_size_v<T> == 0) read_value<bool>(in);
    return [&]<std::size_t... I>(std::index_sequence<I...>) {
      return T{read_value<std::remove_const_t<std::tuple_element_t<I, T>>>(in)...};
    }(std::make_index_sequence<std::tuple_size_v<T>>{});
  }
};

template <class T, std::size_t N>
struct wire<std::array<T, N>> {
  static void write(parcel_writer& out, const std::array<T, N>& items) {
    if constexpr (N == 0) write_value(out, false);
    for (const T& each : items) detail::write_value(out, each);
  }
  static std::array<T, N> read(parcel_reader& in) {
    if constexpr (N == 0) read_value<bool>(in);
    if constexpr (std::default_initializable<T> && std::movable<T>) {
      std::array<T, N> items{};
      for (T& each : items) each = read_value<T>(in);
      return items;
    } else {
      return [&]<std::size_t... I>(std::index_sequence<I...>) {
        return std::array<T, N>{(static_cast<void>(I), read_value<T>(in))...};
      }(std::make_index_sequence<N>{});
    }
  }
};

template <of_kind<type_kind::structure> T>
struct wire<T> {
  static constexpr std::size_t fields = boost::pfr::tuple_size_v<T>;

  static void write(parcel_writer& out, const T& value) {
    if constexpr (fields == 0) {
      write_value(out, false);
    } else {
      [&]<std::size_t... I>(std::index_sequence<I...>) {
        (detail::write_value(out, boost::pfr::get<I>(value)), ...);
      }(std::make_index_sequence<fields>{});
    }
  }
  static T read(parcel_reader& in) {
    if constexpr (fields == 0) read_value<bool>(in);
    return [&]<std::size_t... I>(std::index_sequence<I...>) {
      return T{read_value<std::remove_const_t<boost::pfr::tuple_element_t<I, T>>>(in)...};
    }(std::make_index_sequence<fields>{});
  }
};

template <class T>
struct wire<std::optional<T>> {
  static void write(parcel_writer& out, const std::optional<T>& value) {
    write_value(out, value.has_value());
    if (value) detail::write_value(out, *value);
  }
  static std::optional<T> read(parcel_reader& in) {
    if (!read_value<bool>(in)) return std::nullopt;
    return std::optional<T>(std::in_place, read_value<T>(in));
  }
};

template <class... Ts>
struct wire<std::variant<Ts...>> {
  using variant = std::variant<Ts...>;

  static void write(parcel_writer& out, const variant& value) {
    write_value(out, static_cast<std::uint16_t>(value.index()));
    std::visit([&](const auto& held) { detail::write_value(out, held); }, value);
  }
  static variant read(parcel_reader& in) { return alternative(in, read_value<std::uint16_t>(in)); }

  template <std::size_t I = 0>
  static variant alternative(parcel_reader& in, std::size_t index) {
    if constexpr (I + 1 < sizeof...(Ts)) {
      if (index != I) return alternative<I + 1>(in, index);
    }
    parcel_reader::expect(index == I);
    return variant(std::in_place_index<I>, read_value<std::variant_alternative_t<I, variant>>(in));
  }
};

}  // namespace drover::detail

template <class Rep, class Period>
struct drover::codec<std::chrono::duration<Rep, Period>> {
  using duration = std::chrono::duration<Rep, Period>;
  static Rep encode(duration value) { return value.count(); }
  static duration decode(Rep count) { return duration(count); }
};

template <class Clock, class Duration>
struct drover::codec<std::chrono::time_point<Clock, Duration>> {
  using time_point = std::chrono::time_point<Clock, Duration>;
  static Duration encode(time_point value) { return value.time_since_epoch(); }
  static time_point decode(Duration since_epoch) { return time_point(since_epoch); }
};

template <std::size_t N>
struct drover::codec<std::bitset<N>> {
  static std::string encode(const std::bitset<N>& bits) { return bits.to_string(); }
  static std::bitset<N> decode(const std::string& digits) {
    if (digits.size() != N || digits.find_first_not_of("01") != std::string::npos) {
      detail::fail("a bitset is damaged: it should be ", N, " binary digits");
    }
    return std::bitset<N>(digits);
  }
};

template <>
struct drover::codec<std::filesystem::path> {
  static const std::string& encode(const std::filesystem::path& path) { return path.native(); }
  static std::filesystem::path decode(std::string text) { return {std::move(text)}; }
};
