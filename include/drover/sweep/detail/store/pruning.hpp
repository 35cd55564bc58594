#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <limits>
#include <map>
#include <set>
#include <utility>

#include <drover/sweep/detail/store/objective.hpp>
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
    double loss = goal.maximize ? -value : value;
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

}  // namespace drover::detail::trials
