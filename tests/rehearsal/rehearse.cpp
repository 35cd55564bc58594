// rehearse COMMAND [ARG...]
//
// Runs a command, in C++ or Python, whose CUDA 13 LibTorch then finds a simulated card. It fails if
// the command does, or misuses the driver. The allocator, streams, generator and graphs are
// LibTorch's own. Below them runtime.cpp stands in for libcudart, and operators.cpp for the
// kernels.

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <iostream>
#include <string>

#include "card.hpp"

int main(int argc, char** argv) {
  const simulator::machine machine(rehearsal::one_card());
  const simulator::variable preload("LD_PRELOAD", RUNTIME_LIBRARY);
  pid_t command = 0;
  if (argc < 2 || ::posix_spawnp(&command, argv[1], nullptr, nullptr, argv + 1, environ) != 0) {
    std::cerr << "rehearse: name a command that exists\n";
    return 2;
  }
  int status = 0;
  ::waitpid(command, &status, 0);
  for (const std::string& misuse : machine.violations())
    std::cerr << "rehearse: " << misuse << '\n';
  if (!machine.violations().empty()) return 1;
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
