#pragma once

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <string>
#include <string_view>

#include <drover/os/descriptor.hpp>

/// A forked process that runs `body(say)`, where `say(text)` sends the parent a line, and then
/// stays until it is killed.
class child {
 public:
  template <class Body>
  explicit child(Body body) : pid_(::fork()) {
    if (pid_ < 0) drover::detail::fail_errno("fork");
    if (pid_ > 0) {
      pipe_.write = {};
      return;
    }
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    const auto say = [this](const std::string& line) {
      drover::detail::write_all(pipe_.write.get(), line + '\n');
    };
    try {
      body(say);
    } catch (const std::exception& thrown) {
      say(thrown.what());
    }
    for (;;) ::pause();
  }
  child(const child&) = delete;
  child& operator=(const child&) = delete;
  ~child() {
    ::kill(pid_, SIGKILL);
    ::waitpid(pid_, nullptr, 0);
  }

  [[nodiscard]] pid_t pid() const noexcept { return pid_; }

  [[nodiscard]] std::string next_line() const {
    std::string line;
    for (char next = 0; ::read(pipe_.read.get(), &next, 1) == 1 && next != '\n';) line += next;
    return line;
  }

 private:
  drover::detail::pipe_ends pipe_ = drover::detail::make_pipe();
  pid_t pid_;
};
