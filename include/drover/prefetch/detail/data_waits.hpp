#pragma once

#include <atomic>
#include <cstdint>

#include <drover/os/linkage.hpp>

namespace drover::detail {

/// `queue_stats::consumer_wait`, summed over every queue that this process has had. Reach it
/// through `process_wide`. A wait is added when it ends.
struct DROVER_VISIBLE data_waits {
  std::atomic<std::int64_t> nanoseconds{0};
};

}  // namespace drover::detail
