#pragma once

#include <algorithm>
#include <chrono>

#include <drover/pool/options.hpp>

namespace drover::detail {

/// Time during which this process was awake. It must be read every `tick` while it matters; a
/// longer gap means Ctrl-Z, a debugger or a frozen cgroup, which no task should be charged for.
class run_clock {
 public:
  static constexpr seconds tick{0.1};

  seconds now() {
    const auto real = std::chrono::steady_clock::now();
    elapsed_ += std::min<seconds>(real - last_, 3 * tick);
    last_ = real;
    return elapsed_;
  }

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
  seconds elapsed_{};
};

}  // namespace drover::detail
