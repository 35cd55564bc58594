#pragma once

#include <fcntl.h>
#include <sys/auxv.h>

#include <cstddef>
#include <cstdlib>
#include <string>
#include <utility>

#include <drover/pool/detail/parent/server_start.hpp>
#include <drover/pool/detail/task/program.hpp>
#include <drover/pool/detail/wire/framework.hpp>
#include <drover/pool/detail/worker/fork_server.hpp>
#include <drover/pool/detail/worker/worker.hpp>
#include <drover/pool/init.hpp>

namespace drover::detail {

/// Becomes what `role`, the value of `role_variable`, names. Returns only if it names nothing.
inline void assume_role(const std::string& role) {
  const auto words = split(role, " ");
  if (words.size() != 3) return;
  ::unsetenv(role_variable);  // NOLINT(concurrency-mt-unsafe): a task's children are not ours
  const auto parent = static_cast<pid_t>(leading_number(words[1]).value_or(0));
  const auto group = static_cast<pid_t>(leading_number(words[2]).value_or(0));
  ::fcntl(inherited_socket, F_SETFD, FD_CLOEXEC);
  unique_fd socket(inherited_socket);
  if (words[0] == "server") fork_server::main(std::move(socket), parent, group);
  worker::main(std::move(socket), unique_fd(inherited_status), parent, group);
}

}  // namespace drover::detail

namespace drover {

void init(int argc, const char* const* argv) {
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
  detail::assume_role(std::string(detail::environment_value(detail::role_variable)));
  if (detail::framework().start_worker != nullptr)
    detail::process_wide<detail::spare_server>().fork_now();
}

}  // namespace drover
