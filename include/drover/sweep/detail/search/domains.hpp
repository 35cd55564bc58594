#pragma once

// A domain turns the levels of its `values` into a field's type with `at`, and back with `locate`.

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include <boost/pfr/core.hpp>

#include <drover/os/error.hpp>
#include <drover/pool/detail/wire/type_kind.hpp>
#include <drover/sweep/detail/search/layout.hpp>
#include <drover/sweep/detail/search/scale.hpp>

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

template <std::floating_point Field>
class real_domain {
 public:
  real_domain(double low, double high, spacing spaced)
      : values_(scale::reals(low, high, spaced, held)) {}
  real_domain(double low, double high, double step)
      : values_(scale::stepped_reals(low, high, step, held)) {}

  [[nodiscard]] scale values() const { return values_; }
  [[nodiscard]] Field at(level value) const { return static_cast<Field>(values_.real(value)); }
  [[nodiscard]] std::optional<reading> locate(Field number) const {
    return values_.locate(static_cast<double>(number));
  }

 private:
  static constexpr auto held = std::same_as<Field, float> ? precision::single : precision::full;

  scale values_;
};

template <std::integral Field>
class integer_domain {
 public:
  integer_domain(Field low, Field high, Field step, spacing spaced = spacing::linear)
      : low_(low), high_(high), step_(bits(step)), spacing_(spaced) {
    if (low > high) fail("cannot draw from ", +low, " to ", +high, ": swap the bounds");
    if (+step < 1) fail("stepped needs a step of at least 1 for an integer, not ", +step);
  }

  [[nodiscard]] scale values() const {
    return scale::integers(static_cast<double>(low_), static_cast<double>(step_),
                           (bits(high_) - bits(low_)) / step_, spacing_);
  }
  [[nodiscard]] Field at(level value) const {
    return static_cast<Field>(bits(low_) + value * step_);
  }
  [[nodiscard]] std::optional<reading> locate(Field number) const {
    const level step = (bits(std::clamp(number, low_, high_)) - bits(low_)) / step_;
    return reading{step, at(step) == number};
  }

 private:
  /// Differences of these are exact, whatever the signs.
  static std::uint64_t bits(Field number) { return static_cast<std::uint64_t>(+number); }

  Field low_;
  Field high_;
  std::uint64_t step_;
  spacing spacing_;
};

template <class Field>
class choice_domain {
 public:
  explicit choice_domain(std::vector<Field> choices) : choices_(std::move(choices)) {}

  /// Numbers that rise or fall are taken to be a scale, and anything else to be names.
  [[nodiscard]] scale values() const {
    bool ordered = false;
    if constexpr (std::is_arithmetic_v<Field>) {
      ordered = std::is_sorted(choices_.begin(), choices_.end()) ||
                std::is_sorted(choices_.rbegin(), choices_.rend());
    }
    return scale::choices(choices_.size(), ordered);
  }
  [[nodiscard]] Field at(level value) const { return choices_[value]; }
  [[nodiscard]] std::optional<reading> locate(const Field& value) const {
    for (std::size_t i = 0; i != choices_.size(); ++i) {
      if (search::same_value<Field>(choices_[i], value)) return reading{i, true};
    }
    return std::nullopt;
  }

  /// Throws `error` unless `locate` undoes `at`, and does so quickly.
  void require_distinct() const {
    if (choices_.size() > max_choices) {
      fail("a choice may have ", max_choices, " values, not ", choices_.size(),
           ": search an integer that indexes them");
    }
    for (std::size_t i = 0; i != choices_.size(); ++i) {
      const level first = locate(choices_[i]).value_or(reading{i}).nearest;
      if (first != i) fail("values ", first, " and ", i, " of a choice are equal: remove one");
    }
  }

 private:
  std::vector<Field> choices_;
};

/// A domain that only shapes its field, whose parts are dimensions of their own. `reshape` keeps
/// the parts that it can.
template <class Domain, class Field>
concept shaping = requires(const Domain& domain, Field& field) { domain.reshape(field, level{}); };

/// The length of a list.
template <class Item>
class length_domain {
 public:
  length_domain(std::size_t shortest, std::size_t longest, Item blank)
      : lengths_(shortest, longest, 1), blank_(std::move(blank)) {
    if (longest >= max_dimensions) {
      fail("a list in a search space must have fewer than ", max_dimensions, " items, not ",
           longest);
    }
  }

  [[nodiscard]] scale values() const { return lengths_.values(); }
  [[nodiscard]] std::vector<Item> at(level value) const {
    return std::vector<Item>(lengths_.at(value), blank_);
  }
  [[nodiscard]] std::optional<reading> locate(const std::vector<Item>& items) const {
    return lengths_.locate(items.size());
  }
  void reshape(std::vector<Item>& items, level value) const {
    items.resize(lengths_.at(value), blank_);
  }

 private:
  integer_domain<std::size_t> lengths_;
  Item blank_;
};

/// Which type a variant holds.
template <class Variant>
class alternative_domain {
 public:
  explicit alternative_domain(std::vector<Variant> blanks) : blanks_(std::move(blanks)) {
    for (std::size_t i = 0; i != blanks_.size(); ++i) {
      if (locate(blanks_[i])->nearest != i) {
        fail("one_of has two spaces for one type: join them with a choice and when");
      }
    }
  }

  [[nodiscard]] scale values() const { return scale::choices(blanks_.size(), false); }
  [[nodiscard]] Variant at(level value) const { return blanks_[value]; }
  [[nodiscard]] std::optional<reading> locate(const Variant& held) const {
    for (std::size_t i = 0; i != blanks_.size(); ++i) {
      if (blanks_[i].index() == held.index()) return reading{i, true};
    }
    return std::nullopt;
  }
  void reshape(Variant& held, level value) const {
    if (held.index() != blanks_[value].index()) held = blanks_[value];
  }

 private:
  std::vector<Variant> blanks_;
};

}  // namespace drover::detail::search
