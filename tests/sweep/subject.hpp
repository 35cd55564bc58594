#pragma once

// A sweep in a process of its own, which a test can signal and kill. The test program runs itself
// with "subject" as its first argument.

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include <catch2/catch_test_macros.hpp>

#include <drover/generator.hpp>
#include <drover/os/descriptor.hpp>

namespace support {

class subject {
 public:
  /// Its standard error is `errors`, or else is discarded.
  explicit subject(std::vector<std::string> arguments, int errors = -1) {
    arguments.insert(arguments.begin(),
                     {std::filesystem::read_symlink("/proc/self/exe"), "subject"});
    std::vector<char*> argv(arguments.size() + 1, nullptr);
    std::ranges::transform(arguments, argv.begin(), [](std::string& word) { return word.data(); });
    posix_spawn_file_actions_t files{};
    ::posix_spawn_file_actions_init(&files);
    if (errors < 0) ::posix_spawn_file_actions_addopen(&files, 2, "/dev/null", O_WRONLY, 0);
    if (errors >= 0) ::posix_spawn_file_actions_adddup2(&files, errors, 2);
    posix_spawnattr_t attributes{};
    ::posix_spawnattr_init(&attributes);
    ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    const int problem = ::posix_spawn(&pid_, argv[0], &files, &attributes, argv.data(), environ);
    ::posix_spawn_file_actions_destroy(&files);
    ::posix_spawnattr_destroy(&attributes);
    REQUIRE(problem == 0);
  }
  subject(const subject&) = delete;
  subject& operator=(const subject&) = delete;
  ~subject() { kill_tree(); }

  pid_t pid() const { return pid_; }

  bool running() {
    if (int status = 0; !status_ && ::waitpid(pid_, &status, WNOHANG) == pid_) status_ = status;
    return !status_;
  }

  int wait() {
    if (int status = 0; !status_ && ::waitpid(pid_, &status, 0) == pid_) status_ = status;
    return status_.value_or(-1);
  }

  /// Returns false if the subject ends before `holds()` does.
  template <class Condition>
  bool run_until(Condition holds) {
    while (!holds()) {
      if (!running()) return false;
      std::this_thread::sleep_for(std::chrono::microseconds(500));
    }
    return true;
  }

  /// The sweep and its workers are one process group, and the fork server is the sweep's child.
  void kill_tree() {
    if (!running()) return;
    using namespace drover::detail;
    ::kill(-pid_, SIGSTOP);  // so that no child is reaped before it is killed
    std::error_code gone;
    for (const auto& thread :
         std::filesystem::directory_iterator(concat("/proc/", pid_, "/task"), gone)) {
      const std::string children = read_text(thread.path() / "children");
      for (const auto child : split(children, " \n"))
        ::kill(std::stoi(std::string(child)), SIGKILL);
    }
    ::kill(-pid_, SIGKILL);
    wait();
  }

 private:
  pid_t pid_ = 0;
  std::optional<int> status_;
};

inline std::string journal_of(const std::filesystem::path& dir) {
  return drover::detail::read_text(dir / "journal" / "shard-0.log");
}

inline std::size_t occurrences(const std::string& text, const std::string& part) {
  std::size_t count = 0;
  for (auto at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

/// Kills the sweep in `dir` up to `most` times, each a little after its journal has grown by a
/// random number of lines, and then lets it finish. Returns how many kills there were.
inline int finish_despite_kills(const std::filesystem::path& dir, int most,
                                drover::generator& random, int most_lines = 30) {
  for (int kills = 0;; ++kills) {
    const auto lines = [&] { return std::ranges::count(journal_of(dir), '\n'); };
    const auto enough = lines() + random.below(most_lines);
    subject run({dir});
    if (kills < most && run.run_until([&] { return lines() >= enough; })) {
      std::this_thread::sleep_for(std::chrono::microseconds(random.below(3000)));
      run.kill_tree();
    }
    if (run.wait() == 0) return kills;
    REQUIRE((WIFSIGNALED(run.wait()) && WTERMSIG(run.wait()) == SIGKILL));
  }
}

}  // namespace support
