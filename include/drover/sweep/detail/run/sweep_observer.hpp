#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>

#include <drover/pool/options.hpp>
#include <drover/pool/task_error.hpp>
#include <drover/sweep/detail/store/records.hpp>

namespace drover::detail::trials {

/// The trials that the pool has, each with its attempt if that is running.
using launched_trials = std::map<std::size_t, std::optional<attempt>>;

/// Shows a run, and decides nothing. Each call comes after the history has changed to match, unless
/// it says otherwise. One that throws ends the run.
class sweep_observer {
 public:
  sweep_observer() = default;
  sweep_observer(const sweep_observer&) = delete;
  sweep_observer& operator=(const sweep_observer&) = delete;
  virtual ~sweep_observer() = default;

  virtual void run_began() {}
  virtual void trial_progressed(const progress_record& /*news*/) {}
  /// The same, less the reports that a trial brings back from its checkpoint.
  virtual void trial_reported(const progress_record& /*news*/) {}
  /// Before the end is recorded: no later run looks again at a trial that has finished.
  virtual void trial_ending(const end_record& /*end*/) {}
  virtual void trial_ended(std::size_t /*number*/) {}
  /// The history now has every copy's trials, and no other copy is writing the reports.
  virtual void run_ended(const std::string& /*summary*/) {}

  /// How often it wants `tick`, if at all.
  [[nodiscard]] virtual std::optional<seconds> period() const { return std::nullopt; }
  virtual void tick(const launched_trials& /*launched*/) {}
};

}  // namespace drover::detail::trials
