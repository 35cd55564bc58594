#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <map>
#include <optional>
#include <ranges>
#include <set>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include <drover/os/error.hpp>
#include <drover/sweep/detail/store/objective.hpp>
#include <drover/sweep/detail/store/pruning.hpp>
#include <drover/sweep/detail/store/records.hpp>
#include <drover/sweep/detail/store/trial_history.hpp>
#include <drover/sweep/results.hpp>

namespace drover::detail::trials {

/// What the records add up to. Each journal must be applied in its own order, but the journals of
/// several copies may be interleaved in any way.
class history {
 public:
  /// Its goal is that of the latest run.
  history() = default;
  explicit history(objective goal, trade_terms terms = {})
      : goal_(std::move(goal)), terms_(std::move(terms)), goal_since_(for_good) {}

  /// Throws `error` if two copies gave one number to different configs.
  void apply(const record& next) {
    std::visit([this](const auto& each) { take(each); }, next);
  }

  /// Forgets what is known of trials whose own record is lost, since their numbers are free again.
  void drop_undefined() {
    for (auto& [number, trial] : trials_) {
      if (trial.definition) continue;
      trial = {.end = end_record{.trial = number,
                                 .attempt = trial.last_attempt(),
                                 .outcome = outcome::interrupted}};
    }
  }

  [[nodiscard]] const objective& goal() const noexcept { return goal_; }
  [[nodiscard]] const trade_terms& terms() const noexcept { return terms_; }
  [[nodiscard]] const std::vector<run_record>& runs() const noexcept { return runs_; }
  [[nodiscard]] const std::map<std::size_t, trial_history>& trials() const noexcept {
    return trials_;
  }
  [[nodiscard]] const trial_history& operator[](std::size_t n) const { return trials_.at(n); }
  [[nodiscard]] bool defines(std::size_t n) const {
    const auto found = trials_.find(n);
    return found != trials_.end() && found->second.definition;
  }

  /// The first trial of each config, in the order in which this history learnt of them.
  [[nodiscard]] const std::vector<std::size_t>& configs() const noexcept { return configs_; }
  /// The trials that have the config of trial `n`, which must be defined.
  [[nodiscard]] auto repeats_of(std::size_t n) const {
    const trial_record& definition = *trials_.at(n).definition;
    return std::views::iota(definition.trial, definition.trial + definition.repeats);
  }
  [[nodiscard]] std::size_t first_of(std::size_t n) const { return repeats_of(n).front(); }

  /// Whether the sweep is to have more trials than are recorded, or may.
  [[nodiscard]] bool lacks_trials() const {
    if (!plan_) return configs_.empty();
    const auto defined = [](const auto& entry) { return entry.second.definition.has_value(); };
    return !plan_->trials || std::cmp_less(std::ranges::count_if(trials_, defined), *plan_->trials);
  }
  /// Whether there may be work that no recorded trial's status shows.
  [[nodiscard]] bool plans_more() const { return lacks_trials() || plan().choosing; }
  [[nodiscard]] bool out_of_time() const { return plan().limit_reached.has_value(); }
  /// For how long any trial has been running, and at least the largest limit that it has reached.
  [[nodiscard]] seconds time_spent() const {
    std::multimap<double, double> spans;
    for (const auto& [number, trial] : trials_) {
      for (const auto& [count, each] : trial.attempts) {
        if (each.where.started > 0) spans.emplace(each.where.started, each.seconds());
      }
    }
    double total = 0;
    double until = 0;
    for (const auto& [start, length] : spans) {
      total += std::max(start + length - std::max(start, until), 0.0);
      until = std::max(until, start + length);
    }
    return seconds(std::max(total, largest_limit_));
  }
  [[nodiscard]] plan_record plan() const noexcept { return plan_.value_or(plan_record{}); }
  [[nodiscard]] std::optional<std::size_t> planned() const noexcept { return plan().trials; }

  /// From how many epochs on a population is ranked next; zero if it never has been.
  [[nodiscard]] int next_generation() const noexcept { return next_generation_; }
  [[nodiscard]] bool has_chosen(const train_longer& wish) const {
    return extensions_.contains({wish.epochs, wish.best});
  }

  [[nodiscard]] bool was_judged(std::size_t first, int at_rung) const {
    return judged_.contains({first, at_rung});
  }
  /// Enters a config at a rung.
  void enter(const verdict_record& entry) {
    if (terms_.empty()) return rungs_[entry.rung].enter(entry.trial, entry.value, goal_);
    if (!defines(entry.trial) || !std::isfinite(entry.value)) return;
    const auto judged_at = [&](std::size_t each) {
      return goal_.first_from(trials_.at(each).points, entry.rung);
    };
    trade_off found = terms_.weigh(other_values(entry.trial, judged_at, false), 0);
    // Without all its objectives, a config that is on the front would be pruned for its score
    // alone.
    if (!found.is_known()) return;
    found.losses.push_back(goal_.loss(entry.value));
    pareto_rungs_[entry.rung].enter(entry.trial, std::move(found.losses), found.excess);
  }
  /// The same, and says whether it goes on.
  [[nodiscard]] bool survives(const verdict_record& entry, const asha& rule) {
    enter(entry);
    return terms_.empty() ? rungs_[entry.rung].survives(entry.trial, rule)
                          : pareto_rungs_[entry.rung].survives(entry.trial, rule);
  }

  [[nodiscard]] trial_status status(std::size_t number) const {
    using enum trial_status;
    const trial_history& trial = trials_.at(number);
    if (!trial.end) return trial.attempts.empty() ? waiting : unfinished;
    const outcome ending = trial.end->outcome;
    const bool extended = trial.extension && trial.end->attempt <= trial.extension->after_attempt;
    if (trial.end->attempt < trial.last_attempt() || extended || ending == outcome::interrupted ||
        ending == outcome::paused) {
      return unfinished;
    }
    if (ending == outcome::failed) return failed;
    if (goal_.diverged(trial.points)) return diverged;
    return ending == outcome::pruned && stopped_by(number) != stop_reason::patience ? pruned
                                                                                    : completed;
  }

  /// Why the sweep ended a trial early. The trial must have finished.
  [[nodiscard]] stop_reason stopped_by(std::size_t number) const {
    const trial_history& trial = trials_.at(number);
    if (trial.end->outcome != outcome::pruned || !trial.definition) return stop_reason::none;
    if (trial.out_of_patience_at == trial.epochs) return stop_reason::patience;
    return trials_.at(first_of(number)).stop.value_or(stop_order{}).reason;
  }

  [[nodiscard]] bool finished(std::size_t number) const {
    return status(number) >= trial_status::completed;
  }

  /// The report that is a trial's score; null if it has none.
  [[nodiscard]] const point* scoring(std::size_t number) const {
    const trial_history& trial = trials_.at(number);
    const point* const best = goal_.best(trial.points);
    if (trial.earned && (best == nullptr || goal_.better(trial.earned->value, best->value))) {
      return &*trial.earned;
    }
    const bool stands = best != nullptr && std::isfinite(best->value) &&
                        (trial.built_on || !goal_.diverged(trial.points));
    return stands ? best : nullptr;
  }

  [[nodiscard]] std::optional<double> score(std::size_t number) const {
    const point* const report = scoring(number);
    return report != nullptr ? std::optional(report->value) : std::nullopt;
  }

  /// The terms' metrics for the models of a config, as means over its repeats. Those are the last
  /// values by the epoch of a trial's score, or else the first after it. They are NaN where a
  /// repeat has none.
  [[nodiscard]] std::map<std::string, double> other_values(std::size_t first) const {
    return other_values(first, [this](std::size_t each) { return scoring(each); }, true);
  }

 private:
  /// `report_of(trial)` gives the epoch, or null for its last.
  template <class ReportOf>
  [[nodiscard]] std::map<std::string, double> other_values(std::size_t first, ReportOf report_of,
                                                           bool or_later) const {
    std::map<std::string, double> means;
    for (const std::string& metric : terms_.metrics()) {
      double sum = 0;
      for (const std::size_t each : repeats_of(first)) {
        const point* const at = report_of(each);
        const std::vector<point>& points = trials_.at(each).points;
        const point* value = objective{metric}.last_within(
            points, at != nullptr ? at->epoch : trials_.at(each).epochs);
        if (value == nullptr && or_later) value = objective{metric}.first_from(points, 0);
        sum += value != nullptr ? value->value : NAN;
      }
      means[metric] = sum / static_cast<double>(repeats_of(first).size());
    }
    return means;
  }

  static constexpr double for_good = std::numeric_limits<double>::infinity();

  void take(const run_record& run) {
    runs_.push_back(run);
    if (run.time < goal_since_) return;
    goal_ = run.goal;
    terms_ = run.terms;
    goal_since_ = run.time;
  }

  void take(const plan_record& plan) {
    if (!plan_ || plan.time >= plan_->time) plan_ = plan;
    largest_limit_ = std::max(largest_limit_, plan.limit_reached.value_or(0));
  }

  void take(const trial_record& next) {
    if (next.repeats < 1 || next.repeats > most_repeats || next.trial + next.repeats < next.trial ||
        (next.parent && *next.parent >= next.trial)) {
      throw unknown_format(concat("a record of trial ", next.trial, " that makes no sense"));
    }
    for (const std::size_t number : std::views::iota(next.trial, next.trial + next.repeats)) {
      if (!defines(number)) continue;
      const trial_record& known = *trials_[number].definition;
      if (known.config == next.config && known.copy == next.copy && known.trial == next.trial &&
          known.repeats == next.repeats) {
        return;
      }
      fail("trial ", number, " is recorded both as ", known.config.dump(), " and as ",
           next.config.dump(),
           ". Give every copy of the program the same configs, in a new folder");
    }
    for (std::size_t i = 0; i != next.repeats; ++i) {
      trials_[next.trial + i].definition = next;
      if (next.parent) trials_[*next.parent + i].built_on = true;
    }
    configs_.push_back(next.trial);
  }

  void take(const attempt_record& next) { trials_[next.trial].attempts[next.attempt].where = next; }

  void take(const progress_record& news) {
    trial_history& trial = trials_[news.trial];
    attempt_history& current = trial.attempts[news.attempt];
    current.heard_for = news.seconds;
    current.waited = news.waited;
    if (news.rung) {
      rung& level = rungs_[news.rung_epochs()];
      if (news.attempt >= trial.furthest || !level.has(news.trial)) {
        level.enter(news.trial, *news.rung, goal_);
      }
    }
    if (!news.warning.empty()) trial.warning = news.warning;
    if (!news.step.empty()) trial.step = news.step;
    if (news.attempt < trial.furthest || (news.planned == 0 && news.points.empty())) return;
    if (std::exchange(trial.furthest, news.attempt) != news.attempt && !news.continues) {
      trial.points.clear();
    }
    for (const point& each : news.points) trial.adder.add(trial.points, each);
    trial.epochs = news.epochs;
    trial.planned = news.planned;
    trial.loop = news.loop;
  }

  void take(const end_record& next) {
    trial_history& trial = trials_[next.trial];
    // A failure that is to be tried again gets a second end, which may be read before its first.
    const auto order = [](const end_record& end) {
      return std::pair(end.attempt, end.outcome != outcome::failed);
    };
    if (!trial.end || order(next) >= order(*trial.end)) trial.end = next;
    if (next.attempt >= trial.furthest && next.outcome != outcome::paused) trial.adder = {};
  }

  void take(const verdict_record& verdict) {
    if (verdict.alone) {
      int& at = trials_[verdict.trial].out_of_patience_at;
      at = std::max(at, verdict.epochs);
      return;
    }
    if (verdict.rung > 0) {
      enter(verdict);
      judged_.emplace(verdict.trial, verdict.rung);
    }
    using enum stop_reason;
    for (const stop_reason reason : {asha, patience, divergence}) {
      std::optional<stop_order>& stop = trials_[verdict.trial].stop;
      if (verdict.stop == to_string(reason) && (!stop || verdict.epochs >= stop->epochs)) {
        stop = {.reason = reason, .epochs = verdict.epochs};
      }
    }
  }

  void take(const generation_record& generation) {
    next_generation_ = std::max(next_generation_, generation.next);
    for (const std::size_t first : generation.replaced) {
      trials_[first].stop = {.reason = stop_reason::replacement};
    }
    for (const trial_record& fork : generation.forks) take(fork);
  }

  void take(const extension_record& next) {
    extensions_.emplace(next.epochs, next.best);
    for (const extension_record::chosen& each : next.trials) {
      trial_history& trial = trials_[each.trial];
      if (trial.extension && trial.extension->after_attempt >= each.after_attempt) continue;
      trial.built_on = true;
      trial.earned = each.earned;
      trial.extension = {.epochs = next.epochs,
                         .loop = each.loop,
                         .planned = each.planned,
                         .after_attempt = each.after_attempt};
    }
  }

  objective goal_;
  trade_terms terms_;
  double goal_since_ = -for_good;
  std::vector<run_record> runs_;
  std::map<std::size_t, trial_history> trials_;
  std::vector<std::size_t> configs_;
  std::optional<plan_record> plan_;
  std::map<int, rung> rungs_;
  std::map<int, pareto_rung> pareto_rungs_;           // in their place, if there are terms
  std::set<std::pair<std::size_t, int>> judged_;      // configs, and their rungs
  std::set<std::pair<int, std::size_t>> extensions_;  // their epochs, and how many of the best
  int next_generation_ = 0;
  double largest_limit_ = 0;
};

}  // namespace drover::detail::trials
