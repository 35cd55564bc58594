#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include <drover/pool/options.hpp>

namespace drover {

/// Asynchronous successive halving. A trial is judged after `first_rung` epochs, and again each
/// time that it has run `reduction` times as many. It goes on if it is among the best one in
/// `reduction` of the trials that have come that far.
struct asha {
  int first_rung = 1;  ///< the count of epochs after which a trial is first judged
  int reduction = 3;   ///< about one in this many goes on from each rung
};

/// One of `count` processes that divide a sweep's trials among them.
struct shard {
  /// Which shard this is, from 0.
  std::int64_t index = 0;
  /// How many there are.
  std::int64_t count = 1;

  friend bool operator==(const shard&, const shard&) = default;
};

/// More epochs for trials that have finished. They go on from their checkpoints.
struct train_longer {
  /// How many each is to have run in all.
  int epochs = 0;
  /// Continues only this many of the best configs, even if ASHA had stopped them. Zero continues
  /// every one that was not pruned.
  std::size_t best = 0;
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
  /// Unset, it comes from DROVER_SHARD ("2/8") or from Slurm, and is otherwise the whole sweep.
  std::optional<drover::shard> shard{};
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
};

}  // namespace drover
