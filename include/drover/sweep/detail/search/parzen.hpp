#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <numbers>
#include <numeric>
#include <span>
#include <vector>

#include <drover/prefetch/generator.hpp>
#include <drover/sweep/detail/search/layout.hpp>

namespace drover::detail::search {

/// A point in the unit cube, with NaN for each dimension that is not active.
using position = std::vector<double>;

inline position position_of(const point& at, const layout& dimensions) {
  position unit(at.size(), std::numeric_limits<double>::quiet_NaN());
  for (std::size_t d = 0; d != at.size(); ++d) {
    if (at[d]) unit[d] = dimensions[d].to_unit(*at[d]);
  }
  return unit;
}

/// A density over a space: a weighted sum of kernels. A kernel is a product over the dimensions, so
/// values that did well together are drawn together. It is flat where its centre has no value.
class parzen {
 public:
  /// On an ordered scale a kernel is a bell, and `widths` has its standard deviation. On any other
  /// it has the probability that the value is drawn afresh.
  parzen(const layout& dimensions, std::vector<double> widths)
      : layout_(&dimensions), widths_(std::move(widths)), centres_(dimensions.size()) {}

  void add(const position& centre, double weight) {
    for (std::size_t d = 0; d != centres_.size(); ++d) centres_[d].push_back(centre[d]);
    weights_.push_back(weight);
  }

  void add_flat(double weight) {
    add(position(centres_.size(), std::numeric_limits<double>::quiet_NaN()), weight);
  }

  [[nodiscard]] point draw(generator& random) const {
    std::size_t kernel = 0;
    double left = random.uniform() * std::accumulate(weights_.begin(), weights_.end(), 0.0);
    while (kernel + 1 != weights_.size() && left >= weights_[kernel]) left -= weights_[kernel++];

    point drawn(centres_.size());
    for (std::size_t d = 0; d != drawn.size(); ++d) {
      if (!layout_->active(d, drawn)) continue;
      drawn[d] = (*layout_)[d].from_unit(draw_near(centres_[d][kernel], d, random));
    }
    return drawn;
  }

  /// The logarithm of the density, less a constant.
  [[nodiscard]] double log_density(const position& at) const {
    std::vector<double> logs(weights_.size());
    for (std::size_t d = 0; d != at.size(); ++d) {
      if (std::isnan(at[d])) continue;
      if ((*layout_)[d].ordered()) {
        add_bells(logs, d, at[d]);
      } else {
        add_matches(logs, d, at[d]);
      }
    }
    const double largest = std::ranges::max(logs);
    double sum = 0;
    for (std::size_t k = 0; k != logs.size(); ++k) {
      if (logs[k] > largest - negligible) sum += weights_[k] * std::exp(logs[k] - largest);
    }
    return largest + std::log(sum);
  }

 private:
  static constexpr double negligible = 12;  // a logarithm

  double draw_near(double centre, std::size_t d, generator& random) const {
    if (std::isnan(centre)) return random.uniform();
    if (!(*layout_)[d].ordered()) return random.uniform() < widths_[d] ? random.uniform() : centre;
    for (;;) {
      const double radius = std::sqrt(-2 * std::log(1 - random.uniform()));
      const double normal = radius * std::cos(2 * std::numbers::pi * random.uniform());
      const double unit = centre + widths_[d] * normal;
      if (unit >= 0 && unit <= 1) return unit;
    }
  }

  /// The bounds cut part of a bell off. That is made up for at `unit`, once, and not at each
  /// centre.
  void add_bells(std::span<double> logs, std::size_t d, double unit) const {
    const double sharpness = 1 / (std::numbers::sqrt2 * widths_[d]);
    const double inside = (std::erf(unit * sharpness) + std::erf((1 - unit) * sharpness)) / 2;
    const double peak = std::log(sharpness * std::numbers::inv_sqrtpi / inside);
    const std::span<const double> centres = centres_[d];
    for (std::size_t k = 0; k != logs.size(); ++k) {
      const double distance = (unit - centres[k]) * sharpness;
      const double bell = peak - distance * distance;
      logs[k] += std::isnan(bell) ? 0 : bell;
    }
  }

  void add_matches(std::span<double> logs, std::size_t d, double unit) const {
    const double miss = std::log(widths_[d]);
    const double hit = std::log(widths_[d] + (1 - widths_[d]) * (*layout_)[d].count());
    const std::span<const double> centres = centres_[d];
    for (std::size_t k = 0; k != logs.size(); ++k) {
      const double match = centres[k] == unit ? hit : miss;
      logs[k] += std::isnan(centres[k]) ? 0 : match;
    }
  }

  const layout* layout_;
  std::vector<double> widths_;
  std::vector<std::vector<double>> centres_;  // by dimension, then by kernel
  std::vector<double> weights_;
};

}  // namespace drover::detail::search
