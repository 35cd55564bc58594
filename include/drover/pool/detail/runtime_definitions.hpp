#pragma once

#include <fcntl.h>

#include <cstdlib>
#include <memory>
#include <string>
#include <utility>

#include <drover/os/linkage.hpp>
#include <drover/pool/detail/fork_server.hpp>
#include <drover/pool/detail/inline_engine.hpp>
#include <drover/pool/detail/process_engine.hpp>
#include <drover/pool/detail/program.hpp>
#include <drover/pool/detail/worker.hpp>

// NOLINTBEGIN(misc-definitions-in-headers): inline, or else included by one source
namespace drover::detail {

DROVER_RUNTIME std::shared_ptr<engine> start_engine(std::shared_ptr<const pool_config> config) {
  if (config->runs_inline) return std::make_shared<inline_engine>(std::move(config));
  return std::make_shared<process_engine>(std::move(config));
}

/// Becomes what `role`, the value of `role_variable`, names. Returns only if it names nothing.
DROVER_RUNTIME void assume_role(const std::string& role) {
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
// NOLINTEND(misc-definitions-in-headers)
