#pragma once

#include <cstdint>

namespace drover {

/// The whole state of a queue: how far its consumer has come.
struct queue_position {
  /// The epoch of the latest loop or `seek`, from 0.
  std::int64_t epoch = 0;
  /// The batches of that epoch that were handed out, which is all of them once it has ended.
  std::int64_t batches = 0;

  friend bool operator==(const queue_position&, const queue_position&) = default;
};

}  // namespace drover
