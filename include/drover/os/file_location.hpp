#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <system_error>

#include <drover/os/descriptor.hpp>
#include <drover/os/error.hpp>

namespace drover::detail {

/// Where any process can open a file again, and how it knows that it is still the same file. The
/// numbers are not given to another file for as long as this one is open or mapped.
struct file_location {
  std::string path;
  std::uint64_t device = 0;
  std::uint64_t inode = 0;
};

/// The location of the open file `fd`. Empty unless `path` leads to it.
inline std::optional<file_location> locate(int fd, const std::filesystem::path& path) {
  std::error_code missing;
  const std::filesystem::path real = std::filesystem::canonical(path, missing);
  struct stat opened{};
  struct stat named{};
  if (missing || ::fstat(fd, &opened) != 0 || ::stat(real.c_str(), &named) != 0 ||
      opened.st_dev != named.st_dev || opened.st_ino != named.st_ino) {
    return std::nullopt;
  }
  return file_location{.path = real, .device = opened.st_dev, .inode = opened.st_ino};
}

/// Opens a file for reading. Empty if it has been moved, deleted or replaced.
inline unique_fd reopen(const file_location& where) {
  constexpr int flags = O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK;  // it may be a pipe by now
  unique_fd file(uninterrupted([&] { return ::open(where.path.c_str(), flags); }));
  if (!file && (errno == ENOENT || errno == ENOTDIR)) return {};
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0) fail_errno("open \"", where.path, '"');
  if (status.st_dev != where.device || status.st_ino != where.inode) return {};
  return file;
}

}  // namespace drover::detail
