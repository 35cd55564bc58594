#pragma once

// Ranks trials of several objectives for one choice of a search. The constants were fitted on
// random functions.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <numeric>
#include <span>
#include <tuple>
#include <vector>

#include <drover/generator.hpp>
#include <drover/sweep/detail/search/outcome.hpp>

namespace drover::detail::search {

/// For each objective, each trial's distance from the best. Some losses blow up, so the unit is the
/// distance to the worst tenth.
inline std::vector<std::vector<double>> gaps_of(std::span<const ranked> trials, bool maximize) {
  std::vector<std::vector<double>> gaps(1 + trials.front().end.others.size());
  for (const ranked& each : trials) {
    gaps[0].push_back(maximize ? -each.end.score : each.end.score);
    for (std::size_t k = 1; k != gaps.size(); ++k) gaps[k].push_back(each.end.others[k - 1]);
  }
  for (std::vector<double>& losses : gaps) {
    std::vector<double> order = losses;
    const auto poor = order.begin() + (std::ssize(order) * 9 / 10);
    std::ranges::nth_element(order, poor);
    const auto [best, worst] = std::ranges::minmax(order);
    const double unit = (*poor > best ? *poor : worst) - best;
    for (double& each : losses) each = unit > 0 ? (each - best) / unit : 0;
  }
  return gaps;
}

/// `count` trials that are spread over the front. Each is the one that reaches furthest along a
/// random ray of its own, from a point behind nearly all. So the search adds to the hypervolume
/// (Golovin and Zhang, 2020).
inline std::vector<std::size_t> best_along_rays(std::span<const ranked> trials, bool maximize,
                                                std::size_t count, generator random) {
  const std::vector<std::vector<double>> gaps = gaps_of(trials, maximize);
  std::vector<double> weights(gaps.size());
  const auto shortfall = [&](std::size_t i) {
    double reach = std::numeric_limits<double>::infinity();
    double total = 0;  // which breaks ties
    for (std::size_t k = 0; k != gaps.size(); ++k) {
      reach = std::min(reach, (1 - gaps[k][i]) * weights[k]);
      total += gaps[k][i] * weights[k];
    }
    return std::tuple(trials[i].end.excess, -trials[i].end.epochs, (0.01 * total) - reach);
  };
  std::vector<std::size_t> left(trials.size());
  std::iota(left.begin(), left.end(), 0);
  std::vector<std::size_t> chosen;
  while (chosen.size() != count) {
    for (double& each : weights) each = std::pow(1e-3 - std::log(1 - random.uniform()), 1.5);
    const auto best = std::ranges::min_element(left, {}, shortfall);
    chosen.push_back(trials[*best].trial);
    left.erase(best);
  }
  return chosen;
}

}  // namespace drover::detail::search
