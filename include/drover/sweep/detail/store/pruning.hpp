#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <iterator>
#include <limits>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include <drover/sweep/detail/store/objective.hpp>
#include <drover/sweep/detail/store/trade_offs.hpp>
#include <drover/sweep/options.hpp>

namespace drover::detail::trials {

/// The highest rung that lies within this many epochs; zero if there is none.
inline int rung_within(const asha& rule, int epochs) noexcept {
  std::int64_t rung = 0;
  for (std::int64_t next = rule.first_rung; next <= epochs; next *= rule.reduction) rung = next;
  return static_cast<int>(rung);
}

/// The trials that have reached one rung, kept in two halves: those that go on and those that do
/// not. A newcomer moves the border by one at most, so judging it takes logarithmic time.
class rung {
 public:
  [[nodiscard]] bool has(std::size_t trial) const { return losses_.contains(trial); }

  /// In place of any earlier value of that trial.
  void enter(std::size_t trial, double value, const objective& goal) {
    double loss = goal.loss(value);
    if (!std::isfinite(loss)) loss = std::numeric_limits<double>::infinity();
    if (has(trial)) {
      ahead_.erase({losses_[trial], trial});
      behind_.erase({losses_[trial], trial});
    }
    losses_[trial] = loss;
    const entry fresh{loss, trial};
    (behind_.empty() || fresh < *behind_.begin() ? ahead_ : behind_).insert(fresh);
  }

  /// The leader always does, and a tie goes to the lower number, so that a rung at which all are
  /// equal still thins them out.
  [[nodiscard]] bool survives(std::size_t trial, const asha& rule) {
    const auto places =
        std::max<std::size_t>(losses_.size() / static_cast<std::size_t>(rule.reduction), 1);
    while (ahead_.size() > places) behind_.insert(ahead_.extract(std::prev(ahead_.end())));
    while (ahead_.size() < places) ahead_.insert(behind_.extract(behind_.begin()));
    return ahead_.contains({losses_.at(trial), trial});
  }

 private:
  using entry = std::pair<double, std::size_t>;

  std::map<std::size_t, double> losses_;  // by trial; less is better
  std::set<entry> ahead_;
  std::set<entry> behind_;
};

/// The same for several objectives or bounds. A config is behind those that break the bounds by
/// less, and otherwise those that dominate it. It is ranked by how many it is behind, among the
/// newest.
class pareto_rung {
 public:
  /// It does nothing for a config that it has.
  void enter(std::size_t trial, std::vector<double> losses, double excess) {
    if (find(trial) != entries_.end()) return;
    if (entries_.size() == most_entries) {
      for (entry& each : entries_) each.ahead -= entries_.front().beats(each) ? 1 : 0;
      entries_.pop_front();
    }
    entry fresh{trial, std::move(losses), excess};
    for (entry& each : entries_) {
      each.ahead += fresh.beats(each) ? 1 : 0;
      fresh.ahead += each.beats(fresh) ? 1 : 0;
    }
    entries_.push_back(std::move(fresh));
  }

  /// The whole front does, and so does a config that it lacks.
  [[nodiscard]] bool survives(std::size_t trial, const asha& rule) const {
    const auto own = find(trial);
    if (own == entries_.end()) return true;
    const auto places = std::max<std::ptrdiff_t>(std::ssize(entries_) / rule.reduction, 1);
    return std::ranges::count_if(
               entries_, [&](const entry& each) { return each.ahead < own->ahead; }) < places;
  }

 private:
  static constexpr std::size_t most_entries = 1000;

  struct entry {
    std::size_t trial;
    std::vector<double> losses;
    double excess;
    int ahead = 0;

    [[nodiscard]] bool beats(const entry& other) const {
      if (excess != other.excess) return excess < other.excess;
      return losses == other.losses ? trial < other.trial : dominates(losses, other.losses);
    }
  };

  [[nodiscard]] std::deque<entry>::const_iterator find(std::size_t trial) const {
    return std::ranges::find(entries_, trial, &entry::trial);
  }

  std::deque<entry> entries_;
};

}  // namespace drover::detail::trials
