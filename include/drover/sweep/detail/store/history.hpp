#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <variant>
#include <vector>

#include <drover/os/error.hpp>
#include <drover/sweep/detail/store/objective.hpp>
#include <drover/sweep/detail/store/pruning.hpp>
#include <drover/sweep/detail/store/records.hpp>
#include <drover/sweep/trial_result.hpp>

namespace drover::detail::trials {

struct attempt_history {
  attempt_record where{};
  double heard_for = 0;  ///< seconds from its start to its latest news
  double waited = 0;

  /// An attempt that was killed with its sweep has no end.
  [[nodiscard]] double seconds() const noexcept {
    return where.ended ? std::max(*where.ended - where.started, 0.0) : heard_for;
  }
};

struct trial_history {
  std::optional<trial_record> definition{};
  std::map<std::size_t, attempt_history> attempts{};
  /// The attempt that the next three come from: the last that got anywhere.
  std::size_t furthest = 0;
  std::vector<point> points{};
  int epochs = 0;
  int planned = 0;
  std::optional<end_record> end{};
  std::string warning{};  ///< its last
  point_adder adder{};

  [[nodiscard]] std::size_t last_attempt() const noexcept {
    return std::max(attempts.empty() ? 0 : attempts.rbegin()->first, end ? end->attempt : 0);
  }

  [[nodiscard]] double seconds() const noexcept {
    double total = 0;
    for (const auto& [number, each] : attempts) total += each.seconds();
    return total;
  }

  [[nodiscard]] double waited() const noexcept {
    double total = 0;
    for (const auto& [number, each] : attempts) total += each.waited;
    return total;
  }
};

/// What the records add up to. Each journal must be applied in its own order, but the journals of
/// several shards may be interleaved in any way.
class history {
 public:
  explicit history(objective goal) : goal_(std::move(goal)) {}

  /// Throws `error` if two shards gave one number to different configs.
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
  [[nodiscard]] const std::vector<run_record>& runs() const noexcept { return runs_; }
  [[nodiscard]] const std::map<std::size_t, trial_history>& trials() const noexcept {
    return trials_;
  }
  [[nodiscard]] const trial_history& operator[](std::size_t n) const { return trials_.at(n); }
  [[nodiscard]] bool defines(std::size_t n) const {
    const auto found = trials_.find(n);
    return found != trials_.end() && found->second.definition;
  }
  /// Whether a trial that has come to a rung goes on.
  [[nodiscard]] bool survives(const progress_record& news, const asha& rule) {
    return rungs_.at(news.rung_epochs()).survives(news.trial, rule);
  }

  [[nodiscard]] trial_status status(std::size_t number) const {
    using enum trial_status;
    const trial_history& trial = trials_.at(number);
    if (!trial.end) return trial.attempts.empty() ? waiting : unfinished;
    const outcome ending = trial.end->outcome;
    if (trial.end->attempt < trial.last_attempt() || ending == outcome::interrupted) {
      return unfinished;
    }
    if (ending == outcome::failed) return failed;
    if (goal_.diverged(trial.points)) return diverged;
    return ending == outcome::pruned ? pruned : completed;
  }

  [[nodiscard]] bool finished(std::size_t number) const {
    return status(number) >= trial_status::completed;
  }

  [[nodiscard]] std::optional<double> score(std::size_t number) const {
    const std::vector<point>& points = trials_.at(number).points;
    const point* best = goal_.best(points);
    return best == nullptr || goal_.diverged(points) ? std::nullopt : std::optional(best->value);
  }

  /// Trial numbers, from best to worst.
  [[nodiscard]] std::vector<std::size_t> ranking() const {
    std::vector<std::tuple<int, double, std::size_t>> keys;
    for (const auto& [number, trial] : trials_) {
      if (!trial.definition) continue;
      const std::optional<double> value = score(number);
      int tier = value ? 0 : 1;
      if (status(number) == trial_status::failed) tier = 2;
      if (goal_.diverged(trial.points)) tier = 3;
      keys.emplace_back(tier, value.value_or(0) * (goal_.maximize ? -1 : 1), number);
    }
    std::ranges::sort(keys);
    std::vector<std::size_t> numbers(keys.size());
    std::ranges::transform(keys, numbers.begin(), [](const auto& key) { return std::get<2>(key); });
    return numbers;
  }

  /// The first of the ranking, if it has a score and has not failed.
  [[nodiscard]] std::optional<std::size_t> leader() const {
    const std::vector<std::size_t> ranked = ranking();
    if (ranked.empty() || !score(ranked[0]) || status(ranked[0]) == trial_status::failed) return {};
    return ranked[0];
  }

 private:
  void take(const run_record& run) { runs_.push_back(run); }

  void take(const trial_record& next) {
    std::optional<trial_record>& known = trials_[next.trial].definition;
    if (known && (known->config != next.config || known->copy != next.copy)) {
      fail("trial ", next.trial, " is recorded both as ", known->config.dump(), " and as ",
           next.config.dump(), ". Give every shard the same configs, in a new folder");
    }
    known = next;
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
    if (news.attempt < trial.furthest || (news.planned == 0 && news.points.empty())) return;
    if (std::exchange(trial.furthest, news.attempt) != news.attempt) trial.points.clear();
    for (const point& each : news.points) trial.adder.add(trial.points, each);
    trial.epochs = news.epochs;
    trial.planned = news.planned;
  }

  void take(const end_record& next) {
    trial_history& trial = trials_[next.trial];
    if (!trial.end || next.attempt >= trial.end->attempt) trial.end = next;
    if (next.attempt >= trial.furthest) trial.adder = {};
  }

  objective goal_;
  std::vector<run_record> runs_;
  std::map<std::size_t, trial_history> trials_;
  std::map<int, rung> rungs_;
};

}  // namespace drover::detail::trials
