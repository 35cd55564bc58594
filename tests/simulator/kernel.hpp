#pragma once

// The simulated driver's entry points that the real one lacks.

#include <chrono>
#include <functional>

#include <cuda.h>

namespace simulator {

struct kernel {
  std::chrono::microseconds delay{0};  ///< before `body` runs
  std::function<void()> body{};        ///< runs on the stream's thread; may block, must not throw
  const void* uses = nullptr;          ///< device memory that may not be freed until it has run
};

}  // namespace simulator

#pragma GCC visibility push(default)
extern "C" {
CUresult simulatorLaunch(CUstream handle, const simulator::kernel* work);
/// Makes this process one that never started CUDA.
void simulatorReset();
}
#pragma GCC visibility pop
