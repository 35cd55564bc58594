#pragma once

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include <drover/os/error.hpp>
#include <drover/os/signals.hpp>

namespace drover::detail {

/// Owns one file descriptor, which is never that of a standard stream: in a program that has closed
/// one, whatever it printed would land in our file.
class unique_fd {
 public:
  unique_fd() = default;
  /// Empty, with `errno` set, if `fd` is negative or cannot be moved.
  explicit unique_fd(int fd) noexcept : fd_(fd) {
    if (fd < 0 || fd > STDERR_FILENO) return;
    fd_ = ::fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    ::close(fd);
  }
  unique_fd(unique_fd&& other) noexcept : fd_(other.release()) {}
  unique_fd& operator=(unique_fd&& other) noexcept {
    unique_fd old(std::exchange(fd_, other.release()));
    return *this;
  }
  unique_fd(const unique_fd&) = delete;
  unique_fd& operator=(const unique_fd&) = delete;
  ~unique_fd() {
    if (fd_ >= 0) ::close(fd_);
  }

  [[nodiscard]] int get() const noexcept { return fd_; }
  [[nodiscard]] int release() noexcept { return std::exchange(fd_, -1); }
  explicit operator bool() const noexcept { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

/// Takes ownership of what a system call returned, or throws "cannot <action>: <reason>".
template <class... Parts>
unique_fd checked_fd(int fd, const Parts&... action) {
  unique_fd owned(fd);
  if (!owned) fail_errno(action...);
  return owned;
}

/// While it lives, no descriptor that is opened takes the number of a closed standard stream. It is
/// for those that a library opens, and those that must not be exposed even for a moment.
class standard_numbers_held {
 public:
  standard_numbers_held() noexcept {
    for (int number = 0; number <= STDERR_FILENO; ++number) {
      // Like a closed descriptor, one for a path alone can be neither read nor written.
      if (::fcntl(number, F_GETFD) < 0) held_.at(count_++) = ::open("/", O_PATH | O_CLOEXEC);
    }
  }
  standard_numbers_held(const standard_numbers_held&) = delete;
  standard_numbers_held& operator=(const standard_numbers_held&) = delete;
  ~standard_numbers_held() {
    while (count_ > 0) ::close(held_.at(--count_));
  }

 private:
  std::array<int, STDERR_FILENO + 1> held_{};
  std::size_t count_ = 0;
};

struct pipe_ends {
  unique_fd read;
  unique_fd write;
};

inline pipe_ends make_pipe() {
  const standard_numbers_held streams;
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) fail_errno("create a pipe");
  return {.read = unique_fd(ends[0]), .write = unique_fd(ends[1])};
}

/// Writes all of `bytes`. Returns false, with `errno` set, if the descriptor refuses. Passing
/// RLIMIT_FSIZE is such a refusal, and raises no signal.
inline bool write_all(int fd, std::string_view bytes) noexcept {
  const blocked_signals too_large(SIGXFSZ);
  while (!bytes.empty()) {
    const ssize_t n = uninterrupted([&] { return ::write(fd, bytes.data(), bytes.size()); });
    if (n < 0 && errno == EAGAIN) {  // another program has made a shared stream non-blocking
      pollfd room{.fd = fd, .events = POLLOUT, .revents = 0};
      ::poll(&room, 1, -1);
      continue;
    }
    if (n < 0 && errno == EFBIG) discard_pending(SIGXFSZ);
    if (n < 0) return false;
    bytes.remove_prefix(static_cast<std::size_t>(n));
  }
  return true;
}

/// Reads until the end of the file, or until it fails.
inline std::string read_all(int fd) {
  std::string text;
  std::array<char, 4096> chunk{};
  for (;;) {
    const ssize_t n = uninterrupted([&] { return ::read(fd, chunk.data(), chunk.size()); });
    if (n <= 0) return text;
    text.append(chunk.data(), static_cast<std::size_t>(n));
  }
}

/// The contents of a small file such as those under /proc; empty if it cannot be read.
inline std::string read_text(const std::string& path) {
  const unique_fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  return file ? read_all(file.get()) : std::string();
}

/// Tells the user something on standard error, as one write so that processes do not interleave.
template <class... Parts>
void notice(const Parts&... parts) {
  write_all(STDERR_FILENO, concat("drover: ", parts..., '\n'));
}

}  // namespace drover::detail
