#pragma once

#include <fcntl.h>
#include <sys/auxv.h>

#include <cstdlib>
#include <string>
#include <string_view>

#include <drover/pool/detail/fork_server.hpp>
#include <drover/pool/detail/program.hpp>
#include <drover/pool/detail/worker.hpp>

namespace drover {

/// Call this first in `main`. In your own process it returns at once. A pool runs the program
/// again to make its workers, and in that copy the call never returns, so a worker sees only its
/// arguments and what ran before this line.
inline void init(int argc, const char* const* argv) {
  auto& program = detail::process_wide<detail::program>();
  if (program.initialised) return;
  program.arguments.assign(argv, argv + argc);
  if (::getauxval(AT_BASE) == 0) {
    // Started as `ld.so program`: the executable is the loader, and needs its own arguments too.
    const std::string line = detail::read_text("/proc/self/cmdline");
    program.arguments.clear();
    for (std::size_t at = 0; at < line.size(); at += program.arguments.back().size() + 1) {
      program.arguments.emplace_back(&line[at]);
    }
  }
  program.initialised = true;

  const std::string role(detail::environment_value(detail::role_variable));
  const auto words = detail::split(role, " ");
  if (words.size() != 3) return;
  ::unsetenv(
      detail::role_variable);  // NOLINT(concurrency-mt-unsafe): a task's children are not ours
  const auto parent = static_cast<pid_t>(detail::leading_number(words[1]).value_or(0));
  const auto group = static_cast<pid_t>(detail::leading_number(words[2]).value_or(0));
  ::fcntl(detail::inherited_socket, F_SETFD, FD_CLOEXEC);
  detail::unique_fd socket(detail::inherited_socket);
  if (words[0] == "server") detail::fork_server::main(std::move(socket), parent, group);
  detail::worker::main(std::move(socket), detail::unique_fd(detail::inherited_status), parent,
                       group);
}

}  // namespace drover
