#pragma once

// Owners of what the driver hands out: contexts, memory, streams and events.

#ifdef DROVER_WITH_CUDA

#include <cstddef>
#include <memory>
#include <string>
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

// Memory that a device can reach. Copies share it, and any thread may drop the last one, but only
// after the work that uses the memory is done.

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

// Streams and events. Any thread may use them: each call makes their context current for itself.
// Failures throw `cuda_error`. Copies share one driver object.

/// A point in a stream's work. One that was never recorded counts as reached.
class gpu_event {
 public:
  explicit gpu_event(gpu_context context) : context_(std::move(context)) {
    constexpr unsigned flags = unsigned{CU_EVENT_BLOCKING_SYNC} | unsigned{CU_EVENT_DISABLE_TIMING};
    const context_scope scope = context_.enter();
    driver().create_event(&event_, flags);
    owner_ = context_.own(
        [event = event_](const driver_table& cuda) { cuda.destroy_event.unchecked(event); });
  }

  [[nodiscard]] CUevent get() const noexcept { return event_; }

  /// Moves the point to after all that `stream` holds now. Null is the default stream.
  void record(CUstream stream) const {
    const context_scope scope = context_.enter();
    driver().record_event(event_, stream);
  }

  /// Holds back what `stream` is given from now on until the point, as last recorded, is reached.
  void hold_back(CUstream stream) const {
    const context_scope scope = context_.enter();
    driver().stream_wait(stream, event_, 0U);
  }

  [[nodiscard]] bool reached() const {
    const context_scope scope = context_.enter();
    const CUresult result = driver().query_event.unchecked(event_);
    if (result == CUDA_ERROR_NOT_READY) return false;
    driver().query_event.check(result);
    return true;
  }

  /// Sleeps, without spinning, until the point is reached.
  void wait() const {
    const context_scope scope = context_.enter();
    driver().await_event(event_);
  }

 private:
  gpu_context context_;
  CUevent event_ = nullptr;
  std::shared_ptr<void> owner_;
};

/// A stream that does not synchronise with the default one. Its last copy waits for its work, so
/// declare it after the memory that the work uses.
class gpu_stream {
 public:
  explicit gpu_stream(gpu_context context) : context_(std::move(context)) {
    const gpu_event end(context_);
    const context_scope scope = context_.enter();
    driver().create_stream(&stream_, CU_STREAM_NON_BLOCKING);
    owner_ = context_.own([stream = stream_, end](const driver_table& cuda) {
      cuda.record_event.unchecked(end.get(), stream);
      cuda.await_event.unchecked(end.get());
      cuda.destroy_stream.unchecked(stream);
    });
  }

  [[nodiscard]] CUstream get() const noexcept { return stream_; }

  /// Queues a copy. `source` may be read at any time until a later event is reached.
  void copy_to_device(void* destination, const void* source, std::size_t bytes) const {
    if (bytes == 0) return;
    const context_scope scope = context_.enter();
    driver().copy_to_device(reinterpret_cast<CUdeviceptr>(destination), source, bytes, stream_);
  }

  /// Sleeps, without spinning, until all that was queued is done.
  void drain() const {
    const gpu_event end(context_);
    end.record(stream_);
    end.wait();
  }

 private:
  gpu_context context_;
  CUstream stream_ = nullptr;
  std::shared_ptr<void> owner_;
};

}  // namespace drover::detail

#endif
