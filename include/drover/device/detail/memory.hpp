#pragma once

// Memory that a device can reach. Copies share it, and any thread may drop the last one, but only
// after the work that uses the memory is done.

#ifdef DROVER_WITH_CUDA

#include <cstddef>
#include <memory>
#include <string>

#include <cuda.h>

#include <drover/device/detail/context.hpp>
#include <drover/device/detail/driver.hpp>

namespace drover::detail {

/// Pins the caller's memory, which must stay mapped, so that copies from it are asynchronous.
/// A refusal is no error: the memory stays pageable and usable. The driver API keeps no "last
/// error", so a refusal cannot surface at a later kernel launch.
class host_registration {
 public:
  host_registration(const gpu_context& context, void* memory, std::size_t bytes) {
    if (bytes == 0) return;
    const context_scope scope = context.enter();
    const CUresult result = driver().pin.unchecked(memory, bytes, CU_MEMHOSTREGISTER_PORTABLE);
    if (result != CUDA_SUCCESS) {
      refusal_ = describe_failure("cuMemHostRegister", result);
      return;
    }
    owner_ = context.own([memory](const driver_table& cuda) { cuda.unpin.unchecked(memory); });
    bytes_ = bytes;
  }

  /// Zero after a refusal.
  [[nodiscard]] std::size_t pinned_bytes() const noexcept { return bytes_; }

  /// What the driver said if it refused; otherwise empty.
  [[nodiscard]] const std::string& refusal() const noexcept { return refusal_; }

 private:
  std::size_t bytes_ = 0;
  std::string refusal_;
  std::shared_ptr<void> owner_;
};

/// Uninitialised device memory, aligned to 256 bytes. The host must not dereference it.
class device_allocation {
 public:
  /// Throws `cuda_error`, with CUDA_ERROR_OUT_OF_MEMORY if the device has no room.
  device_allocation(const gpu_context& context, std::size_t bytes) : size_(bytes) {
    if (bytes == 0) return;
    const context_scope scope = context.enter();
    driver().allocate(&address_, bytes);
    owner_ = context.own(
        [address = address_](const driver_table& cuda) { cuda.deallocate.unchecked(address); });
  }

  [[nodiscard]] std::byte* data() const noexcept {
    return reinterpret_cast<std::byte*>(address_);  // NOLINT(performance-no-int-to-ptr)
  }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }

 private:
  CUdeviceptr address_ = 0;
  std::size_t size_;
  std::shared_ptr<void> owner_;
};

}  // namespace drover::detail

#endif
