#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>

#include <drover/os/linkage.hpp>
#include <drover/os/this_process.hpp>

namespace drover::detail {

class block_window;
class segment;

/// The storage of one tensor: a range of a segment. Thread-safe.
///
/// It is read through the segment's read-only mapping and written through a `block_window`.
class block : public std::enable_shared_from_this<block> {
 public:
  /// `lease` is whatever keeps the range from being reused. It is held until the block is gone,
  /// here and in every child that was forked meanwhile.
  DROVER_RUNTIME block(std::shared_ptr<segment> home, std::size_t offset, std::size_t size,
                       std::shared_ptr<void> lease);
  block(const block&) = delete;
  block& operator=(const block&) = delete;
  DROVER_RUNTIME ~block();

  [[nodiscard]] const std::shared_ptr<segment>& home() const noexcept { return home_; }
  [[nodiscard]] std::size_t offset() const noexcept { return offset_; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] DROVER_RUNTIME const std::byte* data() const;
  [[nodiscard]] bool frozen() const noexcept { return frozen_; }

  /// This process's writable mapping of the block, which all its writers share.
  [[nodiscard]] DROVER_RUNTIME std::shared_ptr<block_window> open_window();

  /// Counts a writer outside this process, and keeps the block alive, while the result lives.
  [[nodiscard]] DROVER_RUNTIME std::shared_ptr<block> lend_for_writing();

  /// Records that there may be writers that this process cannot count, so it may never freeze.
  void share_beyond_count() noexcept { uncounted_writers_ = true; }

  /// Ends all writing, for good. Throws `error` if another process could still write.
  DROVER_RUNTIME void freeze();

  DROVER_RUNTIME void require_writable() const;

 private:
  std::shared_ptr<void> lease_;
  std::shared_ptr<segment> home_;
  std::size_t offset_;
  std::size_t size_;
  std::uint64_t number_;  // among the memory that forked children can read
  home_process made_in_;
  std::mutex mutex_;
  std::weak_ptr<block_window> window_;
  std::atomic<bool> frozen_{false};
  std::atomic<bool> uncounted_writers_{false};
  std::atomic<int> outside_writers_{0};
};

}  // namespace drover::detail

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/arena/detail/impl/block.ipp>
#endif
