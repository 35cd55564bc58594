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
  /// Batches that needed memory of their own because the consumer still held every slot of the
  /// ring, the memory that the queue reuses for its batches.
  std::int64_t extra_batches = 0;
  /// The size of that ring.
  std::size_t ring_bytes = 0;
  /// How much of the ring is pinned for copies to a device.
  std::size_t pinned_bytes = 0;
  /// How many producer threads the queue uses.
  int threads = 0;
};

}  // namespace drover
