#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include <drover/generator.hpp>
#include <drover/os/linkage.hpp>
#include <drover/sweep/detail/search/scale.hpp>

namespace drover::detail::search {

inline constexpr std::size_t max_dimensions = 1000;
inline constexpr std::size_t max_choices = 1000;

/// A level for each dimension that is active.
using point = std::vector<std::optional<level>>;

/// A point in the unit cube, with NaN for each dimension that is not active.
using position = std::vector<double>;

/// The point that is nearest to a config, and whether the config is on it.
struct location {
  point nearest;
  bool exact = true;
};

/// Holds where an earlier dimension is active and has one of these levels.
struct condition {
  std::size_t parent = 0;
  std::vector<level> levels;
};

/// The dimensions of a space, with no types. A condition's parent comes before its children.
class layout {
 public:
  [[nodiscard]] std::size_t size() const noexcept { return dimensions_.size(); }
  [[nodiscard]] const scale& operator[](std::size_t d) const { return dimensions_[d].values; }

  /// Both throw `error` past `max_dimensions`.
  DROVER_RUNTIME void add(const scale& values);
  DROVER_RUNTIME void add(const layout& part, condition only_if);

  /// Only the levels before `d` need be set.
  [[nodiscard]] DROVER_RUNTIME bool active(std::size_t d, const point& at) const;
  /// Whether no point has both dimensions active.
  [[nodiscard]] DROVER_RUNTIME bool exclusive(std::size_t a, std::size_t b) const;

  [[nodiscard]] DROVER_RUNTIME position position_of(const point& at) const;

  /// The first point in which `d` is active.
  [[nodiscard]] DROVER_RUNTIME point first_with(std::size_t d) const;
  /// Point `index` of the random sequence that `random` stands for. Stored sweeps depend on it.
  [[nodiscard]] DROVER_RUNTIME point draw(const generator& random, std::int64_t index) const;
  /// See `search_space::perturb`.
  [[nodiscard]] DROVER_RUNTIME point perturb(const point& from, generator random, double factor,
                                             double redraw) const;
  /// Steps through every point as an odometer does, from the last one to the first again.
  DROVER_RUNTIME void advance(point& at) const;

 private:
  struct dimension {
    scale values;
    std::optional<condition> only_if;
  };

  DROVER_RUNTIME void require_room(std::size_t more) const;

  std::vector<dimension> dimensions_;
};

}  // namespace drover::detail::search

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/sweep/detail/search/impl/layout.ipp>
#endif
