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
#include <vector>

#include <drover/os/affinity.hpp>
#include <drover/os/child.hpp>
#include <drover/os/socket.hpp>
#include <drover/pool/detail/parent/output_tap.hpp>
#include <drover/pool/detail/parent/peer.hpp>
#include <drover/pool/detail/task/program.hpp>
#include <drover/pool/detail/wire/protocol.hpp>

namespace drover::detail {

/// The parent's handle on a fork server. Destroying it ends the server and all below it.
class server_process {
 public:
  using link_type = peer<protocol::from_server, protocol::to_server>;

  server_process(boost::asio::io_context& io, program_streams& own, std::size_t threads,
                 std::function<void(protocol::from_server)> on_message,
                 std::function<void(link_end)> on_end)
      : server_process(io, own, threads, make_socket_pair(), make_pipe(), make_pipe(),
                       std::move(on_message), std::move(on_end)) {}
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
  server_process(boost::asio::io_context& io, program_streams& own, std::size_t threads,
                 socket_ends socket, pipe_ends out, pipe_ends err,
                 std::function<void(protocol::from_server)> on_message,
                 std::function<void(link_end)> on_end)
      : link_(io, std::move(socket.near), std::move(on_message), std::move(on_end)),
        output_(io, std::move(out.read), std::move(err.read), own),
        pid_(relaunch("server", ::getpgrp(), thread_variables(threads),
                      {out.write.get(), err.write.get(), socket.far.get()})) {
    output_.route({}, false);
  }

  /// Some libraries read these as they load, which is why they are set before `exec`.
  static std::vector<std::string> thread_variables(std::size_t threads) {
    // OpenMP would bind every worker to the same CPUs.
    std::vector<std::string> settings(openmp_binding_variables.begin(),
                                      openmp_binding_variables.end());
    for (const char* library : {"OMP", "MKL", "OPENBLAS"}) {
      settings.push_back(concat(library, "_NUM_THREADS=", threads));
    }
    return settings;
  }

  link_type link_;
  output_tap output_;
  pid_t pid_;
  bool listening_ = false;
};

}  // namespace drover::detail
