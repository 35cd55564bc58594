#pragma once

#include <sys/auxv.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <drover/os/child.hpp>
#include <drover/os/this_process.hpp>

namespace drover::detail {

/// Tells a process started by `relaunch` what to become: "server <parent> <group>" or
/// "worker <parent> <group>".
inline constexpr const char* role_variable = "DROVER_ROLE";
/// Where such a process finds its socket, and a worker its status page.
inline constexpr int inherited_socket = 3;
inline constexpr int inherited_status = 4;

/// What `init` learned about this program.
struct DROVER_VISIBLE program {
  std::vector<std::string> arguments;
  std::atomic<bool> initialised{false};
};

inline std::string_view environment_value(const char* name) {
  const char* const value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): we never set it
  return value != nullptr ? value : "";
}

/// Throws the one error that a missing call to `init` gives.
inline void require_init() {
  if (process_wide<program>().initialised) return;
  fail(environment_value(role_variable).empty()
           ? "a process pool needs drover::init, which has not been called. Start main like this:"
           : "a worker ran main without reaching drover::init. Call it first, unconditionally:",
       "\n\n  int main(int argc, char** argv) {\n    drover::init(argc, argv);\n    ...\n  }\n");
}

/// The signals that the fork server receives through a descriptor, or must outlive. They are
/// blocked from `exec` on, so that threads started by static initialisers block them too.
inline sigset_t server_signals() noexcept {
  return signal_set({SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGPIPE});
}

/// Runs this program again, as far as `init`. `descriptors` become 1, 2, 3...
inline pid_t relaunch(std::string_view role, pid_t group, std::vector<std::string> environment,
                      std::vector<int> descriptors) {
  // The link outlives a deleted or rebuilt binary, but under Valgrind only its text is right.
  std::error_code failed;
  const std::string link = "/proc/self/exe";
  const std::string target = std::filesystem::read_symlink(link, failed);
  environment.push_back(concat(role_variable, '=', role, ' ', ::getpid(), ' ', group));
  return spawn({.program = failed || target.ends_with(" (deleted)") ? link : target,
                .arguments = process_wide<program>().arguments,
                .environment = environment_with(std::move(environment)),
                .descriptors = std::move(descriptors),
                .blocked = server_signals()});
}

}  // namespace drover::detail
