#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/types.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <drover/os/descriptor.hpp>
#include <drover/os/error.hpp>
#include <drover/os/on_release.hpp>
#include <drover/os/signals.hpp>
#include <drover/os/text.hpp>

// Starting, finding and describing child processes.
namespace drover::detail {

/// The entries of a folder whose names are numbers, such as /proc/self/fd.
inline std::vector<int> numbered_entries(const std::string& folder) {
  std::vector<int> numbers;
  DIR* const listing = ::opendir(folder.c_str());
  if (listing == nullptr) return numbers;
  const auto closer = on_release([listing] { ::closedir(listing); });
  while (const dirent* entry = ::readdir(listing)) {  // NOLINT(concurrency-mt-unsafe): own stream
    if (const auto n = leading_number(&entry->d_name[0])) numbers.push_back(static_cast<int>(*n));
  }
  return numbers;
}

/// This process's environment, with each "NAME=value" of `changes` added or replaced, and each
/// bare "NAME" removed.
inline std::vector<std::string> environment_with(std::vector<std::string> changes) {
  const auto name_of = [](std::string_view text) { return text.substr(0, text.find('=')); };
  std::vector<std::string> result;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    if (std::ranges::count(changes, name_of(*entry), name_of) == 0) result.emplace_back(*entry);
  }
  for (std::string& change : changes) {
    if (name_of(change) != change) result.push_back(std::move(change));
  }
  return result;
}

struct launch {
  std::string program;  ///< searched for in PATH unless it has a slash
  std::vector<std::string> arguments;
  std::vector<std::string> environment;
  /// These become the child's descriptors 1, 2, 3... Its input is /dev/null; it gets no others.
  std::vector<int> descriptors;
  sigset_t blocked = signal_set({});
};

/// Starts a program. The caller must `reap` it.
inline pid_t spawn(const launch& what) {
  const auto pointers = [](const std::vector<std::string>& strings) {
    std::vector<char*> result;
    result.reserve(strings.size() + 1);
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): posix_spawn does not write to them
    for (const std::string& text : strings) result.push_back(const_cast<char*>(text.c_str()));
    result.push_back(nullptr);
    return result;
  };
  posix_spawn_file_actions_t files;
  posix_spawnattr_t attributes;
  ::posix_spawn_file_actions_init(&files);
  ::posix_spawnattr_init(&attributes);
  const auto cleanup = on_release([&] {
    ::posix_spawn_file_actions_destroy(&files);
    ::posix_spawnattr_destroy(&attributes);
  });

  // A source that sits where another is about to go is first moved out of the way.
  const int end = static_cast<int>(what.descriptors.size()) + 1;
  std::vector<unique_fd> moved;
  int target = 1;
  for (int source : what.descriptors) {
    if (source < end) {
      moved.push_back(checked_fd(::fcntl(source, F_DUPFD_CLOEXEC, end), "copy a descriptor"));
      source = moved.back().get();
    }
    ::posix_spawn_file_actions_adddup2(&files, source, target++);
  }
  ::posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
#if defined(__GLIBC__) && (__GLIBC__ > 2 || __GLIBC_MINOR__ >= 34)
  ::posix_spawn_file_actions_addclosefrom_np(&files, end);
#else
  for (const int fd : numbered_entries("/proc/self/fd")) {
    if (fd >= end) ::posix_spawn_file_actions_addclose(&files, fd);
  }
#endif

  const sigset_t reset = signal_set({SIGCHLD});  // if it stayed ignored, `wait` would see nothing
  ::posix_spawnattr_setsigdefault(&attributes, &reset);
  ::posix_spawnattr_setsigmask(&attributes, &what.blocked);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);

  pid_t pid = 0;
  const int code =
      ::posix_spawnp(&pid, what.program.c_str(), &files, &attributes,
                     pointers(what.arguments).data(), pointers(what.environment).data());
  if (code != 0) fail("cannot start ", what.program, ": ", describe_errno(code));
  return pid;
}

/// Waits for a child and returns its wait status; empty if something else has reaped it.
inline std::optional<int> reap(pid_t child) noexcept {
  int status = 0;
  if (uninterrupted([&] { return ::waitpid(child, &status, 0); }) != child) return std::nullopt;
  return status;
}

/// True while `child` is ours and has not ended, and so while its pid cannot be another's.
inline bool is_running(pid_t child) noexcept {
  siginfo_t info{};
  return ::waitid(P_PID, static_cast<id_t>(child), &info, WEXITED | WNOHANG | WNOWAIT) == 0 &&
         info.si_pid == 0;
}

/// Lets a child go on if a signal has stopped it.
inline void resume_if_stopped(pid_t child) noexcept {
  siginfo_t info{};
  if (::waitid(P_PID, static_cast<id_t>(child), &info, WSTOPPED | WNOHANG | WNOWAIT) == 0 &&
      info.si_pid == child) {
    ::kill(child, SIGCONT);
  }
}

/// This process's children, adopted ones included.
inline std::vector<pid_t> own_children() {
  std::vector<pid_t> children;
  if (::access("/proc/thread-self/children", R_OK) == 0) {
    for (const int thread : numbered_entries("/proc/self/task")) {
      const std::string list = read_text(concat("/proc/self/task/", thread, "/children"));
      for (const std::string_view word : split(list, " \n")) {
        if (const auto pid = leading_number(word)) children.push_back(static_cast<pid_t>(*pid));
      }
    }
    // gVisor lists the children's threads too, and only a process can be waited for.
    std::erase_if(children, [](pid_t pid) {
      siginfo_t info{};
      return ::waitid(P_PID, static_cast<id_t>(pid), &info, WEXITED | WNOHANG | WNOWAIT) != 0;
    });
    return children;
  }
  // This kernel keeps no such list, so ask every process for its parent.
  for (const int pid : numbered_entries("/proc")) {
    const std::string stat = read_text(concat("/proc/", pid, "/stat"));
    const auto fields = split(std::string_view(stat).substr(stat.rfind(')') + 1), " ");
    if (fields.size() > 1 && leading_number(fields[1]) == static_cast<std::uint64_t>(::getpid())) {
      children.push_back(pid);
    }
  }
  return children;
}

/// "SIGSEGV (invalid memory access)".
inline std::string describe_signal(int signal) {
  switch (signal) {
    case SIGABRT:
      return "SIGABRT (aborted)";
    case SIGBUS:
      return "SIGBUS (memory that has no backing)";
    case SIGFPE:
      return "SIGFPE (arithmetic fault)";
    case SIGHUP:
      return "SIGHUP (hang-up)";
    case SIGILL:
      return "SIGILL (illegal instruction)";
    case SIGINT:
      return "SIGINT (interrupt)";
    case SIGKILL:
      return "SIGKILL";
    case SIGPIPE:
      return "SIGPIPE (broken pipe)";
    case SIGQUIT:
      return "SIGQUIT (quit)";
    case SIGSEGV:
      return "SIGSEGV (invalid memory access)";
    case SIGTERM:
      return "SIGTERM (termination request)";
    case SIGTRAP:
      return "SIGTRAP (trap)";
    case SIGXCPU:
      return "SIGXCPU (CPU time limit)";
    case SIGXFSZ:
      return "SIGXFSZ (file size limit)";
    default:
      return concat("signal ", signal);
  }
}

/// "exited with code 3" or "was killed by SIGKILL".
inline std::string describe_wait_status(int status) {
  return WIFSIGNALED(status) ? "was killed by " + describe_signal(WTERMSIG(status))
                             : concat("exited with code ", WEXITSTATUS(status));
}

}  // namespace drover::detail
