#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <utility>

#include <drover/io/file_error.hpp>
#include <drover/os/descriptor.hpp>
#include <drover/os/error.hpp>
#include <drover/os/forked_children.hpp>
#include <drover/os/this_process.hpp>
#include <drover/sweep/detail/store/records.hpp>
#include <drover/sweep/detail/store/sharding.hpp>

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

/// One shard's hold on a folder.
///
/// Shard `i` of `n` locks byte `n * most_shards + i` of an empty file. So any lock outside the
/// range of `n` belongs to a run that divides the trials differently. Byte 0 is the turn.
class folder_lock {
 public:
  static constexpr std::size_t turn = 0;

  /// Throws `error` if a live run would run some of the same trials. It starts with the turn.
  folder_lock(const std::filesystem::path& dir, const checked_shard& part)
      : file_(std::filesystem::absolute(dir) / "lock") {
    take_turn();
    const std::size_t first = part.count * most_shards;
    if (!file_.try_lock(first + part.index)) {
      fail("another process is running ",
           part.count > 1 ? concat("shard ", part.index, " of ") : "", "the sweep in ", dir,
           ". Wait for it to end, or choose another folder");
    }
    if (!file_.is_free(1, first - 1) || !file_.is_free(first + most_shards, lock_file::no_end)) {
      fail("another process is running the sweep in ", dir, " with a shard count other than ",
           part.count, ". Wait for it to end, or choose another folder");
    }
  }

  /// Waits until no other shard is entering the folder, deciding for all or writing the reports,
  /// and keeps them from those until `end_turn`.
  void take_turn() const { file_.lock(turn); }
  void end_turn() const noexcept { file_.unlock(turn, 1); }

  /// Whether no other shard is running.
  [[nodiscard]] bool is_alone() const { return file_.is_free(1, lock_file::no_end); }

  /// Throws `file_error` if the folder has been deleted or moved, and `error` in a forked child.
  void require_held() const { file_.require_in_place(); }

  /// For a config that any shard may run: takes it, unless another shard has.
  [[nodiscard]] bool claim(std::size_t first) {
    if (!claims_) claims_.emplace(file_.path().parent_path() / "claims");
    return claims_->try_lock(first);
  }
  void release_claims() const noexcept {
    if (claims_) claims_->unlock(0, lock_file::no_end);
  }

 private:
  lock_file file_;
  std::optional<lock_file> claims_;  // a byte for each trial
};

}  // namespace drover::detail::trials
