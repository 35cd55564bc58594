#pragma once

#ifdef DROVER_TORCH_CUDA

#include <cstdint>
#include <map>

#include <ATen/cuda/CUDAGraph.h>
#include <c10/core/Event.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <c10/util/FunctionRef.h>
#include <c10/util/ScopeExit.h>

#include <drover/os/this_process.hpp>
#include <drover/torch/detail/process_state.hpp>

namespace drover::detail::steps {

/// Where a thread warms up and captures all its graphs. There is one for each GPU, since cuBLAS
/// keeps a workspace for every stream that it has seen.
class side_stream {
 public:
  static side_stream& of(at::Device device) {
    thread_local std::map<c10::DeviceIndex, side_stream> all;
    return all.try_emplace(device.index(), device).first->second;
  }

  explicit side_stream(at::Device device)
      : stream_(c10::cuda::getStreamFromPool(false, device.index())) {}

  /// Runs `work` on this stream, after all that is on the current one and before all that follows.
  void run(c10::function_ref<void()> work) const {
    const auto callers = c10::cuda::getCurrentCUDAStream(stream_.device_index());
    order(callers, stream_);
    try {
      const c10::cuda::CUDAStreamGuard guard(stream_);
      work();
    } catch (...) {
      order(stream_, callers);
      throw;
    }
    order(stream_, callers);
  }

  /// A graph may be replayed only while this is as it was at its capture. LibTorch frees the
  /// stream's cuBLAS workspaces with any of its graphs.
  [[nodiscard]] std::uint64_t generation() const noexcept { return generation_; }

  void note_destroyed_graph() noexcept { ++generation_; }

 private:
  static void order(const c10::cuda::CUDAStream& first, const c10::cuda::CUDAStream& second) {
    c10::Event done(c10::kCUDA);
    done.record(first);
    done.block(second);
  }

  c10::cuda::CUDAStream stream_;
  std::uint64_t generation_ = 0;
};

/// The kernels that some work launched, with their addresses.
class cuda_graph {
 public:
  explicit cuda_graph(at::Device device) : device_(device) {}
  cuda_graph(const cuda_graph&) = delete;
  cuda_graph& operator=(const cuda_graph&) = delete;
  ~cuda_graph() { stream_->note_destroyed_graph(); }

  /// None of the kernels runs. Work that waits for the GPU gets a `c10::Error`.
  void capture(c10::function_ref<void()> work) {
    stream_->run([&] {
      c10::cuda::device_synchronize();
      c10::cuda::CUDACachingAllocator::emptyCache();  // which a capture cannot do if it runs short
      // Refusing a wait before CUDA sees it leaves the capture in a state that can be ended.
      auto& waits = c10::cuda::warning_state();
      const auto allow_waits = c10::make_scope_exit(
          [&waits, before = waits.get_sync_debug_mode()] { waits.set_sync_debug_mode(before); });
      waits.set_sync_debug_mode(c10::cuda::SyncDebugMode::L_ERROR);
      graph_.capture_begin({0, 0}, cudaStreamCaptureModeThreadLocal);
      try {
        work();
      } catch (...) {
        abandon();
        throw;
      }
      end();
    });
  }

  /// On the current stream.
  void replay() {
    const c10::cuda::CUDAGuard guard(device_);
    graph_.replay();
  }

 private:
  void end() try { graph_.capture_end(); } catch (const c10::Error&) {
    process_wide<torch_process_state>().capture_broke = true;
    throw;
  }

  void abandon() try { end(); } catch (const c10::Error&) {
    // The error that spoilt the capture says more.
  }

  at::Device device_;
  side_stream* stream_ = &side_stream::of(device_);
  at::cuda::CUDAGraph graph_;
};

}  // namespace drover::detail::steps

#endif
