#pragma once

#include <poll.h>
#include <pthread.h>

#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

#include <drover/os/descriptor.hpp>
#include <drover/os/signals.hpp>

namespace drover::detail {

/// Writes to one of the program's standard streams from a thread of its own, so that a stream that
/// nobody reads does not hold up the supervisor. It is for the supervisor's thread.
class stream_relay {
 public:
  /// `on_room` is called, on any thread, when the relay has stopped being `full`.
  stream_relay(int fd, std::function<void()> on_room)
      : shared_(std::make_shared<state>(fd, std::move(on_room))) {}
  stream_relay(const stream_relay&) = delete;
  stream_relay& operator=(const stream_relay&) = delete;

  /// Waits for all that was promised. The rest is from killed tasks, and is dropped if the stream
  /// does not take it.
  ~stream_relay() {
    if (!thread_.joinable()) return;
    state& s = *shared_;
    std::unique_lock lock(s.mutex);
    s.changed.wait(lock, [&] { return s.written >= promised_; });
    await_writes(lock);
    s.closing = true;
    const bool idle = s.written == queued_;
    lock.unlock();
    s.changed.notify_all();
    idle ? thread_.join() : thread_.detach();
  }

  /// Waits only if far more than `full` is unwritten already.
  void write(std::string_view text) {
    state& s = *shared_;
    if (!thread_.joinable()) thread_ = std::thread([shared = shared_] { serve(*shared); });
    std::unique_lock lock(s.mutex);
    s.changed.wait(lock, [&] { return queued_ - s.written < most_bytes; });
    s.texts.emplace_back(text);
    queued_ += text.size();
    s.changed.notify_all();
  }

  /// Whether those who print should wait.
  [[nodiscard]] bool full() const {
    const std::scoped_lock lock(shared_->mutex);
    const bool is_full = queued_ - shared_->written > usual_bytes;
    shared_->wanted = shared_->wanted || is_full;
    return is_full;
  }

  /// Returns when all is written, or the stream has stalled. With `promise`, none of it is dropped.
  void flush(bool promise) {
    if (promise) promised_ = queued_;
    std::unique_lock lock(shared_->mutex);
    await_writes(lock);
  }

 private:
  static constexpr std::size_t usual_bytes = std::size_t{1} << 20U;
  static constexpr std::size_t most_bytes = std::size_t{64} << 20U;

  struct state {
    state(int stream, std::function<void()> room) : fd(stream), on_room(std::move(room)) {}

    int fd;
    std::function<void()> on_room;
    std::mutex mutex;
    std::condition_variable changed;
    std::deque<std::string> texts;
    std::uint64_t written = 0;
    bool wanted = false;   // somebody waits for room
    bool stalled = false;  // a wait was given up, and the stream has not caught up since
    bool closing = false;
  };

  /// Only time in which the stream has no room counts, so a busy machine changes no order.
  void await_writes(std::unique_lock<std::mutex>& lock) const {
    state& s = *shared_;
    const auto done = [&] { return s.written == queued_ || s.stalled; };
    for (int refusals = 0; !s.changed.wait_for(lock, std::chrono::milliseconds(10), done);) {
      pollfd room{.fd = s.fd, .events = POLLOUT, .revents = 0};
      if (::poll(&room, 1, 0) == 0) s.stalled = ++refusals == 10;
    }
  }

  /// The thread has the supervisor's mask, which blocks every signal.
  static void serve(state& s) {
    ::pthread_setname_np(::pthread_self(), "drover-output");
    std::unique_lock lock(s.mutex);
    for (;;) {
      s.changed.wait(lock, [&] { return s.closing || !s.texts.empty(); });
      if (s.closing) return;
      const std::string text = std::move(s.texts.front());
      s.texts.pop_front();
      lock.unlock();
      if (!write_all(s.fd, text)) discard_pending(SIGPIPE);
      lock.lock();
      s.written += text.size();
      s.changed.notify_all();
      if (!s.texts.empty() || s.closing) continue;
      s.stalled = false;
      if (std::exchange(s.wanted, false)) s.on_room();
    }
  }

  std::shared_ptr<state> shared_;
  std::uint64_t queued_ = 0;
  std::uint64_t promised_ = 0;
  std::thread thread_;
};

/// The program's standard output and error.
struct program_streams {
  explicit program_streams(const std::function<void()>& on_room)
      : out(STDOUT_FILENO, on_room), err(STDERR_FILENO, on_room) {}

  /// Like `detail::notice`.
  template <class... Parts>
  void notice(const Parts&... parts) {
    err.write(concat("drover: ", parts..., '\n'));
    err.flush(true);
  }

  stream_relay out;
  stream_relay err;
};

}  // namespace drover::detail
