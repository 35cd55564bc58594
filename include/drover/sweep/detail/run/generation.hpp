#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <optional>
#include <set>
#include <string>
#include <system_error>
#include <vector>

#include <drover/generator.hpp>
#include <drover/sweep/detail/run/adapters.hpp>
#include <drover/sweep/detail/run/extension.hpp>
#include <drover/sweep/detail/store/history.hpp>
#include <drover/sweep/detail/store/model_shelf.hpp>
#include <drover/sweep/detail/store/sealed_file.hpp>

// Population-based training: the worst members give their places to forks of the best.
namespace drover::detail::trials {

/// A config that is still training, or has failed.
struct member {
  std::size_t first = 0;
  double value = 0;  ///< the mean of its repeats' last reports; NaN if one has failed
  int epochs = 0;    ///< the most that a paused repeat has run; zero if none is paused
};

/// The members from best to worst, or nothing while one has yet to pause after `epochs` epochs.
inline std::optional<std::vector<member>> ranked_members(const history& known, int epochs) {
  std::vector<member> members;
  for (const std::size_t first : known.configs()) {
    const auto repeats = known.repeats_of(first);
    const std::optional<stop_order>& stop = known[first].stop;
    if ((stop && stop->reason == stop_reason::replacement) || known[first].extension ||
        std::ranges::all_of(repeats, [&](std::size_t each) { return known.finished(each); })) {
      continue;
    }
    member& next = members.emplace_back(member{.first = first});
    for (const std::size_t each : repeats) {
      const trial_history& trial = known[each];
      const bool failed = known.status(each) == trial_status::failed;
      const bool arrived = trial.paused() && trial.epochs >= epochs;
      if (!arrived && !failed && !known.finished(each)) return std::nullopt;
      if (arrived) next.epochs = std::max(next.epochs, trial.epochs);
      const point* const last = known.goal().latest(trial.points);
      next.value += failed || last == nullptr ? std::numeric_limits<double>::quiet_NaN()
                                              : last->value / static_cast<double>(repeats.size());
    }
  }
  std::ranges::sort(members, {}, &member::first);
  std::ranges::stable_sort(
      members, [&](double a, double b) { return known.goal().better(a, b); }, &member::value);
  return members;
}

/// Up to `most` of the best members, each paused at a sound checkpoint.
inline std::vector<member> possible_parents(const history& known, const std::vector<member>& ranked,
                                            std::size_t most, const std::filesystem::path& dir) {
  std::vector<member> parents;
  const auto can_be_copied = [&](std::size_t each) {
    return known[each].paused() && open_sealed(trial_folder(dir, each) / latest_file);
  };
  for (const member& each : ranked) {
    if (parents.size() == most || !std::isfinite(each.value)) break;
    if (std::ranges::all_of(known.repeats_of(each.first), can_be_copied)) parents.push_back(each);
  }
  return parents;
}

/// Ranks the population if it is ready for that, and takes the snapshots that its forks need. What
/// it decides depends on the reports alone, and so not on kills, workers or machines.
inline std::optional<generation_record> next_generation(const history& known, const evolution& how,
                                                        const std::filesystem::path& dir) {
  const int due = std::max(known.next_generation(), how.interval);
  const std::vector<member> ranked = ranked_members(known, due).value_or(std::vector<member>());
  std::int64_t reached = 0;
  for (const member& each : ranked) reached = std::max<std::int64_t>(reached, each.epochs);
  if (reached == 0) return std::nullopt;
  generation_record generation{
      .next = static_cast<int>(std::min<std::int64_t>(((reached / how.interval) + 1) * how.interval,
                                                      std::numeric_limits<int>::max()))};

  const auto share = std::max<std::size_t>(
      static_cast<std::size_t>(how.replaced_share * static_cast<double>(ranked.size())), 1);
  const std::vector<member> parents = possible_parents(known, ranked, share, dir);
  std::size_t free = known.trials().rbegin()->first + 1;
  std::set<std::size_t> copied;
  for (std::size_t rank = 0; rank != ranked.size() && !parents.empty(); ++rank) {
    const member& loser = ranked[rank];
    const bool poor = rank + share >= ranked.size() || !std::isfinite(loser.value);
    if (!poor || std::ranges::count(parents, loser.first, &member::first) > 0) continue;
    generator random = generator(how.seed).fork(-due).fork(static_cast<std::int64_t>(rank));
    const member& parent = parents[static_cast<std::size_t>(random.below(std::ssize(parents)))];
    const trial_record& source = *known[parent.first].definition;
    generation.replaced.push_back(loser.first);
    generation.forks.push_back({.trial = free,
                                .config = how.perturb(source.config, random.fork(0)),
                                .copy = free,  // which sets it apart from any equal config
                                .repeats = source.repeats,
                                .parent = parent.first,
                                .from_epoch = parent.epochs});
    free += source.repeats;
    if (!copied.insert(parent.first).second) continue;
    for (const std::size_t each : known.repeats_of(parent.first)) {
      take_snapshot(trial_folder(dir, each), snapshot_folder(dir, each, parent.epochs));
    }
  }
  return generation;
}

/// Deletes the snapshots that no unfinished fork can go back to.
inline void delete_spent_snapshots(const history& known, const std::filesystem::path& dir) {
  std::set<std::filesystem::path> needed;
  for (const auto& [number, trial] : known.trials()) {
    const std::optional<trial_record>& fork = trial.definition;
    if (!fork || !fork->parent || known.finished(number)) continue;
    needed.insert(snapshot_folder(dir, *fork->parent_of(number), fork->from_epoch));
  }
  std::error_code ignored;  // one that stays only takes room
  for (const auto& entry : std::filesystem::directory_iterator(snapshots_folder(dir), ignored)) {
    const std::string name = entry.path().filename();
    const bool ours = name.find_first_not_of("0123456789-") == std::string::npos &&
                      std::ranges::count(name, '-') == 1;
    if (ours && !needed.contains(entry.path())) std::filesystem::remove_all(entry.path(), ignored);
  }
}

/// Throws `error` if a member that has just completed shows that no fork will ever be made.
inline void require_rankings(const history& known, std::size_t number, const evolution& how) {
  if (known.next_generation() > 0) return;
  const trial_history& trial = known[number];
  const point* const report = known.goal().first_from(trial.points, how.interval);
  if (trial.epochs > how.interval && (report == nullptr || report->epoch >= trial.epochs)) {
    fail("a population is ranked as it trains, but trial ", number, " did not report \"",
         known.goal().metric, "\" before its last epoch, so no fork can be made. Call ",
         "trial.report in each epoch, and use a new folder");
  }
  if (!all_have_ended(known)) return;
  fail("no member of the population ran for more than its interval of ", how.interval,
       " epoch(s), so no fork was made. Loop over trial.epochs, or lower pbt_options::interval, ",
       "and use a new folder");
}

}  // namespace drover::detail::trials
