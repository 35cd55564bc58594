#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <set>
#include <string>
#include <utility>

#include <drover/sweep/detail/report/wording.hpp>
#include <drover/sweep/detail/run/sweep_observer.hpp>
#include <drover/sweep/detail/store/history.hpp>
#include <drover/sweep/detail/store/pruning.hpp>
#include <drover/sweep/options.hpp>

namespace drover::detail::trials {

/// Passes on the trials' warnings, and says at once when the options do not suit what they report.
class mistake_watch final : public sweep_observer {
 public:
  /// `options` must outlive it. `say` prints one line.
  mistake_watch(const history& known, const sweep_options& options, const identity& sweep,
                std::function<void(const std::string&)> say)
      : known_(&known),
        options_(&options),
        say_(std::move(say)),
        ranked_by_value_(sweep.value_type.starts_with("float")),
        name_checked_(known.goal().metric.empty() || (ranked_by_value_ && options.quiet &&
                                                      !options.asha && options.patience == 0)),
        rungs_checked_(!options.asha) {}

  void trial_progressed(const progress_record& news) override {
    if (!news.warning.empty()) say_(concat("trial ", news.trial, ": ", one_line(news.warning)));
    if (news.epochs > 0 && news.points.empty()) check_name(news.trial);
  }

  void trial_ended(std::size_t number) override {
    if (known_->status(number) != trial_status::completed) return;
    check_name(number);
    if (rungs_checked_ || rung_within(*options_->asha, (*known_)[number].epochs - 1) == 0) return;
    rungs_checked_ = true;
    const trial_history& trial = (*known_)[number];
    const auto in_time = [&](const point& each) {
      return each.metric == known_->goal().metric && each.epoch >= options_->asha->first_rung &&
             each.epoch < trial.epochs;
    };
    for (const objective& other : known_->terms().objectives) {
      const point* const first = other.first_from(trial.points, 0);
      if (first != nullptr && first->epoch < trial.epochs) continue;
      say_(concat("asha cannot prune until trials report \"", one_line(other.metric),
                  "\". Report it before the first epoch, or in each"));
    }
    if (std::ranges::any_of(trial.points, in_time)) return;
    say_(concat("asha could not judge trial ", number, ", which did not report \"",
                one_line(known_->goal().metric),
                "\" between its first rung and its last epoch. Report it more often"));
  }

 private:
  void check_name(std::size_t number) {
    if (name_checked_ || (*known_)[number].points.empty()) return;
    name_checked_ = true;
    std::set<std::string> names;
    for (const point& each : (*known_)[number].points) names.insert(each.metric);
    const objective& goal = known_->goal();
    if (names.contains(goal.metric)) return;
    std::string list;
    for (const std::string& name : names) list += concat(list.empty() ? "\"" : ", \"", name, '"');
    say_(one_line(concat("trial ", number, " has not reported \"", goal.metric, "\" so far, only ",
                         clipped(as_utf8(list), 500), ". Unless it does later, ",
                         ranked_by_value_ ? "it is ranked by what it returns" : "it gets no score",
                         ": check sweep_options::", goal.maximize ? "maximize" : "minimize")));
  }

  const history* known_;
  const sweep_options* options_;
  std::function<void(const std::string&)> say_;
  bool ranked_by_value_;
  bool name_checked_;
  bool rungs_checked_;
};

}  // namespace drover::detail::trials
