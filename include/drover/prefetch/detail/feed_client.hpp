#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include <drover/generator.hpp>
#include <drover/os/linkage.hpp>
#include <drover/prefetch/detail/cell_cache.hpp>
#include <drover/prefetch/detail/recipe.hpp>
#include <drover/prefetch/shared_feed.hpp>

namespace drover::detail {

/// What decides a queue's batches, beside its seed, its order and its data.
struct queue_identity {
  std::string settings{};        ///< its type, and whatever its parts show of themselves
  bool can_read_source = false;  ///< whether the source is drover's own, and so cheap to compare
  bool needs_label = false;      ///< whether only the user can say what its other settings are
};

/// One queue's use of a feed. Thread-safe.
///
/// Queues in lockstep all miss the same batch, so the first claims it, and the others make the
/// ones after it meanwhile. A claim is only advice: whoever tires of waiting makes the batch too.
class feed_client final : public batch_cache {
 public:
  DROVER_RUNTIME feed_client(const shared_feed& feed, queue_identity identity);

  DROVER_RUNTIME host_batch get(const recipe& steps, const epoch_plan& plan, std::int64_t index,
                                const std::shared_ptr<std::byte>& slot,
                                recipe::reader& read) override;

 private:
  using clock = std::chrono::steady_clock;

  static constexpr std::size_t most_ahead = 8;
  /// Long enough for a claimant that has lost its CPU to get it back.
  static constexpr std::chrono::milliseconds time_slice{10};

  /// What one thread makes batches with.
  struct job {
    const recipe* steps;
    const epoch_plan* plan;
    const std::shared_ptr<std::byte>* slot;
    recipe::reader* read;
  };

  /// Names the queue's stream of batches. The name includes a first batch, which shows most of what
  /// a label has left out.
  DROVER_RUNTIME void introduce(const job& work) noexcept;

  /// Consecutive batches, across epochs too, lie side by side. Each stream starts somewhere else.
  [[nodiscard]] DROVER_RUNTIME cell_cache::address locate(const epoch_plan& plan,
                                                          std::int64_t index) const;

  static std::uint32_t claim_mark(cell_cache::address at) noexcept {
    return static_cast<std::uint32_t>(at.tag) | 1U;
  }

  /// True if nobody else has made the batch or is making it.
  [[nodiscard]] DROVER_RUNTIME bool try_claim(cell_cache::address at) const noexcept;

  DROVER_RUNTIME void release(cell_cache::address at) const noexcept;

  DROVER_RUNTIME void await(cell_cache::address at) const noexcept;

  /// Makes unclaimed batches after `index`, until that one has arrived.
  DROVER_RUNTIME void help_ahead(const job& work, std::int64_t index) const noexcept;

  [[nodiscard]] DROVER_RUNTIME host_batch make(const job& work, std::int64_t index) const;

  [[nodiscard]] DROVER_RUNTIME host_batch make_for_all(const job& work, std::int64_t index) const;

  cell_cache cache_;
  queue_identity identity_;
  std::string label_;
  std::once_flag introduced_;
  std::optional<generator> stream_;  // empty if the queue cannot share
  clock::duration patience_{};
};

}  // namespace drover::detail

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/prefetch/detail/impl/feed_client.ipp>
#endif
