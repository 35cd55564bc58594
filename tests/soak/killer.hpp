#pragma once

#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <stop_token>
#include <thread>
#include <vector>

#include <drover/generator.hpp>
#include <drover/os/descriptor.hpp>

#include "usage.hpp"

namespace soak {

using clock = std::chrono::steady_clock;

struct kill_counts {
  int workers = 0;
  int servers = 0;
  int survivors = 0;  ///< workers that outlived their fork server
};

/// Sends SIGKILL to this process's workers about four times a second, and now and then to its fork
/// server. From `calm` on it spares the server and the oldest worker, so that a leak there can
/// grow.
class killer {
 public:
  killer(std::uint64_t seed, clock::time_point calm)
      : random_(seed), calm_(calm), thread_([this](const std::stop_token& stop) { run(stop); }) {}

  /// Once this returns, nothing is killed until it is called with false.
  void pause(bool paused) {
    const std::scoped_lock lock(mutex_);
    paused_ = paused;
  }

  kill_counts counts() {
    const std::scoped_lock lock(mutex_);
    return counts_;
  }

 private:
  using unique_fd = drover::detail::unique_fd;

  /// Handles on the children of `parent`, oldest first. Unlike a pid, one never names a stranger.
  static std::vector<unique_fd> handles(pid_t parent) {
    std::vector<unique_fd> found;
    for (const pid_t pid : children_of(parent)) {
      unique_fd handle(static_cast<int>(::syscall(SYS_pidfd_open, pid, 0)));
      if (handle && std::ranges::count(children_of(parent), pid) > 0) {
        found.push_back(std::move(handle));
      }
    }
    return found;
  }

  static bool dies(const unique_fd& process) {
    pollfd death{.fd = process.get(), .events = POLLIN, .revents = 0};
    return drover::detail::uninterrupted([&] { return ::poll(&death, 1, 30'000); }) == 1;
  }

  static bool kill(const unique_fd& process) {
    return ::syscall(SYS_pidfd_send_signal, process.get(), SIGKILL, nullptr, 0) == 0 &&
           dies(process);
  }

  void strike(std::size_t choice) {
    const std::vector<pid_t> server = children_of(::getpid());
    if (server.empty()) return;
    const std::vector<unique_fd> workers = handles(server[0]);
    const std::size_t spared = clock::now() < calm_ ? 0 : 1;
    if (spared == 0 && choice % 16 == 0) {
      for (const unique_fd& each : handles(::getpid())) counts_.servers += kill(each) ? 1 : 0;
      for (const unique_fd& each : workers) counts_.survivors += dies(each) ? 0 : 1;
    } else if (workers.size() > spared) {
      counts_.workers += kill(workers[spared + (choice / 16 % (workers.size() - spared))]) ? 1 : 0;
    }
  }

  void run(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    std::condition_variable_any alarm;
    while (!alarm.wait_for(lock, stop, std::chrono::microseconds(random_.below(500'000)),
                           [&] { return stop.stop_requested(); })) {
      const std::size_t choice = random_();
      if (!paused_) strike(choice);
    }
  }

  drover::generator random_;
  clock::time_point calm_;
  std::mutex mutex_;
  bool paused_ = false;
  kill_counts counts_;
  std::jthread thread_;
};

}  // namespace soak
