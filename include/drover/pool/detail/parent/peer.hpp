#pragma once

#include <sys/socket.h>

#include <cerrno>
#include <chrono>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <new>
#include <string>
#include <utility>
#include <vector>

#include <boost/asio/basic_waitable_timer.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/basic_stream_descriptor.hpp>

#include <drover/pool/detail/wire/frames.hpp>

namespace drover::detail {

/// Asio's `steady_timer`, less the executor of any type that makes it slow to compile.
using timer = boost::asio::basic_waitable_timer<std::chrono::steady_clock,
                                                boost::asio::wait_traits<std::chrono::steady_clock>,
                                                boost::asio::io_context::executor_type>;

/// A descriptor that the supervisor's thread waits on. Destroying it cancels every wait.
class watched_fd {
 public:
  watched_fd(boost::asio::io_context& io, unique_fd fd)
      : descriptor_(std::make_shared<descriptor>(io, fd.get())), fd_(fd.release()) {}

  [[nodiscard]] int get() const noexcept { return fd_; }

  template <class Handler>
  void when_readable(Handler handler) {
    when(descriptor::wait_read, std::move(handler));
  }
  template <class Handler>
  void when_writable(Handler handler) {
    when(descriptor::wait_write, std::move(handler));
  }

 private:
  using descriptor =
      boost::asio::posix::basic_stream_descriptor<boost::asio::io_context::executor_type>;

  /// Asio may already have queued the handler when the descriptor dies, hence the weak pointer.
  template <class Handler>
  void when(descriptor::wait_type event, Handler handler) {
    descriptor_->async_wait(event, [alive = std::weak_ptr(descriptor_), call = std::move(handler)](
                                       const boost::system::error_code& /*also news*/) {
      if (!alive.expired()) call();
    });
  }

  std::shared_ptr<descriptor> descriptor_;
  int fd_;
};

/// Why a socket can no longer be used. It is empty if the child hung up.
struct link_end {
  std::string problem{};
  bool no_room = false;  ///< for a message
};

/// The supervisor's end of the socket to one child. It never blocks. No callback may destroy it.
template <class Incoming, class Outgoing>
class peer {
 public:
  /// `on_end` is called once.
  peer(boost::asio::io_context& io, unique_fd socket, std::function<void(Incoming)> on_message,
       std::function<void(link_end)> on_end)
      : socket_(io, std::move(socket)),
        retry_(std::make_shared<timer>(io)),
        on_message_(std::move(on_message)),
        on_end_(std::move(on_end)) {
    listen();
  }
  peer(const peer&) = delete;
  peer& operator=(const peer&) = delete;
  ~peer() = default;

  [[nodiscard]] int fd() const noexcept { return socket_.get(); }

  /// Counts reads. The messages of one read had all been sent before the first was delivered.
  [[nodiscard]] std::uint64_t reads() const noexcept { return reads_; }

  /// Nothing is sent before `flush`.
  void queue(const Outgoing& message, std::vector<int> fds = {}, std::shared_ptr<void> owner = {}) {
    writer_.push(message, std::move(fds), std::move(owner));
  }

  void flush() {
    if (congested_) return;
    try {
      const stream_state state = writer_.flush(fd(), blocking::no);
      if (state == stream_state::crowded) return flush_later();
      crowded_tries_ = 0;
      congested_ = state == stream_state::would_block;
    } catch (const error& e) {
      end({.problem = e.what()});
    }
    if (congested_) socket_.when_writable([this] { resume(); });
  }

  /// The child reads what was sent and then sees the end of the stream.
  void hang_up() const noexcept { ::shutdown(fd(), SHUT_WR); }

  /// Delivers everything that has arrived.
  void drain() {
    while (read_once()) {
    }
  }

 private:
  void resume() {
    congested_ = false;
    flush();
  }

  /// Nothing announces that children have taken their descriptors, so this tries again for a while.
  void flush_later() {
    constexpr std::chrono::milliseconds pause{2};
    constexpr std::chrono::seconds patience{10};
    if (++crowded_tries_ > patience / pause) {
      fail("cannot send to another process: ", describe_errno(EMFILE));
    }
    congested_ = true;
    retry_->expires_after(pause);
    retry_->async_wait([this, alive = std::weak_ptr(retry_)](const boost::system::error_code&) {
      if (!alive.expired()) resume();
    });
  }

  void listen() {
    socket_.when_readable([this] {
      read_once();
      if (!ended_) listen();
    });
  }

  bool read_once() {
    if (ended_) return false;
    try {
      const stream_state state = reader_.fill(fd(), blocking::no);
      ++reads_;
      while (auto message = reader_.pop()) on_message_(std::move(*message));
      if (state == stream_state::closed) end({});
      return state == stream_state::progressed;
    } catch (const std::bad_alloc&) {
      reader_ = {};
      end({.no_room = true});
    } catch (const std::exception& e) {
      end({.problem = e.what()});
    }
    return false;
  }

  void end(link_end why) {
    if (!std::exchange(ended_, true)) on_end_(std::move(why));
  }

  watched_fd socket_;
  std::shared_ptr<timer> retry_;
  std::function<void(Incoming)> on_message_;
  std::function<void(link_end)> on_end_;
  frame_reader<Incoming> reader_;
  frame_writer<Outgoing> writer_;
  std::uint64_t reads_ = 0;
  int crowded_tries_ = 0;
  bool congested_ = false;
  bool ended_ = false;
};

}  // namespace drover::detail
