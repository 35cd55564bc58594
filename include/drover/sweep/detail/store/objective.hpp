#pragma once

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>
#include <vector>

namespace drover::detail::trials {

/// One value of one metric, reported after `epoch` epochs.
struct point {
  std::string metric{};
  int epoch = 0;
  double value = 0;
  double time = 0;
};

/// Adds to points that are in order of epoch, in place of any for the same metric and epoch.
inline void add_point(std::vector<point>& points, point fresh) {
  for (auto old = points.rbegin(); old != points.rend() && old->epoch >= fresh.epoch; ++old) {
    if (old->epoch == fresh.epoch && old->metric == fresh.metric) {
      *old = std::move(fresh);
      return;
    }
  }
  points.push_back(std::move(fresh));
}

/// The metric that ranks trials. It is empty if there is none.
struct objective {
  std::string metric{};
  bool maximize = false;

  friend bool operator==(const objective&, const objective&) = default;

  /// A value that is not finite is worse than any that is.
  [[nodiscard]] bool better(double a, double b) const noexcept {
    if (!std::isfinite(a) || !std::isfinite(b)) return std::isfinite(a);
    return maximize ? a > b : a < b;
  }

  /// The earliest of the best; null if the metric was never reported.
  [[nodiscard]] const point* best(const std::vector<point>& points) const noexcept {
    const point* found = nullptr;
    for (const point& each : points) {
      if (each.metric == metric && (found == nullptr || better(each.value, found->value))) {
        found = &each;
      }
    }
    return found;
  }

  [[nodiscard]] const point* latest(const std::vector<point>& points) const noexcept {
    const auto last = std::ranges::find(points.rbegin(), points.rend(), metric, &point::metric);
    return last == points.rend() ? nullptr : &*last;
  }

  [[nodiscard]] bool diverged(const std::vector<point>& points) const noexcept {
    const point* last = latest(points);
    return last != nullptr && !std::isfinite(last->value);
  }
};

}  // namespace drover::detail::trials
