#pragma once

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <initializer_list>
#include <new>
#include <string_view>

#include <c10/util/Exception.h>

#include <drover/pool/detail/wire/framework.hpp>

namespace drover::detail {

inline std::string_view text_of(const std::exception& thrown) {
  const auto* const torch_error = dynamic_cast<const c10::Error*>(&thrown);
  return torch_error != nullptr ? torch_error->what_without_backtrace() : thrown.what();
}

/// The size in "CUDA out of memory. Tried to allocate 1.50 GiB", or zero.
inline std::uint64_t refused_torch_bytes(const std::exception& thrown) {
  constexpr std::string_view lead = "out of memory. Tried to allocate ";
  const std::string_view text = text_of(thrown);
  const std::size_t at = text.find(lead);
  if (at == std::string_view::npos) return 0;
  double count = 0;
  const char* const end = text.data() + text.size();
  const std::string_view unit(std::from_chars(text.data() + at + lead.size(), end, count).ptr, end);
  if (!unit.starts_with(" GiB") && !unit.starts_with(" MiB")) return 0;
  return static_cast<std::uint64_t>(
      std::clamp(std::ldexp(count, unit[1] == 'G' ? 30 : 20), 0.0, 0x1p60));
}

/// Only the caching allocator has an exception type of its own, and TorchScript rewraps even
/// that, so most forms are told apart by their text.
inline fault classify_torch_error(const std::exception& thrown) {
  const std::string_view text = text_of(thrown);
  const auto mentions = [&](std::initializer_list<std::string_view> phrases) {
    return std::ranges::any_of(phrases, [&](std::string_view phrase) {
      return text.find(phrase) != std::string_view::npos;
    });
  };

  if (dynamic_cast<const std::bad_alloc*>(&thrown) != nullptr ||
      mentions({"DefaultCPUAllocator"})) {
    return fault::host_memory;
  }
  if (const auto* const runtime = dynamic_cast<const c10::AcceleratorError*>(&thrown)) {
    constexpr int memory_allocation = 2;  // cudaErrorMemoryAllocation
    return runtime->get_error_code() == memory_allocation ? fault::device_memory : fault::device;
  }
  if (dynamic_cast<const c10::OutOfMemoryError*>(&thrown) != nullptr ||
      mentions({"CUDA out of memory", "CUDA error: out of memory",
                "CUDA driver error: out of memory"})) {
    return fault::device_memory;
  }
  // The allocator asks NVML who holds the memory, and asserts if it may not know, as under MIG.
  if (mentions({"NVML_SUCCESS =="}) && mentions({"CUDACachingAllocator"}))
    return fault::device_memory;
  if (mentions({"_STATUS_ALLOC_FAILED", "CUFFT_ALLOC_FAILED", "CUBLAS_STATUS_NOT_INITIALIZED",
                "CUDNN_STATUS_NOT_INITIALIZED", "CUDNN_STATUS_INTERNAL_ERROR",
                "Unable to find a valid cuDNN algorithm", "was unable to find an engine"})) {
    return fault::probable_device_memory;
  }
  if (mentions({"CUDA error", "CUDA driver error", "_STATUS_EXECUTION_FAILED",
                "_STATUS_MAPPING_ERROR"})) {
    return fault::device;
  }
  return fault::none;
}

}  // namespace drover::detail
