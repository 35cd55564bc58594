#pragma once

#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <map>
#include <string>
#include <thread>
#include <utility>
#include <variant>

#include <drover/device/detail/driver_probe.hpp>
#include <drover/os/child.hpp>
#include <drover/os/this_process.hpp>
#include <drover/pool/detail/task/program.hpp>
#include <drover/pool/detail/wire/frames.hpp>
#include <drover/pool/detail/wire/protocol.hpp>
#include <drover/pool/detail/worker/worker.hpp>

namespace drover::detail {

/// A fresh image of the program, stopped inside `init`, from which workers are forked. It reaps
/// them, ends what they leave behind, and ends everything when the pool's process goes.
class fork_server {
 public:
  [[noreturn]] static void main(unique_fd socket, pid_t parent, pid_t group) {
    int status = EXIT_SUCCESS;
    try {
      fork_server(std::move(socket), parent, group).serve();
    } catch (const std::exception& e) {
      notice(e.what());
      status = EXIT_FAILURE;
    }
    end_all_descendants();
    ::_exit(status);
  }

 private:
  fork_server(unique_fd socket, pid_t parent, pid_t group)
      : socket_(std::move(socket)), parent_(parent), group_(group) {
    const sigset_t blocked = server_signals();
    ::pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
    const sigset_t child = signal_set({SIGCHLD});
    signals_ = checked_fd(::signalfd(-1, &child, SFD_CLOEXEC | SFD_NONBLOCK), "watch workers");
    ::prctl(PR_SET_CHILD_SUBREAPER, 1);
    // The socket alone would not tell of the parent's death if it had forked a child that lives on.
    ::prctl(PR_SET_PDEATHSIG, SIGCHLD);
    // In a group of its own it survives a kill of the parent's group, and can clean up after it.
    // But a session's first group has no shell over it: if our workers were its only tie to another
    // group, the kernel would send it SIGHUP when the last of them died while it was stopped.
    if (group_ > 0 && group_ != ::getsid(0)) ::setpgid(0, 0);
    remove_openmp_registration(::getpid());
    crash_handler::load_unwinder();
    flush_streams();  // or every worker would print it again
    // Neither threads nor a CUDA driver survive a fork.
    can_fork_ = numbered_entries("/proc/self/task").size() == 1 && !cuda_driver_started();
    for (const pid_t pid : own_children()) bystanders_.push_back(pid);
  }

  /// Returns when the parent has closed the socket or died.
  void serve() {
    writer_.push(protocol::listening{});
    while (::getppid() == parent_) {
      const bool backlog = writer_.flush(socket_.get(), blocking::no) == stream_state::would_block;
      std::array<pollfd, 2> watched{
          {{.fd = socket_.get(),
            .events = static_cast<short>(backlog ? POLLIN | POLLOUT : POLLIN),
            .revents = 0},
           {.fd = signals_.get(), .events = POLLIN, .revents = 0}}};
      ::poll(watched.data(), watched.size(), -1);
      if (watched[1].revents != 0) reap_children();
      if (reader_.fill(socket_.get(), blocking::no) == stream_state::closed) return;
      while (const auto message = reader_.pop()) {
        std::visit([this](const auto& order) { obey(order); }, *message);
      }
    }
  }

  void obey(const protocol::kill& order) {
    for (const auto& [pid, id] : workers_) {
      if (id == order.worker) ::kill(pid, SIGKILL);
    }
  }

  void obey(const protocol::spawn& order) {
    const unique_fd out = reader_.take_descriptor();
    const unique_fd err = reader_.take_descriptor();
    unique_fd socket = reader_.take_descriptor();
    unique_fd status = reader_.take_descriptor();
    try {
      const pid_t server = ::getpid();
      const pid_t pid = can_fork_ ? ::fork()
                                  : relaunch("worker", group_, order.environment,
                                             {out.get(), err.get(), socket.get(), status.get()});
      if (pid < 0) fail_errno("fork a worker");
      if (pid == 0) {
        ::dup2(out.get(), STDOUT_FILENO);
        ::dup2(err.get(), STDERR_FILENO);
        ::close(out.get());
        ::close(err.get());
        become_worker(order, std::move(socket), std::move(status), server);
      }
      workers_[pid] = order.worker;
      writer_.push(protocol::spawned{.worker = order.worker, .pid = pid});
      writer_.flush(socket_.get(), blocking::no);
      if (shm_is_scarce()) await_boot(pid, status_page(status.get()));
    } catch (const error& e) {
      writer_.push(protocol::not_spawned{.worker = order.worker, .reason = e.what()});
    }
  }

  [[noreturn]] void become_worker(const protocol::spawn& order, unique_fd socket, unique_fd status,
                                  pid_t server) noexcept {
    home_process::inherit_from(home_);  // what ran before `init` ran for the workers
    socket_ = {};
    signals_ = {};
    reader_ = {};  // it may hold the next worker's descriptors
    for (const std::string& setting : order.environment) {
      const std::size_t equals = setting.find('=');
      // NOLINTNEXTLINE(concurrency-mt-unsafe): a forked child has one thread
      ::setenv(setting.substr(0, equals).c_str(), setting.substr(equals + 1).c_str(), 1);
    }
    worker::main(std::move(socket), std::move(status), server, group_);
  }

  static bool shm_is_scarce() noexcept {
    struct statvfs space{};
    return ::statvfs("/dev/shm", &space) == 0 && space.f_blocks > 0 && space.f_bavail < 1024;
  }

  /// A starting worker holds a page of /dev/shm for a moment, so with few pages they take turns.
  static void await_boot(pid_t pid, const status_page& page) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
    while (!page->booted && is_running(pid) && std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
  }

  void reap_children() {
    signalfd_siginfo info{};
    while (::read(signals_.get(), &info, sizeof info) > 0) {
    }
    int status = 0;
    for (pid_t pid = 0; (pid = ::waitpid(-1, &status, WNOHANG)) > 0;) {
      remove_openmp_registration(pid);
      std::erase(bystanders_, pid);
      if (const auto ended = workers_.extract(pid)) {
        writer_.push(protocol::exited{.worker = ended.mapped(), .status = status});
      }
    }
    // Any other child was left behind by a worker. Its own children come to us when it dies.
    for (const pid_t pid : own_children()) {
      if (!workers_.contains(pid) && std::ranges::count(bystanders_, pid) == 0)
        ::kill(pid, SIGKILL);
    }
  }

  static void end_all_descendants() {
    for (;;) {
      for (const pid_t pid : own_children()) ::kill(pid, SIGKILL);
      const pid_t ended = uninterrupted([] { return ::waitpid(-1, nullptr, 0); });
      if (ended < 0) return;
      remove_openmp_registration(ended);
    }
  }

  home_process home_;
  unique_fd socket_;
  unique_fd signals_;
  pid_t parent_;
  pid_t group_;
  bool can_fork_ = false;
  frame_reader<protocol::to_server> reader_;
  frame_writer<protocol::from_server> writer_;
  std::map<pid_t, worker_id> workers_;
  std::vector<pid_t> bystanders_;  // started by the program before `init`
};

}  // namespace drover::detail
