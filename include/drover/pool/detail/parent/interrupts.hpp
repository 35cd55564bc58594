#pragma once

#include <fcntl.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <memory>
#include <mutex>

#include <drover/os/child.hpp>
#include <drover/os/on_release.hpp>
#include <drover/os/this_process.hpp>
#include <drover/pool/detail/task/execute.hpp>

namespace drover::detail {

/// Borrows SIGINT and SIGTERM, where they are at their default, for as long as some pool lives.
/// The first signal is announced; a second has its usual effect. When the last pool goes, the
/// defaults return and a signal that came is raised again, so the exit status shows it.
class DROVER_VISIBLE interrupts {
 public:
  /// The handlers stay installed while the result lives.
  [[nodiscard]] std::shared_ptr<void> borrow() {
    const std::scoped_lock lock(mutex_);
    if (owner_ != ::getpid()) {  // a forked child has none of its parent's pools
      borrowers_ = 0;
      signal_ = 0;
    }
    if (borrowers_ == 0) install();
    ++borrowers_;
    return on_release([this] { give_back(); });
  }

  /// A new descriptor that is readable from the first signal on. Needs a live `borrow`.
  [[nodiscard]] unique_fd announcement() const {
    return checked_fd(::fcntl(event_fd_, F_DUPFD_CLOEXEC, 0), "watch for Ctrl-C");
  }

  [[nodiscard]] bool received() const noexcept { return signal_ != 0; }

 private:
  static constexpr std::array signals{SIGINT, SIGTERM};

  static void handle(int signal) {
    auto& self = process_wide<interrupts>();
    const int saved = errno;
    const auto now = std::chrono::steady_clock::now().time_since_epoch();
    if (::getpid() != self.owner_) die_of(signal);
    if (self.signal_ == 0) {
      self.first_at_ = now;
      self.signal_ = signal;
    }
    // `timeout` and its like signal both a process and its group, which is one request.
    if (now - self.first_at_.load() > std::chrono::milliseconds(200)) die_of(signal);
    ::eventfd_write(self.event_fd_, 1);
    errno = saved;
  }

  static void replace(int signal, void (*expected)(int), void (*handler)(int)) {
    struct sigaction action{};
    if (::sigaction(signal, nullptr, &action) != 0 || action.sa_handler != expected) return;
    action = {};
    action.sa_handler = handler;
    action.sa_flags = SA_RESTART;
    ::sigaction(signal, &action, nullptr);
  }

  void install() {
    event_fd_ = checked_fd(::eventfd(0, EFD_CLOEXEC), "watch for Ctrl-C").release();
    owner_ = ::getpid();
    for (const int signal : signals) replace(signal, SIG_DFL, &handle);
  }

  void give_back() {
    const std::scoped_lock lock(mutex_);
    if (--borrowers_ > 0) return;
    for (const int signal : signals) replace(signal, &handle, SIG_DFL);
    ::close(event_fd_.exchange(-1));
    if (signal_ != 0) {
      flush_streams();
      die_of(signal_);
    }
  }

  std::mutex mutex_;
  int borrowers_ = 0;
  std::atomic<pid_t> owner_{0};
  std::atomic<int> event_fd_{-1};
  std::atomic<int> signal_{0};
  std::atomic<std::chrono::steady_clock::duration> first_at_{};
};

}  // namespace drover::detail
