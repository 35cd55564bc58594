#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <iterator>
#include <map>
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

/// Adds to one list of points, which are in order of epoch.
class point_adder {
 public:
  /// `fresh` takes the place of any point for the same metric and epoch.
  void add(std::vector<point>& points, point fresh) {
    if (!points.empty() && fresh.epoch < points.back().epoch) return add_late(points, fresh);
    if (points.empty() || fresh.epoch > points.back().epoch) places_.clear();
    const auto [place, added] = places_.try_emplace(fresh.metric, points.size());
    if (added) points.emplace_back();
    points[place->second] = std::move(fresh);
  }

 private:
  /// Only journals of version 1 have these.
  void add_late(std::vector<point>& points, const point& late) {
    auto old = points.end();
    for (; old != points.begin() && std::prev(old)->epoch >= late.epoch; --old) {
      if (std::prev(old)->epoch == late.epoch && std::prev(old)->metric == late.metric) {
        *std::prev(old) = late;
        return;
      }
    }
    points.insert(old, late);
    for (auto& [metric, place] : places_) ++place;
  }

  std::map<std::string, std::size_t> places_;  // of the last epoch's points
};

/// The metric that ranks trials. It is empty if there is none.
struct objective {
  std::string metric{};
  bool maximize = false;

  friend bool operator==(const objective&, const objective&) = default;

  /// Less of it is better.
  [[nodiscard]] double loss(double value) const noexcept { return maximize ? -value : value; }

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

  /// The metric's first report after this many epochs or more; null if there is none.
  [[nodiscard]] const point* first_from(const std::vector<point>& points, int epochs) const {
    const auto from = std::ranges::lower_bound(points, epochs, {}, &point::epoch);
    const auto found = std::ranges::find(from, points.end(), metric, &point::metric);
    return found == points.end() ? nullptr : &*found;
  }

  /// Its last report within this many epochs; null if there is none.
  [[nodiscard]] const point* last_within(const std::vector<point>& points, int epochs) const {
    const std::reverse_iterator from(std::ranges::upper_bound(points, epochs, {}, &point::epoch));
    const auto found = std::ranges::find(from, points.rend(), metric, &point::metric);
    return found == points.rend() ? nullptr : &*found;
  }

  [[nodiscard]] bool diverged(const std::vector<point>& points) const noexcept {
    const point* last = latest(points);
    return last != nullptr && !std::isfinite(last->value);
  }
};

}  // namespace drover::detail::trials
