#pragma once

// Runs part of a test in a child process, where it may die or change limits and mounts.

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <string>

#include <drover/os/descriptor.hpp>
#include <drover/os/error.hpp>

namespace support {

/// What a child returns if `mount_private_tmpfs` is refused.
inline const std::string no_namespaces = "this system forbids private mount namespaces";

/// The string that `body` returns in a child; or what it threw; or "signal N".
template <class Body>
std::string forked(Body body) {
  using namespace drover::detail;
  pipe_ends report = make_pipe();
  std::fflush(nullptr);
  const pid_t child = ::fork();
  if (child < 0) fail_errno("fork");
  if (child == 0) {
    for (const int fault : {SIGSEGV, SIGBUS, SIGABRT}) std::signal(fault, SIG_DFL);
    const rlimit no_core{};
    ::setrlimit(RLIMIT_CORE, &no_core);
    try {
      write_all(report.write.get(), std::string(body()));
    } catch (const std::exception& e) {
      write_all(report.write.get(), e.what());
    }
    ::_exit(0);
  }
  report.write = {};
  const std::string text = read_all(report.read.get());
  int status = 0;
  uninterrupted([&] { return ::waitpid(child, &status, 0); });
  return WIFSIGNALED(status) ? concat("signal ", WTERMSIG(status)) : text;
}

inline void lower_limit(decltype(RLIMIT_NOFILE) resource, rlim_t value) {
  const rlimit limit{.rlim_cur = value, .rlim_max = value};
  if (::setrlimit(resource, &limit) != 0) drover::detail::fail_errno("lower a limit");
}

/// Covers `folder` with a tmpfs of `size` ("48k") that only this process, which must have one
/// thread, and its descendants see. False where the system forbids it.
inline bool mount_private_tmpfs(const std::filesystem::path& folder, const std::string& size) {
  using namespace drover::detail;
  const auto put = [](const char* path, const std::string& text) {
    const unique_fd file(::open(path, O_WRONLY | O_CLOEXEC));
    return file && write_all(file.get(), text);
  };
  const std::string user = concat("0 ", ::geteuid(), " 1");
  const std::string group = concat("0 ", ::getegid(), " 1");
  return ::unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0 && put("/proc/self/setgroups", "deny") &&
         put("/proc/self/uid_map", user) && put("/proc/self/gid_map", group) &&
         ::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0 &&
         ::mount("tmpfs", folder.c_str(), "tmpfs", 0, ("size=" + size).c_str()) == 0;
}

inline std::ptrdiff_t entries_in(const std::filesystem::path& folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

}  // namespace support
