// As much of libcudart 13 as LibTorch uses, over the simulated driver, for one device. It is
// preloaded, and leaves the names of errors to the real library.

#include <dlfcn.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>
#include <vector>

#include <cuda.h>
#include <cuda_runtime_api.h>

#include "simulator/kernel.hpp"

using simulator::memory_kind;

namespace {

thread_local cudaError_t last_error = cudaSuccess;

/// The two APIs number their errors alike.
cudaError_t noted(CUresult result) {
  const auto code = static_cast<cudaError_t>(result);
  if (code != cudaSuccess && code != cudaErrorNotReady) last_error = code;
  return code;
}

/// A C++ program has LibTorch from its start, and Python by the time that it asks for a device.
void replace_kernels() {
  if (::dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD) == nullptr) return;
  if (::dlopen(OPERATORS_LIBRARY, RTLD_LAZY) != nullptr) return;
  std::fprintf(stderr, "rehearse: %s\n", ::dlerror());
  std::abort();
}

[[gnu::constructor]] void start() { replace_kernels(); }

/// Makes the primary context current if none is, creating it the first time.
CUresult enter() {
  CUcontext context = nullptr;
  if (cuCtxGetCurrent(&context) == CUDA_SUCCESS && context != nullptr) return CUDA_SUCCESS;
  if (const CUresult result = cuInit(0)) return result;
  if (const CUresult result = cuDevicePrimaryCtxRetain(&context, 0)) return result;
  return cuCtxSetCurrent(context);
}

template <class Function, class... Arguments>
cudaError_t call(Function function, Arguments... arguments) {
  const CUresult entered = enter();
  return noted(entered != CUDA_SUCCESS ? entered : function(arguments...));
}

cudaError_t launch(cudaStream_t stream, const simulator::kernel& work) {
  return call(simulatorLaunch, stream, &work);
}

memory_kind kind_of(const void* address) {
  memory_kind kind = memory_kind::pageable;
  simulatorKindOf(address, &kind);
  return kind;
}

cudaError_t refuse(const char* name, const char* misuse) {
  simulatorReport(name, misuse);
  return noted(CUDA_ERROR_INVALID_VALUE);
}

CUresult unsupported() { return CUDA_ERROR_NOT_SUPPORTED; }

constexpr const char* real_kernel = "a real kernel was launched, which operators.cpp must replace";

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDA_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function,
                                             unsigned /*version*/, unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* found) {
  *function = ::dlsym(::dlopen("libcuda.so.1", RTLD_NOW), name);
  if (*function == nullptr) *function = reinterpret_cast<void*>(unsupported);
  if (found != nullptr) *found = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

// Devices.

cudaError_t cudaGetDeviceCount(int* count) {
  replace_kernels();
  *count = 0;
  if (const CUresult result = cuInit(0)) return noted(result);
  return noted(cuDeviceGetCount(count));
}

cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return noted(cuInit(0));
}

cudaError_t cudaSetDevice(int device) {
  return device == 0 ? noted(enter()) : refuse(__func__, "only device 0 is rehearsed");
}

cudaError_t cudaDeviceSynchronize() { return call(cuCtxSynchronize); }

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  *properties = {};
  std::strcpy(properties->name, "Simulated GPU");
  properties->major = 9;
  properties->pciBusID = 1;
  properties->multiProcessorCount = 1;
  properties->warpSize = 32;
  properties->maxThreadsPerMultiProcessor = 2048;
  cuInit(0);
  return noted(cuDeviceTotalMem(&properties->totalGlobalMem, device));
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -3;
  return cudaSuccess;
}

// Memory.

cudaError_t cudaMemGetInfo(std::size_t* available, std::size_t* total) {
  return call(cuMemGetInfo, available, total);
}

cudaError_t cudaMalloc(void** address, std::size_t bytes) {
  return call(cuMemAlloc, reinterpret_cast<CUdeviceptr*>(address), bytes);
}

cudaError_t cudaFree(void* address) {
  if (const cudaError_t result = cudaDeviceSynchronize();
      result != cudaSuccess || address == nullptr)
    return result;
  return call(cuMemFree, reinterpret_cast<CUdeviceptr>(address));
}

cudaError_t cudaHostAlloc(void** address, std::size_t bytes, unsigned /*flags*/) {
  *address = std::aligned_alloc(4096, ((bytes / 4096) + 1) * 4096);
  return call(cuMemHostRegister, *address, std::max<std::size_t>(bytes, 1), 0U);
}

cudaError_t cudaFreeHost(void* address) {
  if (const cudaError_t result = cudaDeviceSynchronize()) return result;
  const cudaError_t result = call(cuMemHostUnregister, address);
  std::free(address);
  return result;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  *attributes = {};
  if (kind_of(address) == memory_kind::pinned) attributes->type = cudaMemoryTypeHost;
  if (kind_of(address) == memory_kind::device) attributes->type = cudaMemoryTypeDevice;
  return cudaSuccess;
}

/// Pageable memory is read or written before the call returns, and any other when the stream gets
/// there.
cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  if (bytes == 0) return cudaSuccess;
  simulator::kernel copy{.body = [=] { std::memmove(to, from, bytes); }};
  if (kind_of(from) == memory_kind::pageable) {
    const auto* const first = static_cast<const std::byte*>(from);
    copy.body = [=, staged = std::vector(first, first + bytes)] {
      std::memcpy(to, staged.data(), bytes);
    };
  }
  for (const void* end : {static_cast<const void*>(to), from}) {
    if (kind_of(end) == memory_kind::device) copy.uses.push_back(end);
  }
  if (copy.uses.empty()) return refuse(__func__, "neither end is in device memory");
  if (const cudaError_t result = launch(stream, copy)) return result;
  return kind_of(to) == memory_kind::pageable ? cudaStreamSynchronize(stream) : cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* to, int value, std::size_t bytes, cudaStream_t stream) {
  return launch(stream, {.body = [=] { std::memset(to, value, bytes); }, .uses = {to}});
}

// Streams and events.

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  return call(cuStreamCreate, stream, flags);
}
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return call(cuStreamDestroy, stream); }
cudaError_t cudaStreamQuery(cudaStream_t stream) { return call(cuStreamQuery, stream); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return call(cuStreamSynchronize, stream); }
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return call(cuStreamWaitEvent, stream, event, flags);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return call(cuEventCreate, event, flags);
}
cudaError_t cudaEventDestroy(cudaEvent_t event) { return call(cuEventDestroy, event); }
cudaError_t cudaEventQuery(cudaEvent_t event) { return call(cuEventQuery, event); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return call(cuEventSynchronize, event); }
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return call(cuEventRecord, event, stream);
}
cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  return flags == 0 ? cudaEventRecord(event, stream) : refuse(__func__, "no flag is rehearsed");
}

// Graphs.

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  auto exchanged = static_cast<CUstreamCaptureMode>(*mode);
  const CUresult result = cuThreadExchangeStreamCaptureMode(&exchanged);
  *mode = static_cast<cudaStreamCaptureMode>(exchanged);
  return noted(result);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return call(cuStreamBeginCapture, stream, static_cast<CUstreamCaptureMode>(mode));
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return call(cuStreamEndCapture, stream, graph);
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph,
                                     const cudaGraphNode_t** /*dependencies*/,
                                     const cudaGraphEdgeData** /*edges*/, std::size_t* /*count*/) {
  if (graph != nullptr) return refuse(__func__, "a graph cannot be seen while it is captured");
  CUstreamCaptureStatus found = CU_STREAM_CAPTURE_STATUS_NONE;
  std::uint64_t number = 0;
  const cudaError_t result = call(simulatorCaptureOf, stream, &found, &number);
  *status = static_cast<cudaStreamCaptureStatus>(found);
  if (id != nullptr) *id = number;
  return result;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return cudaStreamGetCaptureInfo(stream, status);
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, std::size_t* count) {
  return call(cuGraphGetNodes, graph, nodes, count);
}
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* made, cudaGraph_t graph,
                                          unsigned long long flags) {
  return call(cuGraphInstantiateWithFlags, made, graph, flags);
}
cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  return call(cuGraphLaunch, graph, stream);
}
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return call(cuGraphDestroy, graph); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) { return call(cuGraphExecDestroy, graph); }

// Kernels.

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* /*config*/, const void* /*kernel*/,
                                void** /*arguments*/) {
  return refuse(__func__, real_kernel);
}

/// What `kernel<<<...>>>` calls first. Any error makes it skip the launch.
unsigned __cudaPushCallConfiguration(dim3 /*grid*/, dim3 /*block*/, std::size_t /*shared*/,
                                     cudaStream_t /*stream*/) {
  return refuse("<<<>>>", real_kernel);
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
