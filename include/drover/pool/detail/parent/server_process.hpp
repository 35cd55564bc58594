#pragma once

#include <sys/types.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include <drover/os/child.hpp>
#include <drover/os/socket.hpp>
#include <drover/pool/detail/parent/output_tap.hpp>
#include <drover/pool/detail/parent/peer.hpp>
#include <drover/pool/detail/parent/server_start.hpp>
#include <drover/pool/detail/wire/protocol.hpp>

namespace drover::detail {

/// The parent's handle on a fork server. Destroying it ends the server and all below it.
class server_process {
 public:
  using link_type = peer<protocol::from_server, protocol::to_server>;

  server_process(boost::asio::io_context& io, program_streams& own, std::size_t threads,
                 std::function<void(protocol::from_server)> on_message,
                 std::function<void(link_end)> on_end)
      : server_process(io, own, start_server(threads), std::move(on_message), std::move(on_end)) {}
  server_process(const server_process&) = delete;
  server_process& operator=(const server_process&) = delete;
  ~server_process() { end(); }

  [[nodiscard]] link_type& link() noexcept { return link_; }
  [[nodiscard]] bool listening() const noexcept { return listening_; }
  void mark_listening() noexcept { listening_ = true; }

  /// What the program printed before `init`, which is shown only if it failed to get there.
  [[nodiscard]] std::string output() {
    output_.drain(false);
    return output_.tail();
  }

  /// For when something is expected of the server, which somebody may have stopped.
  void wake() const noexcept {
    if (pid_ != 0) resume_if_stopped(pid_);
  }

  /// Ends and reaps the server, and says how it went.
  std::string end() {
    if (pid_ == 0) return "";
    link_.hang_up();
    // Its socket closes only once every descendant is reaped.
    bool gone = await_hangup(link_.fd(), {});
    for (int tenths = 0; listening_ && !gone && tenths != 100; ++tenths) {
      wake();
      gone = await_hangup(link_.fd(), std::chrono::milliseconds(100));
    }
    if (!gone && is_running(pid_)) ::kill(pid_, SIGKILL);
    const std::optional<int> status = reap(std::exchange(pid_, 0));
    return status ? describe_wait_status(*status) : "ended";
  }

 private:
  server_process(boost::asio::io_context& io, program_streams& own, server_ends ends,
                 std::function<void(protocol::from_server)> on_message,
                 std::function<void(link_end)> on_end)
      : link_(io, std::move(ends.socket), std::move(on_message), std::move(on_end)),
        output_(io, std::move(ends.out), std::move(ends.err), own),
        pid_(ends.pid) {
    output_.route({}, false);
  }

  link_type link_;
  output_tap output_;
  pid_t pid_;
  bool listening_ = false;
};

}  // namespace drover::detail
