#pragma once

#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <ctime>
#include <initializer_list>

namespace drover::detail {

inline sigset_t signal_set(std::initializer_list<int> signals) noexcept {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal : signals) sigaddset(&set, signal);
  return set;
}

/// Takes a signal that this thread has blocked, if it is pending, so that it has no effect.
inline void discard_pending(int signal) noexcept {
  const int code = errno;
  const sigset_t set = signal_set({signal});
  const timespec at_once{};
  ::sigtimedwait(&set, nullptr, &at_once);
  errno = code;
}

/// Blocks signals on this thread while it lives. A thread that is started meanwhile keeps the mask.
class blocked_signals {
 public:
  /// All of them.
  blocked_signals() noexcept {
    sigset_t all;
    sigfillset(&all);
    ::pthread_sigmask(SIG_BLOCK, &all, &before_);
  }
  explicit blocked_signals(int signal) noexcept {
    const sigset_t one = signal_set({signal});
    ::pthread_sigmask(SIG_BLOCK, &one, &before_);
  }
  blocked_signals(const blocked_signals&) = delete;
  blocked_signals& operator=(const blocked_signals&) = delete;
  ~blocked_signals() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

/// Ends this process by a signal's default action. A handler may call it.
[[noreturn]] inline void die_of(int signal) noexcept {
  std::signal(signal, SIG_DFL);
  const sigset_t set = signal_set({signal});
  ::pthread_sigmask(SIG_UNBLOCK, &set, nullptr);
  std::raise(signal);
  ::_exit(128 + signal);  // a container's first process is immune to its own signals
}

}  // namespace drover::detail
