#pragma once

#include <sys/auxv.h>

#include <cstddef>
#include <string>

#include <drover/pool/detail/program.hpp>
#include <drover/pool/detail/runtime.hpp>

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
  detail::assume_role(std::string(detail::environment_value(detail::role_variable)));
}

}  // namespace drover
