#pragma once

// What a trial and its training code tell each other, with no reference between them.

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>

#include <drover/os/this_process.hpp>

namespace drover::detail::trials {

struct DROVER_VISIBLE extra_epoch {
  std::atomic<bool> running{false};
};

/// Whether this process is in an epoch that `train_longer` has added to a trial.
inline std::atomic<bool>& in_extra_epoch() { return process_wide<extra_epoch>().running; }

/// Why such an epoch is refused.
inline constexpr const char* rate_has_run_out =
    "this trial cannot train for longer, since its schedule has brought the learning rate to 0. "
    "It keeps its score. Remove train_longer, or set a rate for the later epochs in the function";

/// How the training steps of this thread's trial have run.
struct step_tally {
  std::int64_t lead = 0;  ///< of the compiled or replayed over the others
  std::string compiled;   ///< what `describe` said of the first of each
  std::string other;

  std::map<std::size_t, std::string> stacked;  ///< the same of a stack's members, by their trials

  [[nodiscard]] const std::string& of(std::size_t trial) const {
    if (stacked.contains(trial)) return stacked.at(trial);
    return lead > 0 ? compiled : other;
  }
};

DROVER_VISIBLE inline step_tally& steps_so_far() {
  thread_local step_tally tally;
  return tally;
}

template <class Describe>
void note_step(bool compiled, Describe describe) {
  step_tally& tally = steps_so_far();
  tally.lead += compiled ? 1 : -1;
  std::string& words = compiled ? tally.compiled : tally.other;
  if (words.empty()) words = describe();
}

}  // namespace drover::detail::trials
