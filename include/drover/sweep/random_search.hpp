#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <type_traits>
#include <vector>

#include <drover/os/error.hpp>
#include <drover/prefetch/generator.hpp>

namespace drover {

/// A range of configs, with some fields drawn at random:
///
///     drover::random_search<config>(27).log_uniform(&config::lr, 1e-4, 0.1)
///
/// A seed always gives the same configs, and a larger count begins with those of a smaller. Each
/// member returns a new search, and throws `error` if there is nothing to draw from.
template <class Config>
class random_search {
 public:
  /// The fields that are not drawn are those of `base`.
  explicit random_search(std::size_t count, std::uint64_t seed = 0, const Config& base = {})
      : configs_(count, base), random_(seed) {}

  template <std::floating_point Field>
  [[nodiscard]] random_search uniform(Field Config::* field, double low, double high) const {
    require_bounds(low, high);
    return draw(field, [=](generator random) {
      return static_cast<Field>(tidy(std::lerp(low, high, random.uniform()), low, high));
    });
  }

  /// Each factor of ten is as likely as any other.
  template <std::floating_point Field>
  [[nodiscard]] random_search log_uniform(Field Config::* field, double low, double high) const {
    require_bounds(low, high);
    if (low <= 0) detail::fail("log_uniform needs bounds above zero, not ", low);
    return draw(field, [=](generator random) {
      const double exponent = std::lerp(std::log(low), std::log(high), random.uniform());
      return static_cast<Field>(tidy(std::exp(exponent), low, high));
    });
  }

  /// Both bounds are included.
  template <std::integral Field>
  [[nodiscard]] random_search integer(Field Config::* field, std::type_identity_t<Field> low,
                                      std::type_identity_t<Field> high) const {
    if (low > high) detail::fail("cannot draw from ", +low, " to ", +high, ": swap the bounds");
    const auto first = static_cast<std::uint64_t>(+low);
    const std::uint64_t span = static_cast<std::uint64_t>(+high) - first + 1;  // 0 stands for 2^64
    return draw(field, [=](generator random) {
      return static_cast<Field>(first + (span == 0 ? random() : random() % span));
    });
  }

  template <class Field>
  [[nodiscard]] random_search choice(Field Config::* field,
                                     const std::type_identity_t<std::vector<Field>>& values) const {
    if (values.empty()) detail::fail("choice needs at least one value");
    return draw(field, [&](generator random) -> Field {
      return values[static_cast<std::size_t>(random.below(std::ssize(values)))];
    });
  }

  [[nodiscard]] auto begin() const noexcept { return configs_.begin(); }
  [[nodiscard]] auto end() const noexcept { return configs_.end(); }
  [[nodiscard]] std::size_t size() const noexcept { return configs_.size(); }

 private:
  static void require_bounds(double low, double high) {
    if (!std::isfinite(low) || !std::isfinite(high) || low > high) {
      detail::fail("cannot draw from ", low, " to ", high, ": give finite bounds, the lower first");
    }
  }

  /// Drops the digits that are finer than the range needs. A config identifies its trial, so it
  /// must not depend on the last bit of one machine's `exp`.
  static double tidy(double value, double low, double high) {
    if (low == high) return low;
    const double narrowness = std::max(std::abs(value) / (high - low), 1.0);
    const int digits = std::min(6 + static_cast<int>(std::log10(narrowness)), 17);
    std::array<char, 32> text{};
    const auto written = std::to_chars(text.data(), text.data() + text.size(), value,
                                       std::chars_format::general, digits);
    std::from_chars(text.data(), written.ptr, value);
    return std::clamp(value, low, high);
  }

  template <class Field, class Draw>
  [[nodiscard]] random_search draw(Field Config::* field, Draw value) const {
    random_search next = *this;
    const generator stream = random_.fork(next.fields_++);
    for (std::int64_t i = 0; Config& config : next.configs_)
      config.*field = value(stream.fork(i++));
    return next;
  }

  std::vector<Config> configs_;
  generator random_;
  std::int64_t fields_ = 0;
};

}  // namespace drover
