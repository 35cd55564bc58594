#pragma once

#include <atomic>
#include <cstdint>

#include <drover/os/error.hpp>

namespace drover::detail {

/// The waits of `queue_stats`, summed over every queue that this process has had. Reach it through
/// `process_wide`. A wait is added when it ends.
struct DROVER_VISIBLE data_waits {
  std::atomic<std::int64_t> consumer_nanoseconds{0};
  std::atomic<std::int64_t> producer_nanoseconds{0};
};

}  // namespace drover::detail
