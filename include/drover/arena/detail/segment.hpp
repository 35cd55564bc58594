#pragma once

#include <cstddef>
#include <functional>
#include <mutex>
#include <utility>
#include <vector>

#include <drover/os/descriptor.hpp>
#include <drover/os/mapping.hpp>

namespace drover::detail {

/// A file, in memory or on disk, that holds tensors. However many it holds, it costs a process
/// one descriptor and one read-only mapping. Thread-safe.
class segment {
 public:
  /// A segment made for one tensor is sealed when that tensor is frozen.
  enum class usage : bool { many_tensors, one_tensor };

  segment(unique_fd file, std::size_t size, usage use = usage::many_tensors) noexcept
      : file_(std::move(file)), size_(size), use_(use) {}
  segment(const segment&) = delete;
  segment& operator=(const segment&) = delete;
  ~segment() {
    for (const auto& observer : observers_) observer();
  }

  [[nodiscard]] int fd() const noexcept { return file_.get(); }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] usage use() const noexcept { return use_; }

  /// The whole file, read-only, mapped on first use.
  [[nodiscard]] const std::byte* data() {
    const std::scoped_lock lock(mutex_);
    if (view_.data() == nullptr) view_ = mapping(fd(), 0, size_, access::read_only);
    return view_.data();
  }

  /// Calls `observer`, which must not throw, on whichever thread destroys the segment.
  void when_destroyed(std::function<void()> observer) {
    const std::scoped_lock lock(mutex_);
    observers_.push_back(std::move(observer));
  }

 private:
  unique_fd file_;
  std::size_t size_;
  usage use_;
  std::mutex mutex_;
  mapping view_;
  std::vector<std::function<void()>> observers_;
};

}  // namespace drover::detail
