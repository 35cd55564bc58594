#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>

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

/// The trials that are to train for longer, if there are any. The best are chosen once, since
/// training on changes the ranking.
inline std::optional<extension_record> choose_extension(const history& known,
                                                        const train_longer& wish) {
  if (wish.best > 0 && known.has_chosen(wish)) return std::nullopt;
  extension_record choice{.epochs = wish.epochs, .best = wish.best};
  std::size_t configs = 0;
  for (const std::size_t first : ranking(known)) {
    const config_standing overall = standing_of(known, first);
    const bool among_best = configs < wish.best && overall.score &&
                            overall.status != trial_status::failed &&
                            overall.stopped_by != stop_reason::replacement;
    if (wish.best > 0 ? !among_best : overall.status != trial_status::completed) continue;
    ++configs;
    for (const std::size_t each : known.repeats_of(first)) {
      const trial_history& trial = known[each];
      const std::optional<extension>& earlier = trial.extension;
      if (trial.planned == 0 || (earlier ? earlier->epochs : trial.epochs) >= wish.epochs) continue;
      choice.trials.push_back({.trial = each,
                               .after_attempt = trial.last_attempt(),
                               .planned = trial.planned_by_function()});
    }
  }
  if (choice.trials.empty()) return std::nullopt;
  return choice;
}

}  // namespace drover::detail::trials
