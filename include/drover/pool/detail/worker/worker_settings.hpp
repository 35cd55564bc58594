#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cfenv>
#include <clocale>
#include <csignal>
#include <functional>
#include <iostream>
#include <locale>
#include <string>
#include <vector>

#include <drover/os/affinity.hpp>
#include <drover/os/child.hpp>
#include <drover/os/descriptor.hpp>
#include <drover/pool/detail/wire/framework.hpp>

namespace drover::detail {

/// What a task may change in its process, as it was when this was made. After a restore it must
/// live until the process ends, since the environment may point into it.
class worker_settings {
 public:
  worker_settings() {
    ::umask(file_mask_);
    std::fegetenv(&arithmetic_);
    ::pthread_sigmask(SIG_SETMASK, nullptr, &blocked_);
    ::sigaction(SIGTERM, nullptr, &on_stop_);
    ::sigaction(SIGCHLD, nullptr, &on_child_);
    for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
      variables_.push_back(*entry);
    }
    variables_.push_back(nullptr);
    if (framework().keep_settings != nullptr) restore_framework_ = framework().keep_settings();
  }

  /// The settings that take one system call between them. Throws if one cannot be put back.
  void restore_most() {
    if (folder_ && ::fchdir(folder_.get()) != 0) fail_errno("return to the working folder");
    if (environ == nullptr || !same_variables()) {
      in_use_ = variables_;  // a copy, since `setenv` writes to it
      environ = in_use_.data();
    }
    std::cout.flags(number_format_);
    std::cout.precision(digits_);
    if (std::locale() != locale_) std::locale::global(locale_);
    // NOLINTBEGIN(concurrency-mt-unsafe): no task is running
    if (c_locale_ != std::setlocale(LC_ALL, nullptr)) std::setlocale(LC_ALL, c_locale_.c_str());
    // NOLINTEND(concurrency-mt-unsafe)
    if (restore_framework_) restore_framework_();
    std::fesetenv(&arithmetic_);
  }

  /// Those that take a call each, which together cost more than an empty task.
  void restore_rest() const {
    ::umask(file_mask_);
    ::sigaction(SIGTERM, &on_stop_, nullptr);
    ::sigaction(SIGCHLD, &on_child_, nullptr);
    ::pthread_sigmask(SIG_SETMASK, &blocked_, nullptr);
    if (cpu_mask::of_this_thread() != cpus_) cpus_.apply_to_this_thread();
    reap_leftovers();
  }

 private:
  /// Reaps the processes that tasks started and that have ended, such as `system("true &")` leaves.
  void reap_leftovers() const {
    siginfo_t ended{};
    if (::waitid(P_ALL, 0, &ended, WEXITED | WNOHANG | WNOWAIT) != 0 || ended.si_pid == 0) return;
    for (const pid_t pid : own_children()) {
      if (std::ranges::count(children_, pid) == 0) ::waitpid(pid, nullptr, WNOHANG);
    }
  }

  [[nodiscard]] bool same_variables() const noexcept {
    char* const* now = environ;
    for (const char* const was : variables_) {
      if (*now++ != was) return false;
    }
    return true;
  }

  unique_fd folder_{::open(".", O_PATH | O_CLOEXEC)};
  mode_t file_mask_ = ::umask(077);
  std::fenv_t arithmetic_{};
  sigset_t blocked_{};
  struct sigaction on_stop_{};
  struct sigaction on_child_{};
  cpu_mask cpus_ = cpu_mask::of_this_thread();
  std::ios::fmtflags number_format_ = std::cout.flags();
  std::streamsize digits_ = std::cout.precision();
  std::vector<char*> variables_;
  std::vector<char*> in_use_;
  std::locale locale_;
  std::string c_locale_ = std::setlocale(LC_ALL, nullptr);  // NOLINT(concurrency-mt-unsafe)
  std::vector<pid_t> children_ = own_children();            // the set-up's, which it may wait for
  std::function<void()> restore_framework_;
};

}  // namespace drover::detail
