#pragma once

#ifdef DROVER_WITH_CUDA

#include <memory>
#include <utility>

#include <cuda.h>

#include <drover/device/detail/driver.hpp>
#include <drover/os/on_release.hpp>

namespace drover::detail {

/// Makes a context current on this thread, then restores the one before.
class context_scope {
 public:
  explicit context_scope(CUcontext context) { driver().push_context(context); }
  context_scope(const context_scope&) = delete;
  context_scope& operator=(const context_scope&) = delete;
  ~context_scope() {
    CUcontext popped = nullptr;
    pop_->unchecked(&popped);
  }

 private:
  const decltype(driver_table::pop_context)* pop_ = &driver().pop_context;
};

/// A reference to a device's primary context, the one that the CUDA runtime and LibTorch use. It
/// is never reset or reconfigured. Copies share the reference. Thread-safe.
class gpu_context {
 public:
  /// Starts CUDA in this process. Throws `cuda_error`, or `error` if there is no driver.
  explicit gpu_context(int ordinal) {
    const driver_table& cuda = driver();
    CUdevice device = 0;
    cuda.init(0U);
    cuda.device_at(&device, ordinal);
    cuda.retain(&context_, device);
    reference_ = on_release([&cuda, device] { cuda.release.unchecked(device); });
  }

  [[nodiscard]] CUcontext get() const noexcept { return context_; }

  /// Current on this thread while the result lives.
  [[nodiscard]] context_scope enter() const { return context_scope(context_); }

  /// A token that keeps the context. Dropping its last copy, on any thread, calls
  /// `destroy(driver())` with the context current. `destroy` must not throw.
  template <class Destroy>
  [[nodiscard]] std::shared_ptr<void> own(Destroy destroy) const {
    return on_release([&cuda = driver(), kept = *this, destroy = std::move(destroy)] {
      // This fails once the driver has shut down, and then nothing is left to destroy.
      if (cuda.push_context.unchecked(kept.context_) != CUDA_SUCCESS) return;
      destroy(cuda);
      CUcontext popped = nullptr;
      cuda.pop_context.unchecked(&popped);
    });
  }

 private:
  CUcontext context_ = nullptr;
  std::shared_ptr<void> reference_;
};

}  // namespace drover::detail

#endif
