#pragma once

#include <cmath>
#include <cstddef>
#include <filesystem>
#include <vector>

#include <drover/io/file_error.hpp>
#include <drover/os/descriptor.hpp>
#include <drover/sweep/detail/store/history.hpp>
#include <drover/sweep/detail/store/model_shelf.hpp>
#include <drover/sweep/trial_result.hpp>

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
  const point* const best = known.goal().best(known[number].points);
  return model_shelf(trial_folder(dir, number))
      .find(best != nullptr && std::isfinite(best->value) ? best : nullptr);
}

/// One trial's result, with its config and value still as JSON.
inline trial_result<json, json> result_of(const history& known, std::size_t number,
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
                                  .log = log_file(dir, number)};
  for (const point& each : trial.points) result.metrics[each.metric][each.epoch] = each.value;
  if (result.status == trial_status::failed) result.error = trial.end->error;
  if (known.finished(number)) result.value.emplace(returned_value(*trial.end, dir));
  return result;
}

}  // namespace drover::detail::trials
