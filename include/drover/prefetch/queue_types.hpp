#pragma once

// What a queue is given, and what it tells of itself.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>

namespace drover {

/// How a `prefetch_queue` forms its batches, and how far ahead it works.
struct queue_options {
  /// The samples in each batch. An epoch's last batch may have fewer.
  std::int64_t batch_size = 32;
  /// Short for passing the order `shuffled{}`.
  bool shuffle = false;
  /// Leaves out an epoch's last batch if it is short.
  bool drop_last = false;
  /// Decides every random choice, together with the epoch and a batch's index.
  std::uint64_t seed = 0;
  /// Producer threads. At 0 the consumer makes each batch when it asks for it. Unset, it is one
  /// less than the process's CPU budget or the worker's share of it, and at most 4.
  std::optional<int> threads{};
  /// How many batches may be prepared ahead. Unset, it is two for each thread and two more, or
  /// up to 16 if batches are small.
  std::optional<int> depth{};
};

/// The whole state of a queue: how far its consumer has come.
struct queue_position {
  /// The epoch of the latest loop or `seek`, from 0.
  std::int64_t epoch = 0;
  /// The batches of that epoch that were handed out, which is all of them once it has ended.
  std::int64_t batches = 0;

  friend bool operator==(const queue_position&, const queue_position&) = default;
};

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
