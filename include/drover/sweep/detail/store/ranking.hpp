#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <map>
#include <optional>
#include <ranges>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include <drover/sweep/detail/store/history.hpp>
#include <drover/sweep/results.hpp>

// How configs compare. A config stands for its repeats, and goes by the number of the first.
namespace drover::detail::trials {

/// Why one trial was ended early, if it has ended.
inline stop_reason stopped_by(const history& known, std::size_t number) {
  return known.finished(number) ? known.stopped_by(number) : stop_reason::none;
}

struct config_standing {
  trial_status status = trial_status::waiting;
  stop_reason stopped_by = stop_reason::none;
  std::optional<double> score{};  ///< the mean; empty unless every repeat has one
  std::optional<double> spread{};
  int epochs = 0;         ///< the least
  bool contends = false;  ///< it has a score, which no failure puts in doubt, and keeps the bounds
  trade_off trade{};      ///< it is empty unless it has such a score

  /// Whether it would contend, were it not for any bounds.
  [[nodiscard]] bool is_sound() const noexcept { return contends || trade.excess > 0; }
};

/// What all of a config's repeats took.
struct config_effort {
  std::size_t attempts = 0;
  double seconds = 0;
  std::optional<std::string> error{};  ///< of the first that failed
};

inline config_effort effort_of(const history& known, std::size_t first) {
  config_effort all;
  for (const std::size_t each : known.repeats_of(first)) {
    all.attempts += known[each].attempts.size();
    all.seconds += known[each].seconds();
    if (!all.error && known.status(each) == trial_status::failed)
      all.error = known[each].end->error;
  }
  return all;
}

inline config_standing standing_of(const history& known, std::size_t first) {
  using enum trial_status;
  config_standing all{.status = known.status(first), .epochs = known[first].epochs};
  std::vector<double> scores;
  bool sound = true;
  for (const std::size_t each : known.repeats_of(first)) {
    const trial_status status = known.status(each);
    if (status == failed || all.status == failed) {
      all.status = failed;
    } else if (status < completed || all.status < completed) {
      all.status = status == all.status ? status : unfinished;
    } else {
      all.status = std::max(all.status, status);
    }
    sound = sound && (status != failed || known[each].built_on);
    // What ended the whole config says more than one repeat's patience.
    const stop_reason reason = stopped_by(known, each);
    if (all.stopped_by == stop_reason::none ||
        (reason != stop_reason::none && reason != stop_reason::patience)) {
      all.stopped_by = reason;
    }
    all.epochs = std::min(all.epochs, known[each].epochs);
    if (const std::optional<double> score = known.score(each)) scores.push_back(*score);
  }
  if (scores.size() != known.repeats_of(first).size()) return all;
  const auto count = static_cast<double>(scores.size());
  double mean = 0;
  for (const double score : scores) mean += score / count;
  double squares = 0;
  for (const double score : scores) squares += (score - mean) * (score - mean);
  all.score = mean;
  if (sound)
    all.trade =
        known.terms().weigh(known.other_values(first), std::numeric_limits<double>::infinity());
  all.contends = sound && all.trade.excess == 0;
  if (scores.size() > 1) all.spread = std::sqrt(squares / (count - 1));
  return all;
}

inline bool has_work_left(const history& known) {
  return known.plans_more() || std::ranges::any_of(known.configs(), [&](std::size_t first) {
           return standing_of(known, first).status < trial_status::completed;
         });
}

/// The means of the points that all of a config's repeats have, in order of epoch.
inline std::vector<point> mean_points(const history& known, std::size_t first) {
  const auto repeats = known.repeats_of(first);
  if (repeats.size() == 1) return known[first].points;
  std::map<std::pair<int, std::string>, std::pair<point, std::size_t>> sums;
  for (const std::size_t number : repeats) {
    for (const point& each : known[number].points) {
      auto& [sum, count] = sums[{each.epoch, each.metric}];
      sum = {.metric = each.metric,
             .epoch = each.epoch,
             .value = sum.value + (each.value / static_cast<double>(repeats.size())),
             .time = std::max(sum.time, each.time)};
      ++count;
    }
  }
  std::vector<point> means;
  for (auto& [key, sum] : sums) {
    if (sum.second == repeats.size()) means.push_back(std::move(sum.first));
  }
  return means;
}

/// The trial with the best score among a config's repeats; the first if none has one.
inline std::size_t best_repeat(const history& known, std::size_t first) {
  const auto score = [&](std::size_t number) {
    return known.score(number).value_or(std::numeric_limits<double>::quiet_NaN());
  };
  std::size_t best = first;
  for (const std::size_t each : known.repeats_of(first)) {
    if (known.goal().better(score(each), score(best))) best = each;
  }
  return best;
}

/// The first trial of each config, from best to worst.
inline std::vector<std::size_t> ranking(const history& known) {
  std::vector<std::tuple<int, double, double, bool, bool, std::size_t>> keys;
  for (const std::size_t first : known.configs()) {
    const config_standing overall = standing_of(known, first);
    int tier = overall.status == trial_status::failed ? 2 : 1;
    bool inherited = known[first].definition->parent.has_value();
    for (const std::size_t each : known.repeats_of(first)) {
      if (known.goal().diverged(known[each].points)) tier = 3;
      const point* const report = known.scoring(each);
      if (report != nullptr && report->epoch > known[each].definition->from_epoch)
        inherited = false;
    }
    // A fork that does no better than its parent did shares its score, but did not earn it.
    keys.emplace_back(overall.is_sound() ? 0 : tier, overall.trade.excess,
                      known.goal().loss(overall.score.value_or(0)), inherited,
                      overall.stopped_by == stop_reason::replacement, first);
  }
  std::ranges::sort(keys);
  std::vector<std::size_t> numbers(keys.size());
  std::ranges::transform(keys, numbers.begin(), [](const auto& key) { return std::get<5>(key); });
  return numbers;
}

/// The configs that contend and that none of those dominates, in the order of their scores. With
/// one objective, they are those that share the best score.
inline std::vector<std::size_t> pareto_front(const history& known) {
  std::vector<std::pair<std::vector<double>, std::size_t>> all;
  for (const std::size_t first : known.configs()) {
    config_standing overall = standing_of(known, first);
    if (!overall.contends || !overall.trade.is_known()) continue;
    overall.trade.losses.insert(overall.trade.losses.begin(), known.goal().loss(*overall.score));
    all.emplace_back(std::move(overall.trade.losses), first);
  }
  std::ranges::sort(all);  // so that none is dominated by a later one
  std::vector<std::size_t> front;
  std::vector<const std::vector<double>*> kept;
  for (const auto& each : all) {
    const std::vector<double>& losses = each.first;
    const bool tied = !kept.empty() && *kept.back() == losses;
    if (!tied && std::ranges::any_of(kept | std::views::reverse,
                                     [&](const auto* other) { return dominates(*other, losses); }))
      continue;
    if (!tied) kept.push_back(&losses);
    front.push_back(each.second);
  }
  return front;
}

/// The first of the ranking, if it contends.
inline std::optional<std::size_t> leader(const history& known) {
  const std::vector<std::size_t> ranked = ranking(known);
  if (ranked.empty() || !standing_of(known, ranked.front()).contends) return std::nullopt;
  return ranked.front();
}

}  // namespace drover::detail::trials
