#pragma once

#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <drover/arena.hpp>
#include <drover/os/child.hpp>
#include <drover/pool.hpp>

#include "support/error_of.hpp"
#include "support/forked.hpp"
#include "support/scratch.hpp"

namespace pool_test {

using namespace std::chrono_literals;
using Catch::Matchers::ContainsSubstring;
using drover::channel;
using drover::failure;
using drover::process_pool;
using drover::shared_tensor;
using drover::writable_tensor;

inline int twice(int x) { return 2 * x; }
inline pid_t own_pid() { return ::getpid(); }

template <class T>
T echo(T value) {
  return value;
}

[[noreturn]] inline void block_forever() {
  for (;;) ::pause();
}

/// Says that it has started, and never ends.
inline void hang(const channel<pid_t>& started) {
  started.send(::getpid());
  block_forever();
}

/// Says that it has started, and returns what it is then sent.
inline int gated(const channel<pid_t>& started, const channel<int>& gate) {
  started.send(::getpid());
  return gate.receive().value_or(-1);
}

/// For a state that nothing announces. The watchdog bounds the wait.
inline void await(const std::function<bool()>& condition) {
  while (!condition()) std::this_thread::sleep_for(1ms);
}

inline int until_stopped(const channel<pid_t>& started) {
  started.send(::getpid());
  await(drover::this_task::stop_requested);
  return 7;
}

using support::error_of;

/// Under the sanitizers no tool is given, since it takes many seconds to read such a program.
inline bool names_frames() {
  const char* const tool = std::getenv("ADDR2LINE");
  return tool == nullptr || std::string(tool) != "false";
}

inline std::ptrdiff_t open_descriptors() { return support::entries_in("/proc/self/fd"); }

/// Refers to one process even after its pid is reused. gVisor has no pidfd.
class process_watch {
 public:
  explicit process_watch(pid_t pid) : pid_(pid), start_(start_if_alive()) {}

  [[nodiscard]] bool ends_within(std::chrono::milliseconds limit) const {
    const auto deadline = std::chrono::steady_clock::now() + limit;
    await([&] { return has_ended() || std::chrono::steady_clock::now() >= deadline; });
    return has_ended();
  }
  void await_end() const {
    await([&] { return has_ended(); });
  }

 private:
  [[nodiscard]] bool has_ended() const { return start_.empty() || start_if_alive() != start_; }

  [[nodiscard]] std::string start_if_alive() const {
    using namespace drover::detail;
    const std::string stat = read_text(concat("/proc/", pid_, "/stat"));
    const auto fields = split(std::string_view(stat).substr(stat.rfind(')') + 1), " ");
    // A zombie is in state X while it is being reaped.
    const bool dead = fields.size() < 20 || fields[0] == "Z" || fields[0] == "X";
    return dead ? "" : std::string(fields[19]);
  }

  pid_t pid_;
  std::string start_;
};

/// Whole programs, which `main` runs in place of the tests when it is given a name.
inline std::map<std::string, std::function<int()>>& scenarios() {
  static std::map<std::string, std::function<int()>> all;
  return all;
}

inline std::string add_scenario(const std::string& name, std::function<int()> body) {
  scenarios()[name] = std::move(body);
  return name;
}

template <class... Parts>
void say(const Parts&... parts) {
  drover::detail::write_all(STDOUT_FILENO, drover::detail::concat(parts..., '\n'));
}

/// A running scenario, in a process group of its own, with both its streams on one pipe.
class program {
 public:
  explicit program(const std::string& scenario, std::vector<std::string> environment = {},
                   std::vector<std::string> command = {
                       std::filesystem::read_symlink("/proc/self/exe")}) {
    using namespace drover::detail;
    pipe_ends pipe = make_pipe();
    command.insert(command.end(), {"--scenario", scenario});
    pid_ = spawn({.program = command.front(),
                  .arguments = command,
                  .environment = environment_with(std::move(environment)),
                  .descriptors = {pipe.write.get(), pipe.write.get()}});
    output_ = std::move(pipe.read);
  }
  program(const program&) = delete;
  program& operator=(const program&) = delete;
  ~program() {
    if (pid_ == 0) return;
    ::kill(pid_, SIGKILL);
    drover::detail::reap(pid_);
  }

  [[nodiscard]] pid_t pid() const noexcept { return pid_; }

  /// What follows `marker` on the next line that has it.
  std::string expect(const std::string& marker) {
    for (std::string line;;) {
      char c = 0;
      if (::read(output_.get(), &c, 1) != 1)
        throw std::logic_error("no \"" + marker + "\" in:\n" + text_);
      text_ += c;
      if (c != '\n') {
        line += c;
      } else if (const auto at = line.find(marker); at != std::string::npos) {
        return line.substr(at + marker.size());
      } else {
        line.clear();
      }
    }
  }

  /// All that it printed, and then how it ended.
  std::string finish() {
    text_ += drover::detail::read_all(output_.get());
    return text_ + drover::detail::describe_wait_status(
                       drover::detail::reap(std::exchange(pid_, 0)).value_or(-1));
  }

 private:
  pid_t pid_ = 0;
  drover::detail::unique_fd output_;
  std::string text_;
};

}  // namespace pool_test
