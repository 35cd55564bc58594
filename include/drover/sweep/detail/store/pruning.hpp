#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include <drover/sweep/detail/store/objective.hpp>
#include <drover/sweep/options.hpp>

namespace drover::detail::trials {

/// The value with which each trial, by number, reached one rung.
using rung_values = std::map<std::size_t, double>;

inline bool is_rung(const asha& rule, int epochs) noexcept {
  std::int64_t rung = rule.first_rung;
  while (rung < epochs) rung *= rule.reduction;
  return rung == epochs;
}

/// Whether `trial` goes on. The leader always does, and a tie goes to the lower number, so that a
/// rung at which all are equal still thins them out.
inline bool survives(const asha& rule, const objective& goal, const rung_values& values,
                     std::size_t trial) {
  const double own = values.at(trial);
  std::size_t ahead = 0;
  for (const auto& [other, value] : values) {
    if (other < trial ? !goal.better(own, value) : goal.better(value, own)) ++ahead;
  }
  return ahead < std::max<std::size_t>(values.size() / static_cast<std::size_t>(rule.reduction), 1);
}

inline bool out_of_patience(int patience, const objective& goal, const std::vector<point>& points) {
  const point* last = patience > 0 ? goal.latest(points) : nullptr;
  return last != nullptr && last->epoch - goal.best(points)->epoch >= patience;
}

}  // namespace drover::detail::trials
