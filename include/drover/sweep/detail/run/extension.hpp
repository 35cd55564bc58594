#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <vector>

#include <drover/sweep/detail/store/collect.hpp>
#include <drover/sweep/detail/store/history.hpp>
#include <drover/sweep/detail/store/ranking.hpp>
#include <drover/sweep/options.hpp>

namespace drover::detail::trials {

/// Whether every config that the sweep is to have has finished or failed.
inline bool all_have_ended(const history& known) {
  return !known.lacks_trials() && std::ranges::all_of(known.configs(), [&](std::size_t first) {
    return standing_of(known, first).status >= trial_status::failed;
  });
}

/// Of the finished trials whose last loop over epochs is known, one that was to run the most.
inline std::optional<std::size_t> longest_finished(const history& known) {
  std::optional<std::size_t> found;
  for (const auto& [number, trial] : known.trials()) {
    // One that was pruned and then revived may have begun further loops since its total was noted.
    const bool clear = trial.loop == 1 || (trial.loop > 1 && !trial.extension);
    if (!trial.definition || !clear || !known.finished(number)) continue;
    if (!found || trial.planned > known[*found].planned) found = number;
  }
  return found;
}

/// The first trials of the configs that a wish is about. The best are chosen once, since training
/// on changes the ranking.
inline std::vector<std::size_t> configs_to_extend(const history& known, const train_longer& wish) {
  std::vector<std::size_t> chosen;
  for (const std::size_t first : ranking(known)) {
    const config_standing overall = standing_of(known, first);
    bool wanted = overall.status == trial_status::completed;
    if (wish.best > 0) {
      const std::optional<extension>& earlier = known[first].extension;
      wanted = chosen.size() < wish.best && overall.contends &&
               overall.stopped_by != stop_reason::replacement &&
               (!known.has_chosen(wish) || (earlier && earlier->epochs == wish.epochs));
    }
    if (wanted) chosen.push_back(first);
  }
  return chosen;
}

/// Copies the model that earned a trial's score, and returns that report. More epochs could replace
/// both.
inline std::optional<point> keep_earned(const history& known, std::size_t number,
                                        const std::filesystem::path& dir) {
  const point* const report = known.scoring(number);
  if (report == nullptr) return std::nullopt;
  copy_durably(best_model_of(known, number, dir), trial_folder(dir, number) / earned_file);
  return *report;
}

/// The trials that are to train for longer, if there are any.
inline std::optional<extension_record> choose_extension(const history& known,
                                                        const train_longer& wish,
                                                        const std::filesystem::path& dir) {
  // A pruned trial may have returned before its last loop.
  int last_loop = 0;
  for (const auto& [number, trial] : known.trials()) {
    if (known.status(number) == trial_status::completed)
      last_loop = std::max(last_loop, trial.loop);
  }
  extension_record choice{.epochs = wish.epochs, .best = wish.best};
  for (const std::size_t first : configs_to_extend(known, wish)) {
    for (const std::size_t each : known.repeats_of(first)) {
      const trial_history& trial = known[each];
      if (trial.planned == 0 || (trial.extension ? trial.planned : trial.epochs) >= wish.epochs) {
        continue;
      }
      if (wish.best == 0 && stopped_by(known, each) == stop_reason::patience) continue;
      const bool pruned = trial.end->outcome == outcome::pruned;
      choice.trials.push_back({.trial = each,
                               .after_attempt = trial.last_attempt(),
                               .loop = std::max(trial.loop, pruned ? last_loop : 0),
                               .planned = trial.planned_by_function(),
                               .earned = keep_earned(known, each, dir)});
    }
  }
  if (choice.trials.empty()) return std::nullopt;
  return choice;
}

}  // namespace drover::detail::trials
