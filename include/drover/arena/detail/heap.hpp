#pragma once

#include <sys/types.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <iterator>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <utility>

#include <drover/arena/detail/block.hpp>
#include <drover/arena/detail/segment.hpp>
#include <drover/os/mapping.hpp>
#include <drover/os/memory_file.hpp>
#include <drover/os/on_release.hpp>
#include <drover/os/this_process.hpp>

namespace drover::detail {

/// The unused parts of `[0, size)`: best fit, with neighbours merged. Logarithmic time.
class free_ranges {
 public:
  explicit free_ranges(std::size_t size) { insert(0, size); }

  /// The offset of `size` bytes, now in use; empty if no gap is large enough.
  std::optional<std::size_t> take(std::size_t size) {
    const auto fit = by_size_.lower_bound({size, 0});
    if (fit == by_size_.end()) return std::nullopt;
    const auto [gap, offset] = *fit;
    erase(by_offset_.find(offset));
    if (gap > size) insert(offset + size, gap - size);
    return offset;
  }

  void give_back(std::size_t offset, std::size_t size) {
    if (const auto next = by_offset_.find(offset + size); next != by_offset_.end()) {
      size += next->second;
      erase(next);
    }
    if (const auto next = by_offset_.lower_bound(offset); next != by_offset_.begin()) {
      const auto previous = std::prev(next);
      if (previous->first + previous->second == offset) {
        offset = previous->first;
        size += previous->second;
        erase(previous);
      }
    }
    insert(offset, size);
  }

 private:
  void insert(std::size_t offset, std::size_t size) {
    by_offset_.emplace(offset, size);
    by_size_.emplace(size, offset);
  }

  void erase(std::map<std::size_t, std::size_t>::iterator gap) {
    by_size_.erase({gap->second, gap->first});
    by_offset_.erase(gap);
  }

  std::map<std::size_t, std::size_t> by_offset_;
  std::set<std::pair<std::size_t, std::size_t>> by_size_;
};

/// Where an arena gets address ranges: a `heap`, or in a worker the parent's. Thread-safe.
class DROVER_VISIBLE block_source {
 public:
  block_source() = default;
  block_source(const block_source&) = delete;
  block_source& operator=(const block_source&) = delete;
  virtual ~block_source() = default;

  /// A block of `size` bytes, a multiple of the page size, that holds `charge` for as long as it
  /// lives. It has no pages yet and reads as zeros.
  virtual std::shared_ptr<block> grant(std::size_t size, std::shared_ptr<void> charge) = 0;
};

/// Hands out ranges of a few sparse segments, and gives the first large tensors a segment each,
/// which can be sealed. Either way, descriptors do not grow with the number of tensors.
class heap final : public block_source, public std::enable_shared_from_this<heap> {
 public:
  static constexpr std::size_t large_tensor = std::size_t{32} << 20U;
  static constexpr int max_own_segments = 8;

  std::shared_ptr<block> grant(std::size_t size, std::shared_ptr<void> charge) override {
    const std::scoped_lock lock(mutex_);
    if (size >= large_tensor && own_segments_ < max_own_segments) {
      auto home = std::make_shared<segment>(make_memory_file(label, size), size,
                                            segment::usage::one_tensor);
      ++own_segments_;
      return std::make_shared<block>(
          std::move(home), 0, size,
          on_release(
              [self = shared_from_this(), held = std::move(charge)] { --self->own_segments_; }));
    }
    for (auto at = regions_.begin();; ++at) {
      if (at == regions_.end()) at = add_region(size);
      if (const auto offset = at->gaps.take(size)) {
        return std::make_shared<block>(
            at->home, *offset, size,
            on_release([self = shared_from_this(), at, start = *offset, size,
                        held = std::move(charge)] { self->reclaim(*at, start, size); }));
      }
    }
  }

  /// False in a forked copy of the process, whose bookkeeping describes another's memory.
  [[nodiscard]] bool belongs_here() const noexcept { return owner_ == ::getpid(); }

 private:
  static constexpr const char* label = "drover-arena";

  struct region {
    std::shared_ptr<segment> home;
    free_ranges gaps;
  };

  std::list<region>::iterator add_region(std::size_t at_least) {
    const std::size_t allowed = file_size_limit() / page_size() * page_size();
    const std::size_t size = std::max(at_least, std::min(next_region_size_, allowed));
    auto home = std::make_shared<segment>(make_memory_file(label, size), size);
    next_region_size_ = size * 2;
    return regions_.insert(regions_.end(), {.home = std::move(home), .gaps = free_ranges(size)});
  }

  void reclaim(region& from, std::size_t offset, std::size_t size) {
    if (!belongs_here() || !release_pages(from.home->fd(), offset, size)) return;
    const std::scoped_lock lock(mutex_);
    from.gaps.give_back(offset, size);
  }

  pid_t owner_ = ::getpid();
  std::mutex mutex_;
  std::list<region> regions_;
  std::size_t next_region_size_ = std::size_t{256} << 20U;
  std::atomic<int> own_segments_{0};
};

/// Chooses the source that all arenas of this process share.
class DROVER_VISIBLE block_sources {
 public:
  /// The heap lives, and holds descriptors, only while an arena or a tensor needs it.
  std::shared_ptr<block_source> current() {
    const std::scoped_lock lock(mutex_);
    if (replacement_) return replacement_;
    auto local = local_.lock();
    if (!local || !local->belongs_here()) local_ = local = std::make_shared<heap>();
    return local;
  }

  void replace(std::shared_ptr<block_source> source) {
    const std::scoped_lock lock(mutex_);
    replacement_ = std::move(source);
  }

 private:
  std::mutex mutex_;
  std::shared_ptr<block_source> replacement_;
  std::weak_ptr<heap> local_;
};

}  // namespace drover::detail
