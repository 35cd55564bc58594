#pragma once

// The constants here were fitted together, on random functions. The benchmark `search_quality` is a
// fair test only while none is fitted to its problems.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numeric>
#include <span>
#include <vector>

#include <drover/generator.hpp>
#include <drover/sweep/detail/search/layout.hpp>
#include <drover/sweep/detail/search/parzen.hpp>

namespace drover::detail::search {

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
