#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <filesystem>
#include <utility>

#include <drover/io/file_error.hpp>
#include <drover/os/descriptor.hpp>
#include <drover/os/forked_children.hpp>
#include <drover/os/home_process.hpp>
#include <drover/sweep/detail/store/records.hpp>

namespace drover::detail::trials {

/// An empty file in a sweep's folder, whose bytes are locked. The kernel holds the locks, so they
/// end with the process. Failures throw `file_error`.
class lock_file {
 public:
  static constexpr std::size_t no_end = 0;  ///< as a length

  explicit lock_file(std::filesystem::path path) : path_(std::move(path)) {
    make_folder(path_.parent_path());
    file_ = unique_fd(::open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
    if (!file_ || ::fstat(file_.get(), &identity_) != 0) fail_file("open", path_, errno);
    process_wide<forked_children>().withhold(file_.get());  // a copy would keep the locks alive
  }
  lock_file(const lock_file&) = delete;
  lock_file& operator=(const lock_file&) = delete;
  ~lock_file() {
    if (!home_.is_here()) {
      static_cast<void>(file_.release());  // the fork closed it
      return;
    }
    unlock(0, no_end);
    process_wide<forked_children>().share_again(file_.get());
  }

  [[nodiscard]] const std::filesystem::path& path() const noexcept { return path_; }

  void lock(std::size_t byte) const { static_cast<void>(control(F_OFD_SETLKW, byte, 1)); }
  [[nodiscard]] bool try_lock(std::size_t byte) const { return control(F_OFD_SETLK, byte, 1); }
  /// Whether nobody else holds any of the range.
  [[nodiscard]] bool is_free(std::size_t start, std::size_t length) const {
    return control(F_OFD_GETLK, start, length);
  }
  void unlock(std::size_t start, std::size_t length) const noexcept {
    struct flock range = range_of(F_UNLCK, start, length);
    ::fcntl(file_.get(), F_OFD_SETLK, &range);
  }

  /// Throws `file_error` if the folder has been deleted or moved, and `error` in a forked child.
  void require_in_place() const {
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

  /// False if another holds part of the range.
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
