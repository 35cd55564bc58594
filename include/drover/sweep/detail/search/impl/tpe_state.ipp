#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

#include <drover/os/error.hpp>
#include <drover/sweep/detail/search/front_ranking.hpp>
#include <drover/sweep/detail/search/tpe_model.hpp>
#include <drover/sweep/detail/search/tpe_state.hpp>

namespace drover::detail::search {

tpe_state::tpe_state(layout dimensions, std::size_t planned, std::uint64_t seed)
    : layout_(std::move(dimensions)), planned_(planned > 0 ? planned : unlimited), random_(seed) {}

void tpe_state::aim(bool maximize) {
  maximize_ = maximize;
  best_.clear();
  for (const ranked& each : scored_) rank(each);
}

void tpe_state::reserve(const location& start) {
  const std::size_t number = starts_.size();
  if (number == planned_) {
    fail("tpe has more configs to start from than its ", planned_, " trials: raise .trials");
  }
  if (!start.exact) {
    fail("config ", number, " of tpe's .start lies outside the space: change it, or widen the ",
         "bounds, steps or choices");
  }
  if (!taken_.emplace(start.nearest, claim::reserved).second) {
    fail("config ", number,
         " of tpe's .start agrees with an earlier one in every dimension: ", "remove it");
  }
  starts_.push_back(start.nearest);
}

std::size_t tpe_state::next_number() const {
  if (positions_.size() < planned_) {
    for (std::size_t number = 0; number != starts_.size(); ++number) {
      if (taken_.at(starts_[number]) == claim::reserved) return number;
    }
  }
  return positions_.size();
}

bool tpe_state::take_start(std::size_t number) {
  if (number >= starts_.size() || taken_.at(starts_[number]) == claim::known) return false;
  adopt({starts_[number]});
  return true;
}

std::optional<point> tpe_state::choose(std::size_t number) {
  if (number >= planned_) return std::nullopt;
  std::optional<point> chosen;
  if (!scored_.empty() && positions_.size() >= tpe_model::random_trials) {
    chosen = most_promising(random_.fork(-1).fork(static_cast<std::int64_t>(number)));
  }
  if (!chosen) chosen = any_free(number);
  if (chosen) adopt({*chosen});
  return chosen;
}

void tpe_state::adopt(const location& config) {
  if (config.exact) taken_[config.nearest] = claim::known;
  running_.emplace(config.nearest, positions_.size());
  positions_.push_back(layout_.position_of(config.nearest));
}

void tpe_state::tell(const location& config, outcome end) {
  if (!running_.contains(config.nearest)) adopt(config);
  const std::size_t trial = running_.extract(running_.lower_bound(config.nearest)).mapped();
  if (!std::isfinite(end.score) ||
      !std::ranges::all_of(end.others, [](double each) { return std::isfinite(each); }))
    return;
  if (!scored_.empty() && scored_.front().end.others.size() != end.others.size()) {
    fail("tpe was told of ", scored_.front().end.others.size() + 1,
         " objective(s) before, and now of ", end.others.size() + 1);
  }
  scored_.push_back({trial, std::move(end)});
  rank(scored_.back());
}

void tpe_state::rank(const ranked& entry) {
  const auto better = [this](const ranked& a, const ranked& b) {
    if (a.end.excess != b.end.excess) return a.end.excess < b.end.excess;
    if (a.end.epochs != b.end.epochs) return a.end.epochs > b.end.epochs;
    if (a.end.score != b.end.score) return (a.end.score > b.end.score) == maximize_;
    return a.trial > b.trial;  // whichever was told first
  };
  best_.insert(std::ranges::upper_bound(best_, entry, better), entry);
  if (best_.size() > tpe_model::most_good) best_.pop_back();
}

std::optional<point> tpe_state::most_promising(generator random) const {
  std::vector<std::size_t> good(tpe_model::good_count(scored_.size()));
  for (std::size_t i = 0; i != good.size(); ++i) good[i] = best_[i].trial;
  if (!scored_.front().end.others.empty())
    good = best_along_rays(scored_, maximize_, good.size(), random.fork(0));
  const tpe_model model(layout_, positions_, good);

  std::optional<point> chosen;
  double highest = -std::numeric_limits<double>::infinity();
  std::size_t weighed = 0;
  for (std::size_t drawn = 0; drawn != 8 * tpe_model::candidates; ++drawn) {
    point candidate = model.draw(random);
    if (taken_.contains(candidate)) continue;
    if (const double promise = model.promise(layout_.position_of(candidate)); promise > highest) {
      highest = promise;
      chosen = std::move(candidate);
    }
    if (++weighed == tpe_model::candidates) break;
  }
  return chosen;
}

std::optional<point> tpe_state::any_free(std::size_t number) const {
  const auto index = static_cast<std::int64_t>(number);
  point candidate = layout_.draw(random_, index);
  for (std::int64_t retry = 0; retry != 32 && taken_.contains(candidate); ++retry) {
    candidate = layout_.draw(random_.fork(-2).fork(retry), index);
  }
  // A walk that meets more points than are taken has found a free one, or gone all the way round.
  for (std::size_t visited = 0; visited <= taken_.size(); ++visited) {
    if (!taken_.contains(candidate)) return candidate;
    layout_.advance(candidate);
  }
  return std::nullopt;
}

}  // namespace drover::detail::search
