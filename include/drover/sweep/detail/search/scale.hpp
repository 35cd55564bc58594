#pragma once

#include <cstdint>
#include <optional>

#include <drover/generator.hpp>
#include <drover/os/linkage.hpp>

namespace drover::detail::search {

/// One value of a scale: its index, or on a continuous scale the bits of a `double`.
using level = std::uint64_t;

/// Where a field's value lies on a scale.
struct reading {
  level nearest = 0;
  bool exact = false;
};

enum class spacing : bool { linear, logarithmic };
enum class precision : bool { single, full };

/// The values of one dimension, whatever their type. Each factory throws `error` if there are none.
class scale {
 public:
  DROVER_RUNTIME static scale reals(double low, double high, spacing spaced, precision held);
  DROVER_RUNTIME static scale stepped_reals(double low, double high, double step, precision held);
  /// `low`, and `last` more that are each `step` further.
  DROVER_RUNTIME static scale integers(double low, double step, level last, spacing spaced);
  DROVER_RUNTIME static scale choices(std::uint64_t count, bool ordered);

  [[nodiscard]] bool continuous() const noexcept { return kind_ == kind::continuous; }
  [[nodiscard]] bool logarithmic() const noexcept { return spacing_ == spacing::logarithmic; }
  /// Whether some values are nearer to each other than others.
  [[nodiscard]] bool ordered() const noexcept {
    return continuous() || (kind_ != kind::categories && last_ > 1);
  }
  /// How many values a scale that is not continuous has.
  [[nodiscard]] double count() const noexcept { return static_cast<double>(last_) + 1; }

  /// Stored sweeps depend on what this gives, so it must never change.
  [[nodiscard]] DROVER_RUNTIME level draw(generator random) const;
  /// Another value, about `factor` times as large or as small, or else a neighbour.
  [[nodiscard]] DROVER_RUNTIME level move(level from, double factor, generator& random) const;

  /// Every value, in rising order.
  [[nodiscard]] DROVER_RUNTIME level first() const;
  [[nodiscard]] DROVER_RUNTIME std::optional<level> after(level value) const;

  /// To and from [0, 1], in which a draw is uniform. A discrete value maps to its cell's middle.
  [[nodiscard]] DROVER_RUNTIME double to_unit(level value) const;
  [[nodiscard]] DROVER_RUNTIME level from_unit(double unit) const;

  /// To and from the numbers of a scale of reals.
  [[nodiscard]] DROVER_RUNTIME double real(level value) const;
  [[nodiscard]] DROVER_RUNTIME std::optional<reading> locate(double number) const;

 private:
  enum class kind : std::uint8_t { continuous, steps, ordered_choices, categories };

  explicit scale(kind which) noexcept : kind_(which) {}

  [[nodiscard]] DROVER_RUNTIME double as_held(double number) const;
  [[nodiscard]] DROVER_RUNTIME level nearest(double number) const;
  [[nodiscard]] DROVER_RUNTIME level shift(level from, double factor, bool up) const;

  kind kind_;
  spacing spacing_ = spacing::linear;
  precision precision_ = precision::full;
  double low_ = 0;
  double high_ = 0;
  double step_ = 1;
  level last_ = 0;
};

}  // namespace drover::detail::search

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/sweep/detail/search/impl/scale.ipp>
#endif
