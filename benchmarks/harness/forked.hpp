#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <exception>
#include <filesystem>
#include <iostream>
#include <string>
#include <system_error>

#include "side.hpp"

namespace bench {

/// Returns the result of a system call, unless it is negative.
template <class Result>
Result checked(Result result, const char* call) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), call);
  return result;
}

/// Runs `work` in a bare child process, as the floors do.
template <class Work>
pid_t fork_to(Work work) {
  const pid_t child = checked(::fork(), "fork");
  if (child > 0) return child;
  try {
    work();
  } catch (const std::exception& e) {
    std::cerr << e.what() << '\n';
    ::_exit(1);
  }
  ::_exit(0);
}

inline void join(pid_t child) {
  int status = 0;
  checked(::waitpid(child, &status, 0), "waitpid");
  // LLVM's OpenMP leaves this behind when a process skips its exit handlers.
  std::error_code ignored;
  std::filesystem::remove(
      "/dev/shm/__KMP_REGISTERED_LIB_" + std::to_string(child) + '_' + std::to_string(::getuid()),
      ignored);
  check(status == 0, "a child to succeed");
}

}  // namespace bench
