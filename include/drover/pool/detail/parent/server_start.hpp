#pragma once

// The two ways to start a fork server: by a fork inside `init`, or by running the program again.

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstddef>
#include <cstdlib>
#include <filesystem>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include <drover/device/detail/driver_probe.hpp>
#include <drover/os/affinity.hpp>
#include <drover/os/child.hpp>
#include <drover/os/socket.hpp>
#include <drover/os/this_process.hpp>
#include <drover/pool/detail/task/program.hpp>
#include <drover/pool/detail/worker/fork_server.hpp>

namespace drover::detail {

/// The parent's side of a fork server.
struct server_ends {
  pid_t pid = 0;
  unique_fd socket;
  unique_fd out;
  unique_fd err;
};

inline constexpr std::array thread_variables{"OMP_NUM_THREADS", "MKL_NUM_THREADS",
                                             "OPENBLAS_NUM_THREADS"};

/// What a process that this thread started now would inherit, as text.
inline std::string inheritance() {
  std::string all = concat(::getpgrp(), ' ', ::getpriority(PRIO_PROCESS, 0), '\n',
                           read_text("/proc/self/limits"), read_text("/proc/self/cgroup"));
  for (const char* link : {"cwd", "root", "ns/mnt", "ns/net", "ns/user", "ns/pid_for_children"}) {
    std::error_code unknown;
    all += std::filesystem::read_symlink(concat("/proc/thread-self/", link), unknown);
  }
  const std::string status = read_text("/proc/thread-self/status");
  for (const std::string_view line : split(status, "\n")) {
    for (const char* name : {"Umask", "Uid", "Gid", "Groups", "SigIgn", "Cap", "NoNewPrivs",
                             "Seccomp", "Cpus_allowed"}) {
      if (line.starts_with(name)) all += line;
    }
  }
  for (const std::string& each : environment_with({})) all += each + '\n';
  return all;
}

/// A copy of the program that waits inside `init` to be the first pool's fork server. It spares
/// that pool from loading a large framework a second time.
class DROVER_VISIBLE spare_server {
 public:
  /// Does nothing unless the copy would be as good as a new process: it must share no thread, file
  /// or CUDA driver with this one, and OpenMP must not have bound it to a CPU.
  void fork_now() {
    const auto is_set = [](const char* name) { return !environment_value(name).empty(); };
    if (numbered_entries("/proc/self/task").size() != 1 ||
        numbered_entries("/proc/self/fd") != std::vector{0, 1, 2, 3} ||  // the last lists them
        std::ranges::any_of(openmp_binding_variables, is_set) || cuda_driver_started()) {
      return;
    }
    socket_ends socket = make_socket_pair();
    pipe_ends out = make_pipe();
    pipe_ends err = make_pipe();
    const pid_t parent = ::getpid();
    flush_streams();
    const blocked_signals all;
    const pid_t pid = ::fork();
    if (pid < 0) return;
    if (pid == 0) {
      ::dup2(unique_fd(::open("/dev/null", O_RDONLY)).get(), STDIN_FILENO);
      ::dup2(out.write.get(), STDOUT_FILENO);
      ::dup2(err.write.get(), STDERR_FILENO);
      out = {};
      err = {};
      socket.near = {};
      wait_to_serve(std::move(socket.far), parent);
    }
    ends_ = {pid, std::move(socket.near), std::move(out.read), std::move(err.read)};
    inherited_ = inheritance();
  }

  /// Nothing if there is none, or if the program has since changed what its children inherit.
  std::optional<server_ends> take(std::size_t threads) {
    if (!home_.is_here()) return std::nullopt;
    const std::scoped_lock lock(mutex_);
    std::optional<server_ends> ends = std::exchange(ends_, std::nullopt);
    if (!ends) return std::nullopt;
    if (inherited_ == inheritance() &&
        ::send(ends->socket.get(), &threads, sizeof threads, MSG_NOSIGNAL) > 0) {
      return ends;
    }
    if (is_running(ends->pid)) ::kill(ends->pid, SIGKILL);
    reap(ends->pid);
    return std::nullopt;
  }

 private:
  [[noreturn]] void wait_to_serve(unique_fd socket, pid_t parent) const {
    const sigset_t blocked = server_signals();
    ::pthread_sigmask(SIG_SETMASK, &blocked, nullptr);
    std::signal(SIGCHLD, SIG_DFL);
    home_process::inherit_from(home_);
    remove_openmp_registration(::getpid());
    std::size_t threads = 0;
    if (uninterrupted([&] { return ::read(socket.get(), &threads, sizeof threads); }) <= 0) {
      ::_exit(EXIT_SUCCESS);
    }
    // NOLINTNEXTLINE(concurrency-mt-unsafe): a forked child has one thread
    for (const char* name : thread_variables) ::setenv(name, concat(threads).c_str(), 1);
    fork_server::main(std::move(socket), parent, ::getpgrp());
  }

  home_process home_;
  std::mutex mutex_;
  std::optional<server_ends> ends_;
  std::string inherited_;
};

/// Throws `error` if it cannot be started.
inline server_ends start_server(std::size_t threads) {
  if (auto spare = process_wide<spare_server>().take(threads)) return *std::move(spare);
  // OpenMP would bind every worker to the same CPUs. Some libraries read these as they load.
  std::vector<std::string> settings(openmp_binding_variables.begin(),
                                    openmp_binding_variables.end());
  for (const char* name : thread_variables) settings.push_back(concat(name, '=', threads));
  socket_ends socket = make_socket_pair();
  pipe_ends out = make_pipe();
  pipe_ends err = make_pipe();
  const pid_t pid = relaunch("server", ::getpgrp(), std::move(settings),
                             {out.write.get(), err.write.get(), socket.far.get()});
  return {pid, std::move(socket.near), std::move(out.read), std::move(err.read)};
}

}  // namespace drover::detail
