#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

namespace drover {

/// Totals over a queue's life.
struct queue_stats {
  /// Batches handed to the consumer.
  std::int64_t batches = 0;
  /// Time that the consumer spent waiting for batches, or making them itself.
  std::chrono::nanoseconds consumer_wait{};
  /// Time that producers spent waiting for the consumer during a pass, summed over threads.
  std::chrono::nanoseconds producer_wait{};
  /// Batches that needed memory of their own because the ring's slots were all kept.
  std::int64_t extra_batches = 0;
  /// The size of the ring, and how much of it is pinned for a device.
  std::size_t ring_bytes = 0;
  std::size_t pinned_bytes = 0;
  int threads = 0;
};

}  // namespace drover
