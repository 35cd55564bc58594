#pragma once

#include <dlfcn.h>

#include <string>

namespace drover::detail {

inline constexpr const char* cuda_library_name = "libcuda.so.1";
inline constexpr const char* nvml_library_name = "libnvidia-ml.so.1";

/// A library found at run time. It is never unloaded: drivers leave threads and exit handlers.
class shared_library {
 public:
  /// With RTLD_NOLOAD among `flags`, finds the library only if the process already has it.
  explicit shared_library(const char* name, int flags = 0)
      : handle_(::dlopen(name, RTLD_NOW | RTLD_LOCAL | flags)) {
    if (handle_ != nullptr) return;
    const char* reason = ::dlerror();  // NOLINT(concurrency-mt-unsafe): it is kept per thread
    if (reason != nullptr) failure_ = reason;
  }

  explicit operator bool() const noexcept { return handle_ != nullptr; }

  /// What the loader said, if it refused.
  [[nodiscard]] const std::string& failure() const noexcept { return failure_; }

  /// Null if the library or the function is missing.
  template <class Function>
  [[nodiscard]] Function* find(const char* symbol) const noexcept {
    return handle_ != nullptr ? reinterpret_cast<Function*>(::dlsym(handle_, symbol)) : nullptr;
  }

 private:
  void* handle_;
  std::string failure_;
};

}  // namespace drover::detail
