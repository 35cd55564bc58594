#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <drover/pool/options.hpp>
#include <drover/sweep/results.hpp>

namespace drover {

/// Asynchronous successive halving. A trial is judged after `first_rung` epochs, and again each
/// time that it has run `reduction` times as many. It goes on if it is among the best one in
/// `reduction` of the trials that have come that far.
struct asha {
  int first_rung = 1;  ///< the count of epochs after which a trial is first judged
  int reduction = 3;   ///< about one in this many goes on from each rung
};

/// More epochs for trials that have finished. They go on from their checkpoints.
struct train_longer {
  /// How many each is to have run in all.
  int epochs = 0;
  /// Continues only this many of the best configs, even if ASHA had stopped them. Zero continues
  /// every one that was not pruned.
  std::size_t best = 0;
};

/// A report or the end of a trial, for `sweep_options::on_report` and `on_end`.
struct trial_event {
  /// The trial's number.
  std::size_t trial = 0;
  /// Which of its config's repeats it is.
  int repeat = 0;
  /// The config's settings as text, by their names in results.csv.
  std::map<std::string, std::string> config{};
  /// That of the report, or else the sweep's own.
  std::string metric{};
  /// The report's value, or else the trial's score. It is NaN if there is none.
  double value = 0;
  /// After how many epochs.
  int epochs = 0;
  /// It is `unfinished` in a report.
  trial_status status = trial_status::unfinished;
};

/// How a sweep ranks, prunes and runs its trials.
struct sweep_options {
  /// Holds all that the sweep writes. A sweep that is already there is continued.
  std::filesystem::path dir{};
  /// The metric that ranks the trials, if less of it is better. Pruning needs a metric.
  std::string minimize{};
  /// The same if more is better. Set at most one of the two.
  std::string maximize{};
  /// Ends the trials that are behind the others.
  std::optional<drover::asha> asha{};
  /// Ends a trial whose metric has not improved for this many epochs. Zero never does.
  int patience = 0;
  /// Each trial's seed derives from this and its config.
  std::uint64_t seed = 0;
  /// Every trial's timeout, retries and memory. It may not set a name, seed or log.
  task_options task{};
  /// Leaves out the progress and the summary, which go to standard error.
  bool quiet = false;
  /// Runs each config this many times, up to 1,000, each with its own seed and `trial::repeat()`.
  /// Configs are then ranked, pruned and told to the search by the mean.
  int repeats = 1;
  /// Takes effect once every trial has ended, in this run or an earlier one.
  std::optional<drover::train_longer> train_longer{};
  /// For a function that takes a `trial_group`: the most trials in one, up to 4,096. Zero lets the
  /// sweep choose. It may differ from one run of a folder to the next.
  std::size_t stack_size = 0;
  /// Ends the sweep once it has run for this long, in this run and earlier ones together. Running
  /// trials save and stop, and the sweep counts as finished. A larger limit continues it.
  std::optional<seconds> time_limit{};
  /// Further objectives, of which less is better. A trial's values are those that it reported by
  /// the epoch of its score. The search and `asha` then go for the Pareto front.
  std::vector<std::string> also_minimize{};
  /// The same for those of which more is better.
  std::vector<std::string> also_maximize{};
  /// Bounds on metrics, by name. A config that breaks one ranks behind all that do not.
  std::map<std::string, double> at_most{};
  /// The same for lower bounds.
  std::map<std::string, double> at_least{};
  /// Hears of each report of this process's trials. Both callbacks run in order, on a thread of
  /// their own that no trial waits for. The sweep returns after the last. A `std::exception` from
  /// one is printed the first time, and ends nothing.
  std::function<void(const trial_event&)> on_report{};
  /// Hears of each of those trials that has finished or failed.
  std::function<void(const trial_event&)> on_end{};
};

}  // namespace drover
