#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <filesystem>
#include <random>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include <drover/io/file_error.hpp>
#include <drover/os/descriptor.hpp>
#include <drover/os/error.hpp>

namespace drover::detail {

/// Writes a file so that readers, and a machine that crashes, see all of it or what was there
/// before. Without `commit` the target is untouched. Failures throw `file_error`.
///
/// A symbolic link is followed, and a file that is replaced keeps its permissions.
class atomic_file {
 public:
  /// A nameless stage leaves nothing behind if the process is killed. Not every file system has
  /// them, and then the stage is a hidden file beside the target.
  enum class staging : bool { nameless_if_possible, named };

  explicit atomic_file(std::filesystem::path path, staging how = staging::nameless_if_possible)
      : path_(std::move(path)), target_(follow_links(path_)) {
    struct stat old{};
    const bool replaces = ::stat(target_.c_str(), &old) == 0;
    if (!replaces && errno != ENOENT) fail_file("save", path_, errno);
    if (!target_.has_filename() || (replaces && !S_ISREG(old.st_mode))) {
      throw file_error("save", path_, "it names a folder, pipe or device; name an ordinary file");
    }
    if (replaces) check(::access(target_.c_str(), W_OK) == 0);

    if (how == staging::nameless_if_possible && ::access("/proc/self/fd", X_OK) == 0) {
      file_ = unique_fd(::open(folder().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666));
    }
    if (!file_) {
      name_stage([&](const char* name) {
        file_ = unique_fd(::open(name, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666));
        return static_cast<bool>(file_);
      });
    }
    if (replaces) ::fchmod(file_.get(), old.st_mode & 0777U);
  }
  atomic_file(const atomic_file&) = delete;
  atomic_file& operator=(const atomic_file&) = delete;
  ~atomic_file() {
    if (!stage_.empty()) ::unlink(stage_.c_str());
  }

  void write(std::string_view bytes) {
    if (buffer_.size() + bytes.size() > buffer_size) flush();
    if (bytes.size() > buffer_size) {
      append(bytes);
    } else {
      buffer_ += bytes;
    }
  }

  /// Makes the contents durable and puts them in place. Call it once, last.
  void commit() {
    flush();
    check(uninterrupted([&] { return ::fsync(file_.get()); }) == 0);
    if (stage_.empty()) {
      const std::string self = concat("/proc/self/fd/", file_.get());
      name_stage([&](const char* name) {
        return ::linkat(AT_FDCWD, self.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
      });
    }
    check(::rename(stage_.c_str(), target_.c_str()) == 0);
    stage_.clear();
    // A folder that cannot be opened or synced is a property of the file system, not a failure.
    const unique_fd parent(::open(folder().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    check(!parent || uninterrupted([&] { return ::fsync(parent.get()); }) == 0 || errno == EINVAL);
  }

 private:
  static constexpr std::size_t buffer_size = std::size_t{1} << 20U;

  static std::filesystem::path follow_links(std::filesystem::path path) {
    for (int hops = 0; hops != 40; ++hops) {  // then `stat` reports the loop
      std::error_code not_a_link;
      const std::filesystem::path next = std::filesystem::read_symlink(path, not_a_link);
      if (not_a_link) break;
      path = path.parent_path() / next;
    }
    return path;
  }

  [[nodiscard]] std::filesystem::path folder() const {
    return target_.has_parent_path() ? target_.parent_path() : ".";
  }

  /// Calls `create(name)` with fresh names beside the target until one is free.
  template <class Create>
  void name_stage(Create create) {
    thread_local std::random_device random;  // in a virtual machine, making one is slow
    for (;;) {
      std::filesystem::path name = folder() / concat(".drover-", random(), ".tmp");
      if (create(name.c_str())) {
        stage_ = std::move(name);
        return;
      }
      check(errno == EEXIST);
    }
  }

  void flush() {
    append(buffer_);
    buffer_.clear();
  }

  void append(std::string_view bytes) { check(write_all(file_.get(), bytes)); }

  void check(bool succeeded) const {
    if (!succeeded) fail_file("save", path_, errno);
  }

  std::filesystem::path path_;    // as the caller spelled it
  std::filesystem::path target_;  // after links
  std::filesystem::path stage_;   // empty while the stage has no name
  unique_fd file_;
  std::string buffer_;
};

/// Replaces the file at `path` with `bytes`, as `atomic_file` does.
inline void write_atomically(const std::filesystem::path& path, std::string_view bytes) {
  atomic_file file(path);
  file.write(bytes);
  file.commit();
}

}  // namespace drover::detail
