#pragma once

#include <dlfcn.h>

#include <drover/device/detail/shared_library.hpp>

namespace drover::detail {

/// Whether this process has initialised CUDA, after which its forked children cannot use it.
/// Loads and starts nothing. Such a child itself answers false, so ask before forking.
inline bool cuda_driver_started() {
  constexpr int not_initialized = 3;  // CUDA_ERROR_NOT_INITIALIZED
  constexpr int stub_library = 34;    // CUDA_ERROR_STUB_LIBRARY
  const shared_library driver(cuda_library_name, RTLD_NOLOAD);
  auto* const count_devices = driver.find<int(int*)>("cuDeviceGetCount");
  if (count_devices == nullptr) return false;
  int count = 0;
  const int result = count_devices(&count);
  return result != not_initialized && result != stub_library;
}

}  // namespace drover::detail
