#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

#include <drover/sweep/detail/report/wording.hpp>
#include <drover/sweep/detail/store/history.hpp>
#include <drover/sweep/detail/store/ranking.hpp>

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

inline std::string describe_best(const history& known) {
  const objective& goal = known.goal();
  if (const auto best = leader(known)) {
    const point& at = *goal.best(known[*best].points);
    return concat("Best: trial ", *best, " (",
                  one_line(config_text(known[*best].definition->config)), ") with ",
                  one_line(goal.metric), ' ', short_number(at.value),
                  at.epoch > 0 ? concat(" at epoch ", at.epoch) : "", ".\n");
  }
  if (goal.metric.empty()) return "Trials are not ranked: minimize and maximize are not set.\n";
  const std::vector<std::string> names = metric_names(known);
  if (names.empty() || names.front() == goal.metric) return "No trial has a score.\n";
  std::string list;
  for (const std::string& name : names) list += concat(list.empty() ? "\"" : ", \"", name, '"');
  return one_line(concat("No trial reported \"", goal.metric, "\". They reported ", list, '.')) +
         '\n';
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
                   " of the time waiting for batches. Raise queue_options::threads, or lower "
                   "pool_options::workers so that each has more CPUs.\n");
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

/// Whole lines on how the sweep in `dir` stands.
inline std::string summarise(const history& known, const std::filesystem::path& dir) {
  using enum trial_status;
  const std::vector<std::size_t> ranked = ranking(known);
  std::map<trial_status, std::vector<std::size_t>> with;
  for (const std::size_t number : ranked) with[known.status(number)].push_back(number);
  std::string text = counted(ranked.size(), "trial");
  const char* separator = ": ";
  for (const trial_status status : {completed, pruned, diverged, failed, unfinished, waiting}) {
    if (with[status].empty()) continue;
    text += concat(std::exchange(separator, ", "), with[status].size(), ' ', to_string(status));
  }
  text += ".\n" + describe_best(known);
  if (!with[failed].empty()) {
    const std::size_t first = std::ranges::min(with[failed]);
    text += concat("Trial ", first, " failed; see ", log_file(dir, first).native(), ": ",
                   one_line(first_line(known[first].end->error)), '\n');
  }
  const auto warned = [&](std::size_t number) { return !known[number].warning.empty(); };
  if (const auto first = std::ranges::find_if(ranked, warned); first != ranked.end()) {
    text += concat(
        counted(static_cast<std::size_t>(std::ranges::count_if(ranked, warned)), "trial"),
        " gave a warning. That of trial ", *first, ": ", one_line(known[*first].warning), ".\n");
  }
  if (with[failed].size() + with[unfinished].size() + with[waiting].size() > 0) {
    const bool shared = std::ranges::any_of(known.runs(), [](auto& r) { return r.shards > 1; });
    text += shared ? "Unless other shards are still at work, run" : "Run";
    text += " the same command again to continue.\n";
  }
  return text + describe_obstacles(known);
}

}  // namespace drover::detail::trials
