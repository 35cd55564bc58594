#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <tuple>
#include <utility>
#include <variant>

#include <boost/pfr/core.hpp>

#include <drover/pool/detail/wire/type_kind.hpp>

namespace drover::detail::search {

template <class T>
bool same_value(const T& a, const T& b);

template <class Tuple>
bool same_parts(const Tuple& a, const Tuple& b) {
  return [&]<std::size_t... I>(std::index_sequence<I...>) {
    return (search::same_value(get<I>(a), get<I>(b)) && ...);
  }(std::make_index_sequence<std::tuple_size_v<Tuple>>{});
}

template <class Variant>
bool same_alternative(const Variant& a, const Variant& b) {
  return a.index() == b.index() && [&]<std::size_t... I>(std::index_sequence<I...>) {
    return ((a.index() == I && search::same_value(get<I>(a), get<I>(b))) || ...);
  }(std::make_index_sequence<std::variant_size_v<Variant>>{});
}

template <class Container>
bool same_items(const Container& a, const Container& b) {
  using item = Container::value_type;
  const auto same = [](const item& x, const item& y) { return search::same_value(x, y); };
  if constexpr (requires { typename Container::hasher; }) {
    return std::is_permutation(a.begin(), a.end(), b.begin(), b.end(), same);
  } else {
    return std::equal(a.begin(), a.end(), b.begin(), b.end(), same);
  }
}

/// Compares what a sweep's folder would keep of two values, so a struct needs no `operator==`.
template <class T>
bool same_value(const T& a, const T& b) {
  if constexpr (has_codec<T>) {
    return search::same_value<coded_t<T>>(codec<T>::encode(a), codec<T>::encode(b));
  } else if constexpr (std::floating_point<T>) {
    const auto x = static_cast<double>(a);
    const auto y = static_cast<double>(b);
    return x == y || (std::isnan(x) && std::isnan(y));
  } else if constexpr (of_kind<T, type_kind::optional>) {
    return a && b ? search::same_value(*a, *b) : !a && !b;
  } else if constexpr (of_kind<T, type_kind::variant>) {
    return search::same_alternative(a, b);
  } else if constexpr (of_kind<T, type_kind::container>) {
    return search::same_items(a, b);
  } else if constexpr (of_kind<T, type_kind::tuple>) {
    return search::same_parts(a, b);
  } else if constexpr (of_kind<T, type_kind::structure>) {
    return search::same_parts(boost::pfr::structure_tie(a), boost::pfr::structure_tie(b));
  } else {
    static_assert(std::equality_comparable<T>,
                  "drover: a search space cannot tell these values apart. Give their type an "
                  "operator==, or search an index into them.");
    return a == b;
  }
}

}  // namespace drover::detail::search
