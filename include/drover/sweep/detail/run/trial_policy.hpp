#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <ranges>
#include <vector>

#include <drover/sweep/detail/run/trial_recorder.hpp>
#include <drover/sweep/detail/store/history.hpp>
#include <drover/sweep/detail/store/pruning.hpp>
#include <drover/sweep/detail/trial/trial_order.hpp>
#include <drover/sweep/options.hpp>

namespace drover::detail::trials {

/// Says whether a trial goes on, pauses or stops.
///
/// A config is compared by the mean of its repeats, so a trial pauses where it is to be judged
/// until the others have come as far. A verdict is recorded, and then holds for all of them. The
/// trial that is furthest behind never waits for its own repeats.
class trial_policy {
 public:
  /// `interval` is that of a population, or zero.
  trial_policy(const sweep_options& options, int interval, trial_recorder& recorder)
      : halving_(options.asha),
        patience_(options.patience),
        interval_(interval),
        recorder_(&recorder),
        known_(&recorder.known()) {}

  [[nodiscard]] bool judges() const noexcept { return prunes() || interval_ > 0; }

  /// For a trial that has reported the sweep's metric in the last epoch that it has recorded.
  ruling rule(std::size_t number) {
    ruling all = by_earlier_verdict(number);
    const auto add = [&](const ruling& one) {
      all = {.what = std::max(all.what, one.what),
             .ask_from = std::min(all.ask_from, one.ask_from)};
    };
    for (const auto next :
         {&trial_policy::by_halving, &trial_policy::by_divergence, &trial_policy::by_patience}) {
      if (all.what != stop) add((this->*next)(number));
    }
    add(by_generation(number));
    return all;
  }

  /// The same for the members of a stack. They reach a rung at once, so each is compared with all.
  std::vector<ruling> rule(const std::vector<std::size_t>& numbers) {
    for (const std::size_t number : numbers) {
      if (numbers.size() == 1 || !is_at_new_rung(number)) continue;
      if (const auto entry = rung_entry(number)) known_->enter(*entry);
    }
    std::vector<ruling> answers;
    answers.reserve(numbers.size());
    for (const std::size_t number : numbers) answers.push_back(rule(number));
    return answers;
  }

  /// Whether a trial is paused, and would only pause again. It may be another copy's, so nothing is
  /// decided.
  [[nodiscard]] bool keeps_waiting(std::size_t number) const {
    if (!trial(number).paused() || by_earlier_verdict(number).what == stop ||
        (prunes() && has_diverged(number)))
      return false;
    return (is_at_new_rung(number) && !rung_entry(number)) || by_generation(number).what == pause;
  }

 private:
  static constexpr ruling::action pause = ruling::action::pause;
  static constexpr ruling::action stop = ruling::action::stop;

  /// The best of a trial's reports before the epoch `next`, so that each is read once.
  struct best_so_far {
    int next = 0;
    std::optional<point> best{};
  };

  static ruling until(std::int64_t epochs) {
    constexpr std::int64_t never = std::numeric_limits<int>::max();
    return {.ask_from = static_cast<int>(std::min(epochs, never))};
  }

  [[nodiscard]] bool prunes() const noexcept { return halving_ || patience_ > 0; }
  [[nodiscard]] const trial_history& trial(std::size_t number) const { return (*known_)[number]; }

  ruling record(verdict_record verdict, stop_reason reason) {
    if (reason != stop_reason::none) verdict.stop = to_string(reason);
    recorder_->add(verdict);
    recorder_->publish();
    return {.what = verdict.stop.empty() ? ruling::action::go_on : stop};
  }

  ruling stop_all(std::size_t number, stop_reason reason) {
    return record({.trial = known_->first_of(number), .epochs = trial(number).epochs}, reason);
  }

  [[nodiscard]] ruling by_earlier_verdict(std::size_t number) const {
    const std::optional<stop_order>& order = trial(known_->first_of(number)).stop;
    if (!order || trial(number).extension) return {};
    const bool holds = order->reason == stop_reason::replacement ||
                       (order->reason == stop_reason::asha && halving_);
    if (!holds) return {};
    return trial(number).epochs >= order->epochs ? ruling{.what = stop} : until(order->epochs);
  }

  ruling by_divergence(std::size_t number) {
    return prunes() && has_diverged(number) ? stop_all(number, stop_reason::divergence) : ruling{};
  }

  [[nodiscard]] bool has_diverged(std::size_t number) const {
    return std::ranges::any_of(known_->repeats_of(number), [&](std::size_t each) {
      const point* last = known_->goal().last_within(trial(each).points, trial(each).epochs);
      return last != nullptr && !std::isfinite(last->value);
    });
  }

  /// A trial is judged at its first report from a rung on.
  [[nodiscard]] bool is_at_new_rung(std::size_t number) const {
    if (!halving_ || trial(number).extension) return false;
    const int rung = rung_within(*halving_, trial(number).epochs);
    const point* const own = known_->goal().first_from(trial(number).points, rung);
    return rung > 0 && own != nullptr && own->epoch == trial(number).epochs &&
           !known_->was_judged(known_->first_of(number), rung);
  }

  /// For a trial at a new rung: its config's mean there. Nothing until every repeat has come.
  [[nodiscard]] std::optional<verdict_record> rung_entry(std::size_t number) const {
    const objective& goal = known_->goal();
    const int rung = rung_within(*halving_, trial(number).epochs);
    const point* const own = goal.first_from(trial(number).points, rung);
    const auto repeats = known_->repeats_of(number);
    verdict_record entry{.trial = known_->first_of(number), .epochs = rung, .rung = rung};
    for (const std::size_t each : repeats | std::views::reverse) {  // the last tends to be latest
      const point* report = goal.first_from(trial(each).points, rung);
      if (report == nullptr || report->epoch > trial(each).epochs) {
        if (!known_->finished(each)) return std::nullopt;
        report = goal.latest(trial(each).points);
      }
      entry.value += (report != nullptr ? report : own)->value;
    }
    entry.value /= static_cast<double>(repeats.size());
    return entry;
  }

  /// It compares a config with those of every copy.
  ruling by_halving(std::size_t number) {
    if (!halving_ || trial(number).extension) return {};
    const int rung = rung_within(*halving_, trial(number).epochs);
    const ruling to_next =
        until(rung == 0 ? halving_->first_rung : std::int64_t{rung} * halving_->reduction);
    if (!is_at_new_rung(number)) return to_next;
    const std::optional<verdict_record> entry = rung_entry(number);
    if (!entry) return {.what = pause};
    if (!recorder_->lock().is_alone()) recorder_->look();
    stop_reason reason =
        known_->survives(*entry, *halving_) ? stop_reason::none : stop_reason::asha;
    if (!std::isfinite(entry->value)) reason = stop_reason::divergence;
    return record(*entry, reason).what == stop ? ruling{.what = stop} : to_next;
  }

  /// Each repeat has its own, since one may overfit while another still learns.
  ruling by_patience(std::size_t number) {
    if (patience_ == 0) return {};
    const int epochs = trial(number).epochs;
    const std::optional<point> best = best_report(number);
    if (!best) return until(0);
    const std::int64_t limit = std::int64_t{best->epoch} + patience_;
    if (epochs < limit) return until(limit);
    return record({.trial = number, .epochs = epochs, .alone = true}, stop_reason::patience);
  }

  /// The earliest of the best, within the epochs that the trial has ended.
  std::optional<point> best_report(std::size_t number) {
    const int epochs = trial(number).epochs;
    best_so_far& settled = bests_[number];
    if (epochs < settled.next) settled = {};  // it has gone back to a checkpoint
    std::optional<point> best = settled.best;
    const std::vector<point>& points = trial(number).points;
    for (auto at = std::ranges::lower_bound(points, settled.next, {}, &point::epoch);
         at != points.end() && at->epoch <= epochs; ++at) {
      if (at->metric != known_->goal().metric) continue;
      if (!best || known_->goal().better(at->value, best->value)) best = *at;
      if (at->epoch < epochs) settled.best = best;
    }
    settled.next = epochs;
    return best;
  }

  /// A population is ranked when all its members have paused.
  [[nodiscard]] ruling by_generation(std::size_t number) const {
    if (interval_ == 0 || trial(number).extension) return {};
    const int next = std::max(known_->next_generation(), interval_);
    return trial(number).epochs >= next ? ruling{.what = pause} : until(next);
  }

  std::optional<asha> halving_;
  int patience_;
  int interval_;
  trial_recorder* recorder_;
  history* known_;
  std::map<std::size_t, best_so_far> bests_;  // by trial
};

}  // namespace drover::detail::trials
