#pragma once

// A sweep's further objectives and its bounds.

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include <drover/sweep/detail/store/objective.hpp>

namespace drover::detail::trials {

/// Where a config stands by them.
struct trade_off {
  std::vector<double> losses{};  ///< by further objective; less is better, and NaN is unknown
  double excess = 0;             ///< the sum of the shares by which it breaks bounds

  [[nodiscard]] bool is_known() const {
    return std::ranges::all_of(losses, [](double each) { return std::isfinite(each); });
  }
};

struct trade_terms {
  struct bound {
    objective towards{};  ///< the direction in which it is kept
    double limit = 0;
  };

  std::vector<objective> objectives{};
  std::vector<bound> bounds{};

  [[nodiscard]] bool empty() const noexcept { return objectives.empty() && bounds.empty(); }

  [[nodiscard]] std::vector<std::string> metrics() const {
    std::vector<std::string> all;
    all.reserve(objectives.size() + bounds.size());
    for (const objective& each : objectives) all.push_back(each.metric);
    for (const bound& each : bounds) all.push_back(each.towards.metric);
    return all;
  }

  /// `values` has each of `metrics()`. One that is NaN breaks its bounds by `if_unknown`.
  [[nodiscard]] trade_off weigh(const std::map<std::string, double>& values,
                                double if_unknown) const {
    trade_off found;
    for (const objective& each : objectives)
      found.losses.push_back(each.loss(values.at(each.metric)));
    for (const auto& [towards, limit] : bounds) {
      const double over = (towards.loss(values.at(towards.metric)) - towards.loss(limit)) /
                          (limit != 0 ? std::abs(limit) : 1);
      found.excess += std::isnan(over) ? if_unknown : std::max(over, 0.0);
    }
    return found;
  }
};

/// Whether `a` is as good as `b` in every loss, and better in one.
inline bool dominates(std::span<const double> a, std::span<const double> b) {
  return std::ranges::equal(a, b, std::less_equal()) && !std::ranges::equal(a, b);
}

}  // namespace drover::detail::trials
