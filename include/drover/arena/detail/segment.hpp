#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include <drover/io/file_error.hpp>
#include <drover/os/descriptor.hpp>
#include <drover/os/file_location.hpp>
#include <drover/os/mapping.hpp>

namespace drover::detail {

/// A file, in memory or on disk, that holds tensors. However many it holds, it costs a process
/// at most one descriptor, and one read-only mapping. Thread-safe.
class segment {
 public:
  /// A segment made for one tensor is sealed when that tensor is frozen.
  enum class usage : bool { many_tensors, one_tensor };

  segment(unique_fd file, std::size_t size, usage use = usage::many_tensors) noexcept
      : file_(std::move(file)), size_(size), use_(use) {}
  /// A file on disk that is mapped already.
  segment(unique_fd file, mapping whole) noexcept
      : file_(std::move(file)), size_(whole.size()), view_(std::move(whole)) {}
  /// A file on disk with no descriptor. Unless it is mapped already, it is opened on first use.
  segment(file_location where, std::size_t size, mapping whole = {}) noexcept
      : location_(std::move(where)), size_(size), view_(std::move(whole)) {}
  segment(const segment&) = delete;
  segment& operator=(const segment&) = delete;
  ~segment() {
    for (const auto& [key, observer] : observers_) observer();
  }

  /// A segment has either a descriptor or a location.
  [[nodiscard]] int fd() const noexcept { return file_.get(); }
  [[nodiscard]] const std::optional<file_location>& location() const noexcept { return location_; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] usage use() const noexcept { return use_; }

  /// The whole file, read-only, mapped on first use.
  [[nodiscard]] const std::byte* data() {
    const std::scoped_lock lock(mutex_);
    if (view_.data() == nullptr) {
      view_ = mapping(location_ ? open_again().get() : fd(), 0, size_, access::read_only);
    }
    return view_.data();
  }

  /// Calls `observer`, which must not throw, on whichever thread destroys the segment.
  /// Each `key` has one observer, which may be dropped once the key has expired.
  void when_destroyed(std::weak_ptr<void> key, std::function<void()> observer) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(observers_, [](const auto& entry) { return entry.first.expired(); });
    observers_[std::move(key)] = std::move(observer);
  }

 private:
  [[nodiscard]] unique_fd open_again() const {
    if (unique_fd file = reopen(*location_)) return file;
    throw file_error("map", location_->path,
                     "it was moved, deleted or replaced after the parent mapped it, which had too "
                     "many files mapped to hold this one open. Leave it in place while tasks use "
                     "it, or raise `ulimit -n` to twice the number of files");
  }

  unique_fd file_;
  std::optional<file_location> location_;
  std::size_t size_;
  usage use_ = usage::many_tensors;
  std::mutex mutex_;
  mapping view_;
  std::map<std::weak_ptr<void>, std::function<void()>, std::owner_less<>> observers_;
};

}  // namespace drover::detail
