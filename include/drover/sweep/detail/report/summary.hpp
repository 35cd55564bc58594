#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <drover/sweep/detail/report/wording.hpp>
#include <drover/sweep/detail/store/collect.hpp>
#include <drover/sweep/detail/store/history.hpp>
#include <drover/sweep/detail/store/ranking.hpp>
#include <drover/sweep/detail/store/review.hpp>

namespace drover::detail::trials {

/// Every metric's name, the sweep's own first.
inline std::vector<std::string> metric_names(const history& known) {
  std::set<std::string> names;
  for (const auto& [number, trial] : known.trials()) {
    for (const point& each : trial.points) names.insert(each.metric);
  }
  std::vector<std::string> ordered(names.begin(), names.end());
  std::ranges::stable_partition(ordered, [&](auto& name) { return name == known.goal().metric; });
  return ordered;
}

/// "completed", "completed by patience", "pruned by asha".
inline std::string status_text(const history& known, std::size_t number) {
  const trial_status status = known.status(number);
  const stop_reason reason = stopped_by(known, number);
  const bool explained = status != trial_status::diverged && reason != stop_reason::none;
  return concat(to_string(status), explained ? concat(" by ", to_string(reason)) : "");
}

/// "24 trials: 6 completed (2 by patience), 18 pruned (18 by asha)."
inline std::string describe_counts(const history& known) {
  using enum trial_status;
  std::map<trial_status, std::size_t> with;
  std::map<trial_status, std::map<stop_reason, std::size_t>> reasons;
  std::size_t trials = 0;
  for (const std::size_t first : known.configs()) {
    const config_standing overall = standing_of(known, first);
    ++with[overall.status];
    const bool explained = overall.status == completed || overall.status == pruned;
    if (explained && overall.stopped_by != stop_reason::none)
      ++reasons[overall.status][overall.stopped_by];
    trials += known.repeats_of(first).size();
  }
  const std::size_t configs = known.configs().size();
  std::string text = counted(trials, "trial");
  if (trials != configs) text = concat(counted(configs, "config"), " in ", text);
  const char* separator = ": ";
  for (const trial_status status : {completed, pruned, diverged, failed, unfinished, waiting}) {
    if (with[status] == 0) continue;
    text += concat(std::exchange(separator, ", "), with[status], ' ', to_string(status));
    std::string why;
    for (const auto& [reason, count] : reasons[status]) {
      why += concat(why.empty() ? " (" : ", ", count, " by ", to_string(reason));
    }
    if (!why.empty()) text += why + ')';
  }
  return text + ".\n";
}

/// The settings that changed on the way to one config of a population, if any did.
inline std::string describe_schedule(const history& known, std::size_t first,
                                     const value_names& names) {
  const std::optional<std::size_t> parent = known[first].definition->parent;
  if (!parent) return "";
  std::string text = concat("It is a fork of trial ", *parent, ". Its schedule:\n");
  flat_fields before;
  for (const auto& [epochs, config] : schedule_of(known, first)) {
    flat_fields changed = flatten(config, names);
    std::erase_if(changed,
                  [&](const auto& field) { return std::ranges::count(before, field) > 0; });
    if (!changed.empty()) {
      text += concat("  from epoch ", epochs + 1, ": ", one_line(fields_text(changed)), '\n');
    }
    before = flatten(config, names);
  }
  return text;
}

/// "0.25 at epoch 3", or the mean of the repeats with its spread.
inline std::string describe_score(const history& known, std::size_t first) {
  const config_standing overall = standing_of(known, first);
  const std::string score = short_number(*overall.score);
  if (!overall.spread) {
    const int epoch = known.scoring(first)->epoch;
    return epoch > 0 ? concat(score, " at epoch ", epoch) : score;
  }
  std::string scores;
  for (const std::size_t each : known.repeats_of(first)) {
    scores += concat(scores.empty() ? "" : ", ", short_number(*known.score(each)));
  }
  return concat(score, " +/- ", short_number(*overall.spread, 2), ", the mean of ",
                clipped(scores, 120));
}

inline std::string describe_best(const history& known, const value_names& config_names) {
  const objective& goal = known.goal();
  if (const auto best = leader(known)) {
    return concat("Best: trial ", *best, " (",
                  one_line(config_text(known[*best].definition->config, config_names)), ") with ",
                  one_line(goal.metric), ' ', describe_score(known, *best), ".\n",
                  describe_schedule(known, *best, config_names));
  }
  if (std::ranges::any_of(known.configs(), [&](std::size_t first) {
        return standing_of(known, first).is_sound();
      })) {
    return "No trial is within the bounds.\n";
  }
  if (goal.metric.empty()) return "Trials are not ranked: minimize and maximize are not set.\n";
  const std::vector<std::string> names = metric_names(known);
  if (names.empty() || names.front() == goal.metric) return "No trial has a score.\n";
  std::string list;
  for (const std::string& name : names) list += concat(list.empty() ? "\"" : ", \"", name, '"');
  return one_line(concat("No trial reported \"", goal.metric, "\". They reported ", list, '.')) +
         '\n';
}

/// The ends of the Pareto front and some configs between them, or a metric that none has reported.
inline std::string describe_front(const history& known, const value_names& config_names) {
  constexpr std::size_t most_lines = 5;
  if (known.terms().empty()) return "";
  const std::vector<std::string> reported = metric_names(known);
  for (const std::string& metric : known.terms().metrics()) {
    if (std::ranges::count(reported, metric) == 0)
      return concat("No trial has reported \"", one_line(metric), "\".\n");
  }
  if (known.terms().objectives.empty()) return "";
  const std::vector<std::size_t> front = pareto_front(known);
  if (front.empty()) return "The Pareto front has no config.\n";
  std::string text = concat("The Pareto front has ", counted(front.size(), "config"),
                            front.size() > most_lines ? ", among them:\n" : ":\n");
  for (std::size_t line = 0, lines = std::min(front.size(), most_lines); line != lines; ++line) {
    const std::size_t first =
        front[line * (front.size() - 1) / std::max<std::size_t>(lines - 1, 1)];
    text += concat("  trial ", first, ": ", one_line(known.goal().metric), ' ',
                   short_number(*standing_of(known, first).score));
    for (const auto& [metric, value] : known.other_values(first))
      text += concat(", ", one_line(metric), ' ', short_number(value));
    text += concat(
        " (", clipped(one_line(config_text(known[first].definition->config, config_names)), 200),
        ")\n");
  }
  return text;
}

/// For a sweep of `fit`: the scores of the guesses that need no model.
inline std::string describe_baselines(const history& known, const std::filesystem::path& dir) {
  const std::optional<review> best = dir.empty() ? std::nullopt : review_of_leader(known, dir);
  if (!best) return "";
  std::string text;
  for (const auto& [name, scores] : best->baselines) {
    const auto score = scores.find(known.goal().metric);
    if (score == scores.end()) continue;
    const bool beaten =
        known.goal().better(*standing_of(known, *leader(known)).score, score->second);
    text += concat(text.empty() ? "Baselines: " : "; ", one_line(name), ' ',
                   short_number(score->second), beaten ? "" : ", which no model beats");
  }
  return text.empty() ? text : text + ".\n";
}

/// What cost the trials a noticeable share of their time, and the option that helps.
inline std::string describe_obstacles(const history& known) {
  constexpr double noticeable = 0.2;
  std::size_t starved = 0;
  double starved_for = 0;
  double starved_out_of = 0;
  std::size_t held = 0;
  double held_for = 0;
  std::size_t ran_out = 0;
  for (const auto& [number, trial] : known.trials()) {
    if (trial.waited() > std::max(noticeable * trial.seconds(), 0.5)) {
      ++starved;
      starved_for += trial.waited();
      starved_out_of += trial.seconds();
    }
    double waited = 0;
    for (const auto& [count, each] : trial.attempts) {
      waited += each.where.held_back;
      if (each.where.failure == "out_of_memory") ++ran_out;
    }
    if (waited > std::max(noticeable * trial.seconds(), 0.5)) {
      ++held;
      held_for += waited;
    }
  }
  std::string text;
  if (starved > 0) {
    text += concat("Starved for data: ", counted(starved, "trial"), " spent ",
                   percent_text(starved_for, starved_out_of),
                   " of the time waiting for batches. Lower pool_options::workers so that each has "
                   "more CPUs, or raise queue_options::threads if the queue is your own.\n");
  }
  if (held > 0) {
    text +=
        concat("Held back by memory: ", counted(held, "trial"), " waited ", duration_text(held_for),
               " in all while a worker was free. If trials need less than was booked, lower "
               "gpu_memory or host_memory in sweep_options::task; if not, the batch size.\n");
  }
  if (ran_out > 0) {
    text += concat("Out of memory: ", counted(ran_out, "attempt"),
                   " ran out. Declare gpu_memory or host_memory in sweep_options::task, or lower "
                   "pool_options::workers.\n");
  }
  return text;
}

/// How full the stacks were, if there were any.
inline std::string describe_stacks(const history& known) {
  std::map<std::string, std::size_t> sizes;
  std::size_t members = 0;
  std::size_t largest = 0;
  for (const auto& [number, trial] : known.trials()) {
    for (const auto& [count, each] : trial.attempts) {
      const std::optional<std::string> stack = each.where.stack_name();
      if (!stack) continue;
      largest = std::max(largest, ++sizes[*stack]);
      ++members;
    }
  }
  if (sizes.empty()) return "";
  return concat("Stacks had ", counted((members + (sizes.size() / 2)) / sizes.size(), "member"),
                " on average, and ", largest, " at most.\n");
}

/// How many builds of the program have earned the scores.
inline std::size_t count_builds(const history& known) {
  std::set<std::string> builds;
  for (const auto& [number, trial] : known.trials()) {
    if (!trial.points.empty()) builds.insert(trial.build());
  }
  return builds.size();
}

inline std::string describe_builds(const history& known) {
  const std::size_t builds = count_builds(known);
  if (builds < 2) return "";
  return concat("The scores are from ", builds,
                " builds of the program; results.csv says which.\n");
}

/// How the training steps ran, once for each of the commonest ways.
inline std::string describe_steps(const history& known) {
  std::map<std::string, std::size_t> ways;
  for (const auto& [number, trial] : known.trials()) {
    if (!trial.step.empty()) ++ways[trial.step];
  }
  std::string text;
  for (int line = 0; line != 3 && !ways.empty(); ++line) {
    const auto most =
        std::ranges::max_element(ways, {}, [](const auto& way) { return way.second; });
    text += concat("The training step of ", counted(most->second, "trial"), ": ",
                   one_line(most->first), '\n');
    ways.erase(most);
  }
  return text;
}

/// The first failure and the first warning.
inline std::string describe_trouble(const history& known, const std::filesystem::path& dir) {
  std::string failure;
  std::string warning;
  std::size_t warnings = 0;
  for (const auto& [number, trial] : known.trials()) {
    if (!trial.definition) continue;
    if (failure.empty() && known.status(number) == trial_status::failed) {
      failure = concat("Trial ", number, " failed; see ", log_file(dir, number).native(), ": ",
                       one_line(first_line(trial.end->error)), '\n');
    }
    if (!trial.warning.empty() && ++warnings == 1) {
      warning = concat(" gave a warning. That of trial ", number, ": ", one_line(trial.warning));
    }
  }
  return warnings == 0 ? failure : concat(failure, counted(warnings, "trial"), warning, ".\n");
}

inline std::string describe_work_left(const history& known) {
  if (!has_work_left(known)) return "";
  if (known.out_of_time()) {
    return concat("It has reached its time limit of ", duration_text(*known.plan().limit_reached),
                  ". With a larger one it goes on.\n");
  }
  return "Run the same command again to continue.\n";
}

enum class sweep_activity : bool { ended, running };

/// Whole lines on how the sweep in `dir` stands.
inline std::string summarise(const history& known, const std::filesystem::path& dir,
                             const value_names& config_names = {},
                             sweep_activity activity = sweep_activity::ended) {
  return describe_counts(known) + describe_best(known, config_names) +
         describe_front(known, config_names) + describe_baselines(known, dir) +
         describe_builds(known) + describe_stacks(known) + describe_steps(known) +
         describe_trouble(known, dir) +
         (activity == sweep_activity::ended ? describe_work_left(known) : "") +
         describe_obstacles(known);
}

}  // namespace drover::detail::trials
