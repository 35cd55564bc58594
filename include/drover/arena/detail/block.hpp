#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>
#include <utility>

#include <drover/arena/detail/segment.hpp>
#include <drover/os/error.hpp>
#include <drover/os/mapping.hpp>
#include <drover/os/memory_file.hpp>

namespace drover::detail {

/// The storage of one tensor: a range of a segment. Thread-safe.
///
/// It is read through the segment's read-only mapping and written through a `window` that covers
/// this range alone, so that a stray write faults instead of landing in a neighbour.
class block : public std::enable_shared_from_this<block> {
 public:
  class window;

  /// `lease` is whatever keeps the range from being reused; the block holds it until it dies.
  block(std::shared_ptr<segment> home, std::size_t offset, std::size_t size,
        std::shared_ptr<void> lease) noexcept
      : lease_(std::move(lease)), home_(std::move(home)), offset_(offset), size_(size) {}

  [[nodiscard]] const std::shared_ptr<segment>& home() const noexcept { return home_; }
  [[nodiscard]] std::size_t offset() const noexcept { return offset_; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] const std::byte* data() const { return home_->data() + offset_; }
  [[nodiscard]] bool frozen() const noexcept { return frozen_; }

  /// This process's writable mapping of the block, which all its writers share.
  [[nodiscard]] std::shared_ptr<window> open_window();

  /// Counts a writer outside this process, and keeps the block alive, while the result lives.
  [[nodiscard]] std::shared_ptr<block> lend_for_writing() {
    const std::scoped_lock lock(mutex_);
    require_writable();
    ++outside_writers_;
    return {this, [keep = shared_from_this()](block* lent) mutable {
              --lent->outside_writers_;
              keep.reset();
            }};
  }

  /// Records that there may be writers that this process cannot count, so it may never freeze.
  void share_beyond_count() noexcept { uncounted_writers_ = true; }

  /// Ends all writing, for good. Throws `error` if another process could still write.
  void freeze();

  void require_writable() const {
    if (frozen_) fail("this tensor is frozen; read it through the result of freeze()");
  }

 private:
  std::shared_ptr<void> lease_;
  std::shared_ptr<segment> home_;
  std::size_t offset_;
  std::size_t size_;
  std::mutex mutex_;
  std::weak_ptr<window> window_;
  std::atomic<bool> frozen_{false};
  std::atomic<bool> uncounted_writers_{false};
  std::atomic<int> outside_writers_{0};
};

class block::window {
 public:
  explicit window(std::shared_ptr<block> target)
      : target_(std::move(target)),
        pages_(target_->home()->fd(), target_->offset(), target_->size(), access::read_write) {}

  [[nodiscard]] const std::shared_ptr<block>& target() const noexcept { return target_; }
  [[nodiscard]] const mapping& pages() const noexcept { return pages_; }

 private:
  std::shared_ptr<block> target_;
  mapping pages_;
};

inline std::shared_ptr<block::window> block::open_window() {
  const std::scoped_lock lock(mutex_);
  require_writable();
  auto open = window_.lock();
  if (!open) window_ = open = std::make_shared<window>(shared_from_this());
  return open;
}

inline void block::freeze() {
  const std::scoped_lock lock(mutex_);
  if (frozen_) return;
  if (uncounted_writers_) {
    fail("cannot freeze a tensor that the parent shares for writing; freeze it in the parent");
  }
  if (outside_writers_ > 0) {
    fail("cannot freeze a tensor that a task can still write; wait for those tasks first");
  }
  if (const auto open = window_.lock()) open->pages().protect();
  if (home_->use() == segment::usage::one_tensor) seal_against_writes(home_->fd());
  frozen_ = true;
}

}  // namespace drover::detail
