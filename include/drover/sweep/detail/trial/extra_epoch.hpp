#pragma once

#include <atomic>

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

}  // namespace drover::detail::trials
