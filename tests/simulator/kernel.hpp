#pragma once

// The simulated driver's entry points that the real one lacks.

#include <chrono>
#include <cstdint>
#include <functional>
#include <vector>

#include <cuda.h>

namespace simulator {

struct kernel {
  std::chrono::microseconds delay{0};  ///< before `body` runs
  /// It may block if its stream has a thread. If it throws, that is a device-side assertion.
  std::function<void()> body{};
  std::vector<const void*> uses{};  ///< device memory that may not be freed until it has run
};

enum class memory_kind { pageable, pinned, device };

}  // namespace simulator

#pragma GCC visibility push(default)
extern "C" {
CUresult simulatorLaunch(CUstream handle, const simulator::kernel* work);
CUresult simulatorKindOf(const void* address, simulator::memory_kind* kind);
/// As cuStreamGetCaptureInfo, whose arguments differ between toolkits.
CUresult simulatorCaptureOf(CUstream handle, CUstreamCaptureStatus* status, std::uint64_t* id);
/// Records a violation.
void simulatorReport(const char* call, const char* misuse);
/// Makes this process one that never started CUDA.
void simulatorReset();
}
#pragma GCC visibility pop
