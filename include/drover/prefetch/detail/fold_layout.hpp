#pragma once

// Which fold holds out which sample.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <numeric>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include <drover/generator.hpp>
#include <drover/prefetch/detail/permutation.hpp>
#include <drover/prefetch/subset.hpp>

namespace drover::detail::folds {

using samples = std::vector<std::size_t>;
/// By sample. It is -1 for one that no fold holds out.
using layout = std::vector<int>;

inline samples in_order(std::size_t count) {
  samples all(count);
  std::iota(all.begin(), all.end(), std::size_t{0});
  return all;
}

inline samples at_random(std::size_t count, generator& random) {
  const permutation place(static_cast<std::int64_t>(count), random);
  samples all(count);
  for (std::int64_t i = 0; std::size_t& each : all) each = static_cast<std::size_t>(place[i++]);
  return all;
}

/// The runs of `order` in which the key stays the same.
inline std::vector<std::span<const std::size_t>> runs_of(const samples& order,
                                                         std::span<const double> key) {
  std::vector<std::span<const std::size_t>> runs;
  for (std::size_t begin = 0, end = 0; begin != order.size(); begin = end) {
    while (end != order.size() && key[order[end]] == key[order[begin]]) ++end;
    runs.push_back(std::span(order).subspan(begin, end - begin));
  }
  return runs;
}

inline samples sorted_by(samples order, std::span<const double> key) {
  std::ranges::stable_sort(order, {}, [&](std::size_t sample) { return key[sample]; });
  return order;
}

/// Deals each stratum out in turn. One fold takes `share` of each, and at least one unless the
/// strata are so many that this would swell it.
inline layout deal_samples(std::span<const double> strata, int folds, double share,
                           generator random) {
  const samples order = sorted_by(at_random(strata.size(), random), strata);
  const auto runs = runs_of(order, strata);
  const bool few =
      2 * static_cast<double>(runs.size()) <= share * static_cast<double>(order.size());
  layout fold_of(order.size(), -1);
  std::int64_t dealt = 0;
  std::int64_t held = 0;
  for (const auto run : runs) {
    const std::int64_t size = std::ssize(run);
    std::int64_t wanted = std::llround(share * static_cast<double>(dealt + size)) - held;
    if (few) wanted = size > 1 ? std::clamp<std::int64_t>(wanted, 1, size - 1) : 0;
    for (const std::size_t sample : run) {
      if (folds > 1) fold_of[sample] = static_cast<int>(dealt % folds);
      if (folds == 1 && wanted-- > 0) fold_of[sample] = 0, ++held;
      ++dealt;
    }
  }
  return fold_of;
}

/// Gives each group, largest first, to the part that is furthest from its share of the group's
/// strata. With one fold, the training samples are a second part.
inline layout deal_groups(std::span<const double> groups, std::span<const double> strata, int folds,
                          double share, generator random) {
  const samples order = sorted_by(in_order(groups.size()), groups);
  const auto runs = runs_of(order, groups);
  samples turns = at_random(runs.size(), random);
  std::ranges::stable_sort(turns, std::greater{}, [&](std::size_t g) { return runs[g].size(); });
  std::map<double, double> totals;
  for (const double stratum : strata) ++totals[stratum];

  struct part {
    int fold;
    double share;
    std::map<double, double> held{};
    double size = 0;
  };
  std::vector<part> parts;
  parts.reserve(static_cast<std::size_t>(folds) + 1);
  for (int fold = 0; fold != folds; ++fold) parts.push_back({fold, folds == 1 ? share : 1});
  if (folds == 1) parts.push_back({-1, 1 - share});
  layout fold_of(groups.size());
  for (const std::size_t turn : turns) {
    std::map<double, double> own;
    for (const std::size_t sample : runs[turn]) ++own[strata[sample]];
    part& chosen = *std::ranges::min_element(parts, {}, [&](part& each) {
      double fullness = 0;
      for (const auto& [stratum, count] : own) {
        fullness += each.held[stratum] * count / std::pow(totals[stratum], 2);
      }
      return std::tuple(fullness / each.share, each.size / each.share, -each.share);
    });
    for (const auto& [stratum, count] : own) chosen.held[stratum] += count, chosen.size += count;
    for (const std::size_t sample : runs[turn]) fold_of[sample] = chosen.fold;
  }
  return fold_of;
}

/// Gives the folds equal stretches of the last `share` of a series. Samples that have one time stay
/// together; `times` is empty if each has its own.
inline void walk_forward(std::span<const std::size_t> series, std::span<const double> times,
                         std::int64_t overlap, int folds, double share, layout& fold_of) {
  const std::int64_t each = samples_after(std::ssize(series), overlap, 1 - share) / folds;
  const std::int64_t first = std::ssize(series) - (folds * each);
  for (std::size_t i = 0; i != series.size(); ++i) {
    const std::int64_t past = static_cast<std::int64_t>(i) - first;
    const bool tied = i > 0 && !times.empty() && times[series[i]] == times[series[i - 1]];
    const int fold = past < 0 ? -1 : static_cast<int>(past / each);
    fold_of[series[i]] = tied ? fold_of[series[i - 1]] : fold;
  }
}

}  // namespace drover::detail::folds
