#pragma once

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <drover/os/descriptor.hpp>
#include <drover/pool/detail/parent/peer.hpp>
#include <drover/pool/detail/parent/stream_relay.hpp>

namespace drover::detail {

/// Receives a child's standard output and error, passes them on, and remembers how they end.
class output_tap {
 public:
  output_tap(boost::asio::io_context& io, unique_fd out, unique_fd err, program_streams& own)
      : own_(&own) {
    streams_[0].emplace(io, std::move(out));
    streams_[1].emplace(io, std::move(err));
    for (std::size_t i = 0; i < streams_.size(); ++i) {
      ::fcntl(streams_.at(i)->get(), F_SETFL, O_NONBLOCK);
      listen(i);
    }
  }
  output_tap(const output_tap&) = delete;
  output_tap& operator=(const output_tap&) = delete;
  ~output_tap() = default;

  /// Sends what follows to the end of `log` if there is one, and with `echo` to our own streams.
  /// A log that cannot be opened does not cost the output: it is echoed, with a notice.
  void route(const std::filesystem::path& log, bool echo) {
    log_ = {};
    echo_ = echo;
    resume();
    if (log.empty()) return;
    log_ = unique_fd(::open(log.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
    if (!log_) abandon_log(log.string());
  }

  /// Reads on, if it had stopped because one of our own streams was full.
  void resume() {
    for (std::size_t i = 0; i < streams_.size(); ++i) {
      if (std::exchange(paused_.at(i), false) && streams_.at(i)) listen(i);
    }
  }

  /// Takes in what the child has printed so far, and lets it reach our own streams. If it has
  /// finished a task, it gets there however long that takes.
  void drain(bool finished) {
    std::array<pollfd, 2> ready{};
    for (std::size_t i = 0; i < ready.size(); ++i) {
      ready.at(i) = {
          .fd = streams_.at(i) ? streams_.at(i)->get() : -1, .events = POLLIN, .revents = 0};
    }
    ::poll(ready.data(), ready.size(), 0);
    for (std::size_t i = 0; i < ready.size(); ++i) {
      if (ready.at(i).revents != 0) read_once(i);
      if (std::exchange(echoed_.at(i), false)) relay(i).flush(finished);
    }
  }

  /// The last whole lines.
  [[nodiscard]] std::string tail() const {
    if (tail_.size() <= tail_size) return tail_;
    const std::string_view last = std::string_view(tail_).substr(tail_.size() - tail_size);
    const std::size_t newline = last.find('\n');
    return std::string(newline < last.size() - 1 ? last.substr(newline + 1) : last);
  }
  void forget() noexcept { tail_.clear(); }

 private:
  static constexpr std::size_t tail_size = 4096;

  [[nodiscard]] stream_relay& relay(std::size_t stream) const noexcept {
    return stream == 0 ? own_->out : own_->err;
  }

  /// While nobody reads, the child's pipe fills, and only a child that prints has to wait.
  void listen(std::size_t stream) {
    streams_.at(stream)->when_readable([this, stream] {
      paused_.at(stream) = echo_ && relay(stream).full();
      if (paused_.at(stream)) return;
      read_once(stream);
      if (streams_.at(stream)) listen(stream);
    });
  }

  /// One read empties a pipe of the usual size, and a talkative child cannot hold us for more.
  void read_once(std::size_t stream) {
    std::array<char, 65536> buffer;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    const ssize_t n = ::read(streams_.at(stream)->get(), buffer.data(), buffer.size());
    if (n == 0) streams_.at(stream).reset();
    if (n <= 0) return;
    const std::string_view text(buffer.data(), static_cast<std::size_t>(n));
    if (log_ && !write_all(log_.get(), text)) abandon_log("a task's log");
    if (echo_) relay(stream).write(text);
    echoed_.at(stream) = echoed_.at(stream) || echo_;
    tail_ += text;
    if (tail_.size() > 4 * tail_size) tail_.erase(0, tail_.size() - (2 * tail_size));
  }

  void abandon_log(const std::string& name) {
    own_->notice("cannot write ", name, ": ", describe_errno(errno),
                 "; its output appears here instead");
    log_ = {};
    echo_ = true;
  }

  program_streams* own_;
  std::array<std::optional<watched_fd>, 2> streams_;
  std::array<bool, 2> paused_{};
  std::array<bool, 2> echoed_{};  // since the last drain
  unique_fd log_;
  bool echo_ = true;
  std::string tail_;
};

}  // namespace drover::detail
