#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include <drover/arena/arena.hpp>
#include <drover/os/error.hpp>
#include <drover/pool/codec.hpp>
#include <drover/prefetch/detail/cell_cache.hpp>

namespace drover {

namespace detail {
class feed_client;
}

/// How large a `shared_feed` is.
struct feed_options {
  /// The shared memory to take. Queues share while they are fewer batches apart than it holds.
  std::size_t bytes = std::size_t{64} << 20U;
};

/// Totals over every queue that has used a feed.
struct feed_stats {
  /// Batches that queues got, prefetched ones included.
  std::int64_t served = 0;
  /// Batches that they made to get them.
  std::int64_t made = 0;
};

/// A cache through which prefetch queues in any processes share the making of their batches. Pass
/// it to tasks like any argument, and to each queue after its options. A queue gives the same
/// batches with it as without, each in memory of its own. Every member is thread-safe.
///
/// Queues share a batch if they have the same type, settings, data, seed and label, and drew the
/// same samples for it. To compare a source of drover's, each reads it through before its first
/// batch; the data must not change after that.
class shared_feed {
 public:
  /// Throws `out_of_memory`, or `error` if `options.bytes` is too few to hold anything.
  explicit shared_feed(const arena& memory, feed_options options = {})
      : cache_(detail::cell_cache::create(memory, checked(options.bytes))) {}

  /// The same feed, for queues that share only with others of this label. A queue needs one
  /// to share at all if your own source or transform has members or captures: put their values in
  /// it.
  [[nodiscard]] shared_feed labelled(std::string_view label) const {
    return {cache_, detail::concat(label_, label.size(), ':', label)};
  }

  /// How much has been shared so far, in all processes.
  [[nodiscard]] feed_stats stats() const noexcept {
    return {.served = cache_.totals().served, .made = cache_.totals().made};
  }

 private:
  friend detail::feed_client;
  friend codec<shared_feed>;

  shared_feed(detail::cell_cache cache, std::string label)
      : cache_(std::move(cache)), label_(std::move(label)) {}

  static std::size_t checked(std::size_t bytes) {
    if (bytes < detail::cell_cache::smallest()) {
      detail::fail("a feed needs at least ", detail::cell_cache::smallest(), " bytes, not ", bytes,
                   "; give it room for a few dozen batches");
    }
    return bytes;
  }

  detail::cell_cache cache_;
  std::string label_;
};

/// @private Lets a feed be a task's argument.
template <>
struct codec<shared_feed> {
  using parts = std::pair<writable_tensor, std::string>;
  static parts encode(const shared_feed& feed) { return {feed.cache_.storage(), feed.label_}; }
  static shared_feed decode(parts both) {
    return {detail::cell_cache(std::move(both.first)), std::move(both.second)};
  }
};

}  // namespace drover
