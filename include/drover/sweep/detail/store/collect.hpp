#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include <drover/io/file_error.hpp>
#include <drover/os/descriptor.hpp>
#include <drover/sweep/detail/store/history.hpp>
#include <drover/sweep/detail/store/model_shelf.hpp>
#include <drover/sweep/detail/store/ranking.hpp>
#include <drover/sweep/detail/store/result_list.hpp>
#include <drover/sweep/results.hpp>

namespace drover::detail::trials {

/// Throws `file_error` if a value that had a file of its own has lost it.
inline json returned_value(const end_record& end, const std::filesystem::path& dir) {
  if (!end.value_in_file) return end.value;
  const std::filesystem::path path = trial_folder(dir, end.trial) / value_file;
  try {
    return parse_json(read_text(path));
  } catch (const json::exception&) {
    throw file_error("read", path, "it is missing or damaged. Put it back, or use another folder");
  }
}

/// The file of the model that earned a trial's score; empty if there is none.
inline std::filesystem::path best_model_of(const history& known, std::size_t number,
                                           const std::filesystem::path& dir) {
  const point* best = known.scoring(number);
  if (best == nullptr) best = known.goal().best(known[number].points);
  return model_shelf(trial_folder(dir, number))
      .find(best != nullptr && std::isfinite(best->value) ? best : nullptr);
}

/// The configs that made a trial's weights, by the count of epochs after which each took over.
inline std::map<int, json> schedule_of(const history& known, std::size_t number) {
  std::map<int, json> schedule;
  for (std::optional at = number; at && known.defines(*at); at = known[*at].definition->parent) {
    schedule.try_emplace(known[*at].definition->from_epoch, known[*at].definition->config);
  }
  return schedule;
}

/// One trial's result, with its config and value still as JSON.
inline trial_result<json, json> result_of_trial(const history& known, std::size_t number,
                                                const std::filesystem::path& dir) {
  const trial_history& trial = known[number];
  trial_result<json, json> result{.number = number,
                                  .config = trial.definition->config,
                                  .status = known.status(number),
                                  .score = known.score(number),
                                  .epochs = trial.epochs,
                                  .attempts = trial.attempts.size(),
                                  .duration = seconds(trial.seconds()),
                                  .best_model = best_model_of(known, number, dir),
                                  .log = log_file(dir, number),
                                  .planned_epochs = trial.planned_by_function(),
                                  .stopped_by = stopped_by(known, number),
                                  .parent = trial.definition->parent_of(number),
                                  .build = trial.build()};
  if (known.next_generation() > 0) result.schedule = schedule_of(known, number);
  for (const point& each : trial.points) result.metrics[each.metric][each.epoch] = each.value;
  // Training for longer withdraws a report that followed the epochs.
  if (const point* const best = known.scoring(number)) {
    result.metrics[best->metric][best->epoch] = best->value;
  }
  if (result.status == trial_status::failed) result.error = trial.end->error;
  if (known.finished(number)) result.value.emplace(returned_value(*trial.end, dir));
  return result;
}

/// The result of the config whose first trial is `first`.
inline trial_result<json, json> result_of(const history& known, std::size_t first,
                                          const std::filesystem::path& dir) {
  if (known.repeats_of(first).size() == 1) return result_of_trial(known, first, dir);
  std::vector<trial_result<json, json>> repeats;
  for (const std::size_t each : known.repeats_of(first)) {
    repeats.push_back(result_of_trial(known, each, dir));
  }
  trial_result<json, json> result = repeats[best_repeat(known, first) - first];
  const config_standing overall = standing_of(known, first);
  result.number = first;
  result.status = overall.status;
  result.score = overall.score;
  result.spread = overall.spread;
  result.epochs = overall.epochs;
  result.stopped_by = overall.stopped_by;
  result.parent = repeats.front().parent;
  result.metrics.clear();
  for (const point& each : mean_points(known, first)) {
    result.metrics[each.metric][each.epoch] = each.value;
  }
  const config_effort effort = effort_of(known, first);
  result.attempts = effort.attempts;
  result.duration = seconds(effort.seconds);
  if (result.error.empty()) result.error = effort.error.value_or("");
  for (const auto& each : repeats) {
    result.planned_epochs = std::max(result.planned_epochs, each.planned_epochs);
  }
  result.repeats = std::move(repeats);
  return result;
}

inline void collect_results(const history& known, const std::filesystem::path& dir,
                            const result_sink& collect) {
  const std::vector<std::size_t> front = pareto_front(known);
  for (const std::set<std::size_t> on_front(front.begin(), front.end());
       const std::size_t first : ranking(known)) {
    trial_result<json, json> result = result_of(known, first, dir);
    result.other_values = known.other_values(first);
    result.within_bounds = known.terms().weigh(result.other_values, 1).excess == 0;
    result.on_front = on_front.contains(first);
    collect(result);
  }
}

}  // namespace drover::detail::trials
