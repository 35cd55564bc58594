#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <filesystem>

#include <drover/io/file_error.hpp>
#include <drover/os/descriptor.hpp>
#include <drover/os/forked_children.hpp>
#include <drover/os/home_process.hpp>
#include <drover/sweep/detail/store/records.hpp>
#include <drover/sweep/detail/store/sharding.hpp>

namespace drover::detail::trials {

/// One shard's claim on a folder. The kernel holds it, so it ends with the process.
///
/// Shard `i` of `n` locks byte `n * most_shards + i` of an empty file. So any lock outside the
/// range of `n` belongs to a run that divides the trials differently. Byte 0 is the turn.
class folder_lock {
 public:
  /// Throws `error` if a live run would run some of the same trials. It starts with the turn.
  folder_lock(const std::filesystem::path& dir, const checked_shard& part)
      : path_(std::filesystem::absolute(dir) / "lock") {
    make_folder(dir);
    file_ = unique_fd(::open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
    if (!file_ || ::fstat(file_.get(), &identity_) != 0) fail_file("open", path_, errno);
    take_turn();
    const std::size_t first = part.count * most_shards;
    if (!control(F_OFD_SETLK, first + part.index, 1)) {
      fail("another process is running ",
           part.count > 1 ? concat("shard ", part.index, " of ") : "", "the sweep in ", dir,
           ". Wait for it to end, or choose another folder");
    }
    if (!control(F_OFD_GETLK, 1, first - 1) || !control(F_OFD_GETLK, first + most_shards, 0)) {
      fail("another process is running the sweep in ", dir, " with a shard count other than ",
           part.count, ". Wait for it to end, or choose another folder");
    }
    process_wide<forked_children>().withhold(file_.get());  // a copy would keep the claim alive
  }
  folder_lock(const folder_lock&) = delete;
  folder_lock& operator=(const folder_lock&) = delete;
  ~folder_lock() {
    if (!home_.is_here()) {
      static_cast<void>(file_.release());  // the fork closed it
      return;
    }
    unlock(0, 0);
    process_wide<forked_children>().share_again(file_.get());
  }

  /// Waits until no other shard is entering the folder or writing the reports, and keeps them from
  /// both until `end_turn`.
  void take_turn() const { static_cast<void>(control(F_OFD_SETLKW, 0, 1)); }
  void end_turn() const noexcept { unlock(0, 1); }

  /// Whether no other shard is running.
  [[nodiscard]] bool is_alone() const { return control(F_OFD_GETLK, 1, 0); }

  /// Throws `file_error` if the folder has been deleted or moved, and `error` in a forked child.
  void require_held() const {
    home_.require("sweep");
    struct stat now{};
    const bool found = ::stat(path_.c_str(), &now) == 0;
    if (!found && errno != ENOENT) fail_file("find", path_, errno);
    if (found && now.st_ino == identity_.st_ino) return;
    throw file_error("continue the sweep in", path_.parent_path(),
                     "the folder was deleted or moved while it ran. Put it back, or start again");
  }

 private:
  static struct flock range_of(short type, std::size_t start, std::size_t length) noexcept {
    struct flock range{};
    range.l_type = type;
    range.l_whence = SEEK_SET;
    range.l_start = static_cast<off_t>(start);
    range.l_len = static_cast<off_t>(length);
    return range;
  }

  void unlock(std::size_t start, std::size_t length) const noexcept {
    struct flock range = range_of(F_UNLCK, start, length);
    ::fcntl(file_.get(), F_OFD_SETLK, &range);
  }

  /// False if another holds part of the range. A length of zero has no end.
  [[nodiscard]] bool control(int command, std::size_t start, std::size_t length) const {
    struct flock range = range_of(F_WRLCK, start, length);
    if (uninterrupted([&] { return ::fcntl(file_.get(), command, &range); }) == 0) {
      return command != F_OFD_GETLK || range.l_type == F_UNLCK;
    }
    if (errno == EAGAIN || errno == EACCES) return false;
    throw file_error("lock", path_,
                     describe_errno(errno) + ". A sweep needs a file system with POSIX locks");
  }

  std::filesystem::path path_;
  unique_fd file_;
  struct stat identity_{};
  home_process home_;
};

}  // namespace drover::detail::trials
