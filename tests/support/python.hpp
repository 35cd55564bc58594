#pragma once

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <string>
#include <vector>

#include <catch2/catch_test_macros.hpp>

#include <drover/os/error.hpp>

namespace support {

/// Runs the interpreter named by DROVER_TEST_PYTHON, and requires that it succeeds. Without that
/// variable, skips the test.
inline void run_python(std::vector<std::string> arguments) {
  const char* const python = std::getenv("DROVER_TEST_PYTHON");
  if (python == nullptr || *python == '\0') SKIP("DROVER_TEST_PYTHON is not set");
  arguments.insert(arguments.begin(), python);
  std::vector<char*> argv(arguments.size() + 1, nullptr);
  for (std::size_t i = 0; i != arguments.size(); ++i) argv[i] = arguments[i].data();
  pid_t child = 0;
  REQUIRE(::posix_spawnp(&child, python, nullptr, nullptr, argv.data(), environ) == 0);
  int status = -1;
  drover::detail::uninterrupted([&] { return ::waitpid(child, &status, 0); });
  REQUIRE(status == 0);
}

}  // namespace support
