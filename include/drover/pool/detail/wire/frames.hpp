#pragma once

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <drover/os/socket.hpp>
#include <drover/pool/detail/wire/serialize.hpp>

// Messages on a stream socket: each is its length and then its encoding. A message that its
// sender did not live to finish is never delivered.
namespace drover::detail {

/// How much one system call moves, unless a message is larger.
inline constexpr std::size_t usual_transfer = std::size_t{16} << 10U;

/// Linux lets a user have only as many descriptors on their way, in all sockets together, as a
/// process may have open. A stream is `crowded` while there are more.
enum class stream_state : std::uint8_t { progressed, would_block, crowded, closed };

/// The largest parcel, with ample room for its handles and the rest of a message.
inline constexpr std::size_t max_frame_bytes = max_parcel_bytes + (std::size_t{1} << 30U);

/// Messages that wait to be sent.
struct frame {
  std::string bytes;
  std::vector<int> fds;
  std::shared_ptr<void> owner;
};

template <class Message>
class frame_writer {
 public:
  /// Queues a message. `owner` must keep `fds` open; it is held until they are sent.
  void push(const Message& message, std::vector<int> fds = {}, std::shared_ptr<void> owner = {}) {
    parcel_writer out(max_frame_bytes);
    detail::write_value(out, std::uint64_t{0});
    detail::write_value(out, message);
    std::string bytes = std::move(out).finish().bytes;
    const std::uint64_t size = bytes.size() - sizeof size;
    std::memcpy(bytes.data(), &size, sizeof size);
    // Small messages share a system call.
    if (fds.empty() && !owner && !queue_.empty() &&
        queue_.back().bytes.size() + bytes.size() <= usual_transfer) {
      queue_.back().bytes += bytes;
    } else {
      queue_.push_back({std::move(bytes), std::move(fds), std::move(owner)});
    }
  }

  /// Sends all that is queued, or as much as the socket takes. Throws `error` if it cannot.
  stream_state flush(int socket, blocking wait) {
    while (!queue_.empty()) {
      frame& next = queue_.front();
      const ssize_t n =
          send_some(socket, std::string_view(next.bytes).substr(sent_), next.fds, wait);
      if (n < 0) {
        if (errno == EAGAIN) return stream_state::would_block;
        if (errno == ETOOMANYREFS) return stream_state::crowded;
        if (errno != EPIPE && errno != ECONNRESET) fail_errno("send to another process");
        queue_.clear();
        sent_ = 0;
        return stream_state::closed;
      }
      next.fds.clear();
      sent_ += static_cast<std::size_t>(n);
      if (sent_ == next.bytes.size()) {
        queue_.pop_front();
        sent_ = 0;
      }
    }
    return stream_state::progressed;
  }

 private:
  std::deque<frame> queue_;
  std::size_t sent_ = 0;
};

template <class Message>
class frame_reader {
 public:
  /// Reads once. The buffer grows with the bytes that arrive, never with a length they claim.
  stream_state fill(int socket, blocking wait) {
    if (begin_ > 0) {
      std::memmove(buffer_.data(), buffer_.data() + begin_, end_ - begin_);
      end_ -= std::exchange(begin_, 0);
    }
    if (end_ == buffer_.size()) buffer_.resize(std::max(usual_transfer, 2 * end_));
    const ssize_t n = receive_some(socket, std::span(buffer_).subspan(end_), fds_, wait);
    if (n < 0 && errno == EAGAIN) return stream_state::would_block;
    if (n <= 0) return stream_state::closed;
    end_ += static_cast<std::size_t>(n);
    return stream_state::progressed;
  }

  /// The next whole message, if one has arrived. Throws `error` if it is damaged.
  std::optional<Message> pop() {
    std::uint64_t size = 0;
    if (end_ - begin_ < sizeof size) return std::nullopt;
    std::memcpy(&size, buffer_.data() + begin_, sizeof size);
    if (end_ - begin_ - sizeof size < size) {
      if (size <= max_frame_bytes) return std::nullopt;
      fail("a message between processes is damaged: it claims ", exact_bytes(size),
           ", over the limit of ", human_bytes(max_frame_bytes),
           ". A task must not write to descriptors that it did not open");
    }
    parcel_reader in({buffer_.data() + begin_ + sizeof size, size});
    begin_ += sizeof size + size;
    auto message = read_value<Message>(in);
    parcel_reader::expect(in.done());
    if (begin_ == end_) {
      begin_ = end_ = 0;
      if (buffer_.size() > usual_transfer) buffer_ = std::vector<char>();
    }
    return message;
  }

  /// The oldest descriptor that came with the messages so far.
  unique_fd take_descriptor() {
    // gVisor drops one for which there is no room without saying so.
    if (fds_.empty()) fail("cannot receive a descriptor: ", describe_errno(EMFILE));
    unique_fd fd = std::move(fds_.front());
    fds_.pop_front();
    return fd;
  }

 private:
  std::vector<char> buffer_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  std::deque<unique_fd> fds_;
};

}  // namespace drover::detail
