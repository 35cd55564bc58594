#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>

#include <drover/os/error.hpp>
#include <drover/sweep/detail/search/scale.hpp>

namespace drover::detail::search {

// A config identifies its trial, so it must not depend on the last bit of one machine's arithmetic.
// Stored sweeps depend on these roundings, so they must never change.

inline double with_digits(double value, int digits) {
  std::array<char, 32> text{};
  const auto written = std::to_chars(text.data(), text.data() + text.size(), value,
                                     std::chars_format::general, digits);
  std::from_chars(text.data(), written.ptr, value);
  return value;
}

/// Drops the digits that are finer than the range needs.
inline double round_in_range(double value, double low, double high) {
  if (low == high) return low;
  const double narrowness = std::max(std::abs(value) / (high - low), 1.0);
  const int digits = std::min(6 + static_cast<int>(std::log10(narrowness)), 17);
  return std::clamp(with_digits(value, digits), low, high);
}

/// Drops the error of a sum whose terms were at most `magnitude`: -0.3 + 3 * 0.1 becomes 0.
inline double round_sum(double sum, double magnitude) {
  if (std::abs(sum) <= magnitude * 1e-13) return 0;
  return with_digits(sum, 14 - static_cast<int>(std::log10(magnitude / std::abs(sum))));
}

/// The whole part of `count`, kept within [0, most].
inline level at_most(double count, level most) {
  return count < static_cast<double>(most) ? static_cast<level>(std::max(count, 0.0)) : most;
}

scale scale::reals(double low, double high, spacing spaced, precision held) {
  if (!std::isfinite(low) || !std::isfinite(high) || low > high) {
    fail("cannot draw from ", low, " to ", high, ": give finite bounds, the lower first");
  }
  if (spaced == spacing::logarithmic && low <= 0) {
    fail("log_uniform needs bounds above zero, not ", low);
  }
  if (held == precision::single && std::max(-low, high) > std::numeric_limits<float>::max()) {
    fail("a float cannot hold ", low, " to ", high, ": narrow the bounds, or use a double");
  }
  scale made(kind::continuous);
  made.spacing_ = spaced;
  made.precision_ = held;
  made.low_ = low;
  made.high_ = high;
  return made;
}

scale scale::stepped_reals(double low, double high, double step, precision held) {
  scale made = reals(low, high, spacing::linear, held);
  if (!std::isfinite(step) || step <= 0) fail("stepped needs a step above zero, not ", step);
  const double finest = std::max(-low, high) * (held == precision::single ? 5e-7 : 1e-9);
  if (step < finest) {
    fail("steps of ", step, " from ", low, " to ", high,
         " are too fine to tell apart: use a larger step, or uniform");
  }
  made.kind_ = kind::steps;
  made.step_ = step;
  made.last_ = static_cast<level>(high / step - low / step + 1e-6);
  return made;
}

scale scale::integers(double low, double step, level last, spacing spaced) {
  if (spaced == spacing::logarithmic && low <= 0) {
    fail("log_integer needs bounds above zero, not ", low);
  }
  scale made(kind::steps);
  made.spacing_ = spaced;
  made.low_ = low;
  made.high_ = low + step * static_cast<double>(last);
  made.step_ = step;
  made.last_ = last;
  return made;
}

scale scale::choices(std::uint64_t count, bool ordered) {
  if (count == 0) fail("choice needs at least one value");
  scale made(ordered ? kind::ordered_choices : kind::categories);
  made.last_ = count - 1;
  return made;
}

level scale::draw(generator random) const {
  if (continuous() || spacing_ == spacing::logarithmic) return from_unit(random.uniform());
  if (kind_ != kind::steps) {
    return static_cast<level>(random.below(static_cast<std::int64_t>(last_ + 1)));
  }
  return last_ == std::numeric_limits<level>::max() ? random() : random() % (last_ + 1);
}

level scale::move(level from, double factor, generator& random) const {
  const bool up = random.below(2) == 1;
  const level moved = shift(from, factor, up);
  return moved != from ? moved : shift(from, factor, !up);
}

level scale::shift(level from, double factor, bool up) const {
  double distance = 0;
  if (continuous() || kind_ == kind::steps) {
    const double number = real(from);
    const double growth = up == (number > 0) ? factor - 1 : 1 - 1 / factor;
    // No factor moves zero, so it moves as if it were a tenth of the range.
    distance = growth * (number != 0 ? std::abs(number) : high_ / 10 - low_ / 10);
    if (continuous()) return nearest(up ? number + distance : number - distance);
  }
  const double steps = std::max(std::round(distance / step_), 1.0);
  return up ? from + at_most(steps, last_ - from) : from - at_most(steps, from);
}

level scale::first() const { return continuous() ? std::bit_cast<level>(as_held(low_)) : 0; }

std::optional<level> scale::after(level value) const {
  if (!continuous()) return value < last_ ? std::optional(value + 1) : std::nullopt;
  const double number = real(value);
  if (number >= as_held(high_)) return std::nullopt;
  return std::bit_cast<level>(
      precision_ == precision::single
          ? double{std::nextafter(static_cast<float>(number), static_cast<float>(high_))}
          : std::nextafter(number, high_));
}

double scale::to_unit(level value) const {
  const auto share = [](double number, double from, double to) {
    return from < to ? std::clamp((number / 2 - from / 2) / (to / 2 - from / 2), 0.0, 1.0) : 0.5;
  };
  if (spacing_ == spacing::logarithmic) {
    const double margin = continuous() ? 0 : 0.5;
    return share(std::log(real(value)), std::log(low_ - margin), std::log(high_ + margin));
  }
  if (continuous()) return share(real(value), low_, high_);
  return (static_cast<double>(value) + 0.5) / count();
}

level scale::from_unit(double unit) const {
  if (spacing_ == spacing::logarithmic) {
    const double margin = continuous() ? 0 : 0.5;
    return nearest(std::exp(std::lerp(std::log(low_ - margin), std::log(high_ + margin), unit)));
  }
  return continuous() ? nearest(std::lerp(low_, high_, unit)) : at_most(unit * count(), last_);
}

double scale::real(level value) const {
  if (continuous()) return std::bit_cast<double>(value);
  const double sum = std::fma(static_cast<double>(value), step_, low_);
  return as_held(std::clamp(round_sum(sum, std::max(-low_, high_)), low_, high_));
}

std::optional<reading> scale::locate(double number) const {
  if (std::isnan(number)) return std::nullopt;
  if (continuous()) {
    const double inside = std::clamp(number, as_held(low_), as_held(high_));
    return reading{std::bit_cast<level>(inside), inside == number};
  }
  // A step that the user works out for themselves may differ from ours in its last digits.
  const level step = nearest(number);
  return reading{step, std::abs(real(step) - number) <= step_ * 1e-6};
}

double scale::as_held(double number) const {
  return precision_ == precision::single ? static_cast<float>(number) : number;
}

level scale::nearest(double number) const {
  if (!continuous()) return at_most(std::round(number / step_ - low_ / step_), last_);
  if (!std::isfinite(number)) number = std::clamp(number, low_, high_);
  return std::bit_cast<level>(as_held(round_in_range(number, low_, high_)));
}

}  // namespace drover::detail::search
