#pragma once

// A domain turns the levels of its `values` into a field's type with `at`, and back with `locate`.

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include <drover/os/error.hpp>
#include <drover/sweep/detail/search/layout.hpp>
#include <drover/sweep/detail/search/same_value.hpp>
#include <drover/sweep/detail/search/scale.hpp>

namespace drover::detail::search {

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
