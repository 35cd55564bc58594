#pragma once

#include <poll.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstring>
#include <deque>
#include <span>
#include <string_view>

#include <drover/os/descriptor.hpp>
#include <drover/os/error.hpp>

// Local stream sockets that carry descriptors, which Asio cannot.
namespace drover::detail {

inline constexpr std::size_t max_descriptors_per_send = 4;

enum class blocking : bool { no, yes };

struct socket_ends {
  unique_fd near;
  unique_fd far;
};

inline socket_ends make_socket_pair() {
  const standard_numbers_held streams;
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    fail_errno("create a socket");
  }
  return {.near = unique_fd(ends[0]), .far = unique_fd(ends[1])};
}

struct alignas(cmsghdr) descriptor_buffer {
  std::array<char, CMSG_SPACE(max_descriptors_per_send * sizeof(int))> bytes{};
};

/// Like `send`, with `fds` travelling beside the first byte. Never raises SIGPIPE.
inline ssize_t send_some(int socket, std::string_view bytes, std::span<const int> fds,
                         blocking wait) noexcept {
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): iovec serves reads and writes alike
  iovec data{.iov_base = const_cast<char*>(bytes.data()), .iov_len = bytes.size()};
  msghdr message{};
  message.msg_iov = &data;
  message.msg_iovlen = 1;
  descriptor_buffer control;
  if (!fds.empty()) {
    cmsghdr header{};
    header.cmsg_level = SOL_SOCKET;
    header.cmsg_type = SCM_RIGHTS;
    header.cmsg_len = CMSG_LEN(fds.size_bytes());
    std::memcpy(control.bytes.data(), &header, sizeof header);
    std::memcpy(control.bytes.data() + CMSG_LEN(0), fds.data(), fds.size_bytes());
    message.msg_control = control.bytes.data();
    message.msg_controllen = CMSG_SPACE(fds.size_bytes());
  }
  const int flags = MSG_NOSIGNAL | (wait == blocking::yes ? 0 : MSG_DONTWAIT);
  return uninterrupted([&] { return ::sendmsg(socket, &message, flags); });
}

/// Like `recv`, appending the descriptors that arrive to `fds`. Throws `error` if the kernel had
/// to drop one.
inline ssize_t receive_some(int socket, std::span<char> bytes, std::deque<unique_fd>& fds,
                            blocking wait) {
  iovec data{.iov_base = bytes.data(), .iov_len = bytes.size()};
  descriptor_buffer control;
  msghdr message{};
  message.msg_iov = &data;
  message.msg_iovlen = 1;
  message.msg_control = control.bytes.data();
  message.msg_controllen = control.bytes.size();
  const int flags = MSG_CMSG_CLOEXEC | (wait == blocking::yes ? 0 : MSG_DONTWAIT);
  const ssize_t received = uninterrupted([&] { return ::recvmsg(socket, &message, flags); });
  if (received < 0) return received;
  bool lost = (message.msg_flags & MSG_CTRUNC) != 0;
  if (const cmsghdr* header = CMSG_FIRSTHDR(&message);
      header != nullptr && header->cmsg_type == SCM_RIGHTS) {
    for (std::size_t at = CMSG_LEN(0); at < header->cmsg_len; at += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, control.bytes.data() + at, sizeof fd);
      lost = !fds.emplace_back(fd) || lost;
    }
  }
  if (lost) fail("cannot receive a descriptor: ", describe_errno(EMFILE));
  return received;
}

/// Waits until every holder of the other end has closed it. Returns false if time ran out.
inline bool await_hangup(int socket, std::chrono::milliseconds limit) noexcept {
  using std::chrono::milliseconds;
  const auto deadline = std::chrono::steady_clock::now() + limit;
  // gVisor wakes only a poll that asks for input. With input unread, we can but look again soon.
  for (pollfd watched{.fd = socket, .events = POLLIN, .revents = 0};; watched.events = 0) {
    const auto left = std::chrono::ceil<milliseconds>(deadline - std::chrono::steady_clock::now());
    const auto most =
        std::clamp(left, milliseconds(0), watched.events != 0 ? limit : milliseconds(1));
    uninterrupted([&] { return ::poll(&watched, 1, static_cast<int>(most.count())); });
    if ((watched.revents & ~POLLIN) != 0) return true;
    if (left <= milliseconds(0)) return false;
  }
}

}  // namespace drover::detail
