#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <numbers>
#include <span>
#include <vector>

#include <drover/generator.hpp>
#include <drover/sweep/detail/search/layout.hpp>

namespace drover::detail::search {

/// A density over a space: a weighted sum of kernels. A kernel is a product over the dimensions, so
/// it is high only near all of its centre's values together. It is flat where its centre has none.
class parzen {
 public:
  /// Of the centres that have a value in one dimension.
  struct moments {
    double count = 0;
    double weight = 0;
    double squares = 0;  ///< of their distances from their mean, weighted
  };

  explicit parzen(const layout& dimensions)
      : layout_(&dimensions), widths_(dimensions.size(), 1), centres_(dimensions.size()) {}

  void add(const position& centre, double weight) {
    for (std::size_t d = 0; d != centres_.size(); ++d) centres_[d].push_back(centre[d]);
    weights_.push_back(weight);
    total_weight_ += weight;
  }

  void add_flat(double weight) {
    add(position(centres_.size(), std::numeric_limits<double>::quiet_NaN()), weight);
  }

  /// On an ordered scale a kernel is a bell, and this is its standard deviation. On any other it is
  /// the probability that the value is drawn afresh. It is above 0 and at most 1.
  void set_width(std::size_t d, double width) { widths_[d] = width; }

  [[nodiscard]] moments moments_of(std::size_t d) const {
    moments seen;
    double mean = 0;
    for (std::size_t k = 0; k != weights_.size(); ++k) {
      if (std::isnan(centres_[d][k])) continue;
      const double offset = centres_[d][k] - mean;
      ++seen.count;
      seen.weight += weights_[k];
      mean += offset * weights_[k] / seen.weight;
      seen.squares += weights_[k] * offset * (centres_[d][k] - mean);
    }
    return seen;
  }

  /// Each dimension comes from a kernel picked for it alone, so a draw recombines the centres.
  [[nodiscard]] point draw(generator& random) const {
    point drawn(centres_.size());
    for (std::size_t d = 0; d != drawn.size(); ++d) {
      if (!layout_->active(d, drawn)) continue;
      const double centre = centres_[d][pick_kernel(random)];
      drawn[d] = (*layout_)[d].from_unit(draw_near(centre, d, random));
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

  std::size_t pick_kernel(generator& random) const {
    std::size_t kernel = 0;
    double left = random.uniform() * total_weight_;
    while (kernel + 1 != weights_.size() && left >= weights_[kernel]) left -= weights_[kernel++];
    return kernel;
  }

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
  double total_weight_ = 0;
};

}  // namespace drover::detail::search
