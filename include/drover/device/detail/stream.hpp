#pragma once

// Streams and events. Any thread may use them: each call makes their context current for itself.
// Failures throw `cuda_error`. Copies share one driver object.

#ifdef DROVER_WITH_CUDA

#include <cstddef>
#include <memory>
#include <utility>

#include <cuda.h>

#include <drover/device/detail/context.hpp>
#include <drover/device/detail/driver.hpp>

namespace drover::detail {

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
