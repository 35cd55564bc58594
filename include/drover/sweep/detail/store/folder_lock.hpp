#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <filesystem>

#include <drover/io/file_error.hpp>
#include <drover/os/descriptor.hpp>
#include <drover/sweep/detail/store/records.hpp>
#include <drover/sweep/detail/store/sharding.hpp>

namespace drover::detail::trials {

/// One shard's claim on a folder. The kernel holds it, so it ends with the process.
///
/// Shard `i` of `n` locks byte `n * most_shards + i` of an empty file. So any lock outside the
/// range of `n` belongs to a run that divides the trials differently.
class folder_lock {
 public:
  /// Throws `error` if a live run would run some of the same trials.
  folder_lock(const std::filesystem::path& dir, const checked_shard& part) : path_(dir / "lock") {
    make_folder(dir);
    file_ = unique_fd(::open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
    if (!file_) fail_file("open", path_, errno);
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
  }

  /// Waits until no other shard is writing the reports, and keeps them out from now on.
  void claim_reports() const { static_cast<void>(control(F_OFD_SETLKW, 0, 1)); }

 private:
  /// False if another holds part of the range. A length of zero has no end.
  [[nodiscard]] bool control(int command, std::size_t start, std::size_t length) const {
    struct flock range{};
    range.l_type = F_WRLCK;
    range.l_whence = SEEK_SET;
    range.l_start = static_cast<off_t>(start);
    range.l_len = static_cast<off_t>(length);
    if (uninterrupted([&] { return ::fcntl(file_.get(), command, &range); }) == 0) {
      return command != F_OFD_GETLK || range.l_type == F_UNLCK;
    }
    if (errno == EAGAIN || errno == EACCES) return false;
    throw file_error("lock", path_,
                     describe_errno(errno) + ". A sweep needs a file system with POSIX locks");
  }

  std::filesystem::path path_;
  unique_fd file_;
};

}  // namespace drover::detail::trials
