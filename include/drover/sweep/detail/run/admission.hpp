#pragma once

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <drover/os/error.hpp>
#include <drover/sweep/detail/run/adapters.hpp>
#include <drover/sweep/detail/store/history.hpp>
#include <drover/sweep/detail/store/records.hpp>
#include <drover/sweep/detail/store/same_names.hpp>
#include <drover/sweep/options.hpp>

// Whether a run may start, and whether it is the sweep that its folder holds.
namespace drover::detail::trials {

/// Throws `error` if the options do not give this kind of search what it needs.
inline void check_search(const sweep_options& options, const config_supply& supply,
                         const objective& goal) {
  if (supply.evolution && (goal.metric.empty() || options.asha || options.patience > 0)) {
    fail("population-based training ranks its members by a metric, and replaces the poor ones ",
         "itself: set minimize or maximize, and neither asha nor patience");
  }
  if (supply.adopt && supply.planned == search::unlimited && !options.time_limit) {
    fail("this search would never end: set tpe's .trials, or sweep_options::time_limit");
  }
  if (supply.adopt && supply.planned == search::unlimited && options.train_longer) {
    fail(
        "train_longer begins when the search has ended, and this one never does: set tpe's "
        ".trials");
  }
  if (supply.adopt && goal.metric.empty()) {
    fail("tpe learns from the trials' scores: set sweep_options::minimize or maximize");
  }
}

/// Throws `error` if the options make no sense.
inline objective checked_objective(const sweep_options& options, const config_supply& supply) {
  if (options.dir.empty()) fail("a sweep needs a folder: set sweep_options::dir");
  if (!options.minimize.empty() && !options.maximize.empty()) {
    fail(
        "a sweep ranks by one metric: set minimize or maximize, not both. Name further objectives "
        "in also_minimize and also_maximize");
  }
  if (!options.task.name.empty() || options.task.seed || !options.task.log.empty()) {
    fail(
        "a sweep chooses each trial's name, seed and log: leave them unset in sweep_options::task, "
        "and vary the seeds with sweep_options::seed");
  }
  objective goal{.metric = options.minimize + options.maximize,
                 .maximize = !options.maximize.empty()};
  if (options.patience < 0) fail("patience cannot be negative; 0 turns it off");
  if (options.asha && (options.asha->first_rung < 1 || options.asha->reduction < 2)) {
    fail("asha needs a first_rung of at least 1 and a reduction of at least 2");
  }
  if ((options.asha || options.patience > 0) && goal.metric.empty()) {
    fail("pruning needs a metric: set minimize or maximize");
  }
  if (options.repeats < 1 || std::cmp_greater(options.repeats, most_repeats)) {
    fail("repeats must be from 1 to ", most_repeats, ", not ", options.repeats);
  }
  if (options.stack_size > most_members) {
    fail("stack_size must be at most ", most_members, ", not ", options.stack_size,
         "; 0 lets the sweep choose");
  }
  if (options.train_longer && options.train_longer->epochs < 1) {
    fail("train_longer needs epochs: how many each trial is to have run in all");
  }
  if (goal.metric.empty() && options.train_longer && options.train_longer->best > 0) {
    fail("choosing the best to train longer needs a metric: set minimize or maximize");
  }
  if (options.time_limit && !(*options.time_limit > seconds::zero())) {
    fail("time_limit must be above 0; leave it unset for no limit");
  }
  check_search(options, supply, goal);
  return goal;
}

/// Throws `error` if they make no sense.
inline trade_terms checked_terms(const sweep_options& options, const config_supply& supply) {
  trade_terms terms;
  std::set<std::string> named{options.minimize + options.maximize};
  for (const bool maximize : {false, true}) {
    for (const std::string& metric : maximize ? options.also_maximize : options.also_minimize) {
      if (metric.empty() || !named.insert(metric).second)
        fail("the objective \"", metric, "\" is named twice, or has no name");
      terms.objectives.push_back({metric, maximize});
    }
    for (const auto& [metric, limit] : maximize ? options.at_least : options.at_most) {
      if (!std::isfinite(limit)) fail("the bound on \"", metric, "\" must be a finite number");
      terms.bounds.push_back({{metric, maximize}, limit});
    }
  }
  if (!terms.empty() && (named.contains("") || supply.evolution)) {
    fail(
        "further objectives and bounds need a metric in minimize or maximize, which chooses each "
        "trial's best epoch, and ",
        "are not for a population");
  }
  return terms;
}

/// A folder's records do not suit the run that wants it.
class DROVER_VISIBLE different_sweep : public error {
 public:
  different_sweep(const std::filesystem::path& dir, const std::string& reason)
      : error(concat(dir, " holds a different sweep: ", reason,
                     ". Choose another folder, or delete this one to start again")) {}
};

template <class... Parts>
[[noreturn]] void refuse_folder(const std::filesystem::path& dir, const Parts&... reason) {
  throw different_sweep(dir, concat(reason...));
}

/// Whether every trial has failed or done nothing.
inline bool holds_no_result(const history& known) {
  return std::ranges::all_of(known.trials(), [&](const auto& entry) {
    const auto& [number, trial] = entry;
    return known.status(number) == trial_status::failed ||
           (!known.finished(number) && trial.points.empty() && trial.planned == 0);
  });
}

/// Moves a sweep to another folder. The journal goes last, so that a kill leaves the old sweep to
/// be found and moved again. Throws `file_error`.
inline void move_sweep(const std::filesystem::path& dir, const std::filesystem::path& to) {
  make_folder(to);
  for (const char* name : {"trials", "snapshots", "logs", "tensorboard", "results.csv",
                           "report.html", best_file, targets_file, "journal"}) {
    if (std::rename((dir / name).c_str(), (to / name).c_str()) != 0 && errno != ENOENT) {
      fail_file("move", dir / name, errno);
    }
  }
}

/// The same to a new subfolder, which is returned.
inline std::filesystem::path move_sweep_aside(const std::filesystem::path& dir) {
  std::filesystem::path aside;
  for (int n = 1; aside.empty() || std::filesystem::exists(journal_folder(aside)); ++n) {
    aside = dir / concat("replaced-", n);
  }
  move_sweep(dir, aside);
  return aside;
}

/// Throws `different_sweep` unless every recorded run was of the same sweep as `now`.
inline void require_same_sweep(const std::filesystem::path& dir, const history& known,
                               const run_record& now, std::size_t repeats) {
  const auto same = [&](const std::string& what, const auto& was, const auto& is) {
    if (was != is) refuse_folder(dir, what, " was ", was, ", and is now ", is);
  };
  const auto text = [](const objective& goal) {
    return concat(goal.maximize ? "the highest \"" : "the lowest \"", goal.metric, '"');
  };
  for (const run_record& run : known.runs()) {
    const identity& old = run.sweep;
    same("its config type", old.config_type, now.sweep.config_type);
    same("what a trial returns", old.value_type, now.sweep.value_type);
    same("its seed", old.seed, now.sweep.seed);
    same("the count of arguments after the config", old.arguments.size(),
         now.sweep.arguments.size());
    for (std::size_t i = 0; i != old.arguments.size(); ++i) {
      same(concat("argument ", i + 1, " after the config"), old.arguments[i],
           now.sweep.arguments[i]);
      if (i >= run.argument_names.size()) continue;
      if (const auto found = renaming(concat("argument ", i + 1, " after the config"),
                                      run.argument_names[i], now.argument_names[i])) {
        refuse_folder(dir, *found);
      }
    }
    // A metric that nothing reported has chosen no model, so a misspelt one can be put right.
    const auto reports = [&](const auto& entry) {
      return run.goal.metric.empty() ? !entry.second.attempts.empty()
                                     : run.goal.latest(entry.second.points) != nullptr;
    };
    if (run.goal != now.goal && std::ranges::any_of(known.trials(), reports)) {
      same("its goal", text(run.goal), text(now.goal));
    }
  }
  for (const std::size_t first : known.configs()) {
    same("its count of repeats", known[first].definition->repeats, repeats);
  }
}

/// Throws `different_sweep` if a recorded config has other fixed settings than the search gives.
inline void require_same_base(const std::filesystem::path& dir, const history& known,
                              const config_supply& supply) {
  for (const std::size_t first : known.configs()) {
    const json& config = known[first].definition->config;
    if (const std::optional<json> now = supply.on_present_base(config)) {
      refuse_folder(dir, "its trial ", first, ", ", config.dump(), ", would now be ", now->dump(),
                    ". The fields that are not searched cannot be changed");
    }
  }
}

/// Numbers a list of configs. A recorded trial keeps its number wherever it is in the list, and
/// the rest take the free numbers in order. Copies of the program agree on them without talking,
/// however many of them each has seen recorded. Throws `different_sweep` if a recorded trial is not
/// in the list.
inline std::vector<trial_record> number_configs(const std::filesystem::path& dir,
                                                const history& known,
                                                const std::vector<json>& configs,
                                                std::size_t repeats) {
  std::map<std::pair<std::string, std::size_t>, std::size_t> recorded;
  for (const std::size_t first : known.configs()) {
    const trial_record& was = *known[first].definition;
    if (!was.parent) recorded[{was.config.dump(), was.copy}] = first;
  }
  std::vector<trial_record> listed;
  std::map<std::string, std::size_t> copies;
  std::size_t free = 0;
  for (const json& config : configs) {
    const std::string text = config.dump();
    const std::size_t copy = copies[text]++;
    const auto found = recorded.extract({text, copy});
    while (known.defines(free)) free += repeats;
    const std::size_t first = found ? found.mapped() : std::exchange(free, free + repeats);
    listed.push_back({.trial = first, .config = config, .copy = copy, .repeats = repeats});
  }
  if (!recorded.empty()) {
    const auto& [config, number] = *recorded.begin();
    refuse_folder(dir, "its trial ", number, ", ", config.first,
                  ", is not among the configs given. Configs can be added, but not changed or "
                  "removed");
  }
  return listed;
}

/// The same for a config wherever it is in the list and whichever copy runs it.
inline std::uint64_t trial_seed(std::uint64_t sweep_seed, const trial_record& trial,
                                std::size_t repeat) {
  digest hash = digest().add(concat(sweep_seed, ' ', trial.copy, ' ', trial.config.dump()));
  if (repeat > 0) hash.add(concat(" repeat ", repeat));
  return hash.value();
}

}  // namespace drover::detail::trials
