#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <filesystem>
#include <string>
#include <utility>

#include <drover/io/file_error.hpp>
#include <drover/os/descriptor.hpp>
#include <drover/sweep/detail/store/journal_line.hpp>

namespace drover::detail::trials {

/// Appends to the journal of one shard, whose lock the caller holds. The file is untouched until
/// the first `flush`. Failures throw `file_error`.
class journal_writer {
 public:
  /// Whatever follows the first `whole_bytes` is a torn line, and is cut off.
  journal_writer(std::filesystem::path path, std::size_t whole_bytes,
                 std::size_t longest_line = max_line_bytes)
      : path_(std::move(path)), whole_bytes_(whole_bytes), longest_line_(longest_line) {}

  /// The record reaches the file with the next `flush`.
  void append(const record& entry) {
    pending_ += about_file("write", path_, [&] { return journal_line(entry, longest_line_); });
  }

  /// After this, a kill loses nothing.
  void flush() {
    if (pending_.empty()) return;
    if (!file_) {
      file_ = unique_fd(::open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
      check(file_ && ::ftruncate(file_.get(), static_cast<off_t>(whole_bytes_)) == 0);
    }
    check(write_all(file_.get(), pending_));
    pending_.clear();
    unsynced_ = true;
  }

  /// After this, a power cut loses nothing and other machines see everything.
  void sync() {
    flush();
    if (std::exchange(unsynced_, false)) {
      check(uninterrupted([&] { return ::fdatasync(file_.get()); }) == 0);
    }
  }

 private:
  void check(bool succeeded) const {
    if (!succeeded) fail_file("write", path_, errno);
  }

  std::filesystem::path path_;
  std::size_t whole_bytes_;
  std::size_t longest_line_;
  unique_fd file_;
  std::string pending_;
  bool unsynced_ = false;
};

}  // namespace drover::detail::trials
