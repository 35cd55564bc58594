#pragma once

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

}  // namespace drover
