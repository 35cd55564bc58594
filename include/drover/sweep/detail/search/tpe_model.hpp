#pragma once

// The constants here were fitted together, on random functions. The benchmark `search_quality` is a
// fair test only while none is fitted to its problems.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <numbers>
#include <numeric>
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

/// Two densities, one of the good trials and one of the others.
class tpe_model {
 public:
  /// How many trials come before the first model.
  static constexpr std::size_t random_trials = 8;
  /// How many points are weighed for each choice.
  static constexpr std::size_t candidates = 24;
  /// These bound the cost of a choice. The others are the newest.
  static constexpr std::size_t most_good = 25;
  static constexpr std::size_t most_others = 1000;

  static std::size_t good_count(std::size_t scored) {
    return std::min((scored * 18 + 99) / 100, most_good);
  }

  /// `good` has indices of `trials`, best first, and at least one.
  tpe_model(const layout& dimensions, std::span<const position> trials,
            std::span<const std::size_t> good)
      : good_(dimensions), others_(dimensions) {
    const std::vector<double> weights = weights_by_rank(good.size());
    good_.add_flat(0.3);
    for (std::size_t i = 0; i != good.size(); ++i) good_.add(trials[good[i]], weights[i]);

    others_.add_flat(1);
    const std::size_t oldest = trials.size() - std::min(trials.size(), most_others);
    for (std::size_t trial = oldest; trial != trials.size(); ++trial) {
      if (std::ranges::find(good, trial) == good.end()) others_.add(trials[trial], 1);
    }

    const auto active = static_cast<double>(
        std::ranges::count_if(trials[good.front()], [](double unit) { return !std::isnan(unit); }));
    for (std::size_t d = 0; d != dimensions.size(); ++d) {
      const bool ordered = dimensions[d].ordered();
      const parzen::moments seen = good_.moments_of(d);
      const double width = ordered ? bell_width(dimensions[d], seen, active) : redraw_chance(seen);
      good_.set_width(d, width);
      others_.set_width(d, width * (ordered ? 0.9 : 0.5));
    }
  }

  [[nodiscard]] point draw(generator& random) const { return good_.draw(random); }

  /// The logarithm of how much likelier a position is among the good trials, plus a constant.
  [[nodiscard]] double promise(const position& at) const {
    return good_.log_density(at) - others_.log_density(at);
  }

 private:
  /// They fall steeply from the best, and their mean is 1.
  static std::vector<double> weights_by_rank(std::size_t count) {
    std::vector<double> weights(count);
    for (std::size_t i = 0; i != count; ++i) weights[i] = std::pow(count - i, 4);
    const double mean =
        std::accumulate(weights.begin(), weights.end(), 0.0) / static_cast<double>(count);
    for (double& each : weights) each /= mean;
    return weights;
  }

  /// Narrow where the good trials agree, once there are enough of them to trust. It always reaches
  /// a discrete value's neighbours.
  static double bell_width(const scale& values, const parzen::moments& seen, double active) {
    constexpr double prior = 0.7;  // the weight of a uniform draw, whose variance is 1/12
    const double spread = std::sqrt((seen.squares + prior / 12) / (seen.weight + prior));
    const double least = 0.44 / std::pow(seen.count + 1, 0.9);
    const double width = std::max(0.55 * spread, least) * std::pow(std::max(active, 1.0) / 6, 0.2);
    return std::clamp(width, values.continuous() ? 0 : 0.4 / values.count(), 1.0);
  }

  static double redraw_chance(const parzen::moments& seen) {
    return std::min(1.25 / std::pow(seen.count + 1, 0.8), 0.9);
  }

  parzen good_;
  parzen others_;
};

}  // namespace drover::detail::search
