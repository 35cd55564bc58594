#pragma once

#ifdef DROVER_WITH_CUDA

#include <string>

#include <cuda.h>

#include <drover/device/detail/cuda_error.hpp>
#include <drover/device/detail/shared_library.hpp>
#include <drover/os/error.hpp>
#include <drover/os/text.hpp>
#include <drover/os/this_process.hpp>

namespace drover::detail {

/// "<call> failed with CUDA_ERROR_<NAME> (<code>)", with the remedy where one is known.
inline std::string describe_failure(const char* call, CUresult code) {
  const char* name = nullptr;
  const shared_library library(cuda_library_name);
  if (auto* const get_name = library.find<decltype(cuGetErrorName)>("cuGetErrorName")) {
    get_name(code, &name);
  }
  std::string text = concat(call, " failed with ", name != nullptr ? name : "a CUDA error", " (",
                            static_cast<int>(code), ")");
  if (code == CUDA_ERROR_OUT_OF_MEMORY) text += ": out of memory";
  if (code == CUDA_ERROR_NOT_INITIALIZED) text += "; a forked child cannot use its parent's CUDA";
  if (code == CUDA_ERROR_NO_DEVICE || code == CUDA_ERROR_INVALID_DEVICE) {
    text += "; check `nvidia-smi -L` and CUDA_VISIBLE_DEVICES";
  }
  return text;
}

template <class Function>
class driver_call;

/// One entry point of the driver. Calling it throws `cuda_error` unless it succeeds.
template <class... Args>
class driver_call<CUresult(Args...)> {
 public:
  /// Throws `error` if the driver or the entry point is missing.
  driver_call(const shared_library& library, const char* symbol)
      : symbol_(symbol), function_(library.find<CUresult(Args...)>(symbol)) {
    if (!library) fail("no NVIDIA driver is available (", library.failure(), "); install it");
    if (function_ == nullptr) fail("the NVIDIA driver lacks ", symbol, "; install a newer one");
  }

  void operator()(Args... args) const { check(function_(args...)); }

  /// For destructors, and for results that are not failures.
  CUresult unchecked(Args... args) const noexcept {  // NOLINT(modernize-use-nodiscard)
    return function_(args...);
  }

  void check(CUresult result) const {
    if (result != CUDA_SUCCESS) throw cuda_error(result, describe_failure(symbol_, result));
  }

 private:
  const char* symbol_;
  CUresult (*function_)(Args...);
};

/// The part of the driver API that drover uses. Loading it does not start CUDA.
struct DROVER_VISIBLE driver_table {
  shared_library library{cuda_library_name};

  driver_call<decltype(cuInit)> init{library, "cuInit"};
  driver_call<decltype(cuDeviceGetCount)> device_count{library, "cuDeviceGetCount"};
  driver_call<decltype(cuDeviceGet)> device_at{library, "cuDeviceGet"};
  driver_call<decltype(cuDeviceGetUuid)> device_uuid{library, "cuDeviceGetUuid_v2"};

  driver_call<decltype(cuDevicePrimaryCtxRetain)> retain{library, "cuDevicePrimaryCtxRetain"};
  driver_call<decltype(cuDevicePrimaryCtxRelease)> release{library, "cuDevicePrimaryCtxRelease_v2"};
  driver_call<decltype(cuCtxPushCurrent)> push_context{library, "cuCtxPushCurrent_v2"};
  driver_call<decltype(cuCtxPopCurrent)> pop_context{library, "cuCtxPopCurrent_v2"};

  driver_call<decltype(cuMemAlloc)> allocate{library, "cuMemAlloc_v2"};
  driver_call<decltype(cuMemFree)> deallocate{library, "cuMemFree_v2"};
  driver_call<decltype(cuMemHostRegister)> pin{library, "cuMemHostRegister_v2"};
  driver_call<decltype(cuMemHostUnregister)> unpin{library, "cuMemHostUnregister"};
  driver_call<decltype(cuMemcpyHtoDAsync)> copy_to_device{library, "cuMemcpyHtoDAsync_v2"};

  driver_call<decltype(cuStreamCreate)> create_stream{library, "cuStreamCreate"};
  driver_call<decltype(cuStreamDestroy)> destroy_stream{library, "cuStreamDestroy_v2"};
  driver_call<decltype(cuStreamWaitEvent)> stream_wait{library, "cuStreamWaitEvent"};

  driver_call<decltype(cuModuleLoadData)> load_module{library, "cuModuleLoadData"};
  driver_call<decltype(cuModuleGetFunction)> find_kernel{library, "cuModuleGetFunction"};
  driver_call<decltype(cuFuncSetAttribute)> set_attribute{library, "cuFuncSetAttribute"};
  driver_call<decltype(cuLaunchKernel)> launch{library, "cuLaunchKernel"};

  driver_call<decltype(cuEventCreate)> create_event{library, "cuEventCreate"};
  driver_call<decltype(cuEventDestroy)> destroy_event{library, "cuEventDestroy_v2"};
  driver_call<decltype(cuEventRecord)> record_event{library, "cuEventRecord"};
  driver_call<decltype(cuEventQuery)> query_event{library, "cuEventQuery"};
  driver_call<decltype(cuEventSynchronize)> await_event{library, "cuEventSynchronize"};
};

/// Loads the driver on first use; throws `error` if there is none. Thread-safe.
inline const driver_table& driver() { return process_wide<driver_table>(); }

}  // namespace drover::detail

#endif
