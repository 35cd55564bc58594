#pragma once

#include <sys/types.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <drover/device/detail/card.hpp>
#include <drover/device/detail/discovery.hpp>
#include <drover/device/gpu.hpp>

namespace drover::detail {

/// The visible GPUs and what is held on them now, seen through NVML. It never starts CUDA, and
/// does not throw for a missing driver. Its const members are thread-safe.
class gpu_survey {
 public:
  [[nodiscard]] const std::vector<gpu>& gpus() const noexcept { return gpus_; }

  /// The cause and the remedy, when `gpus()` is empty.
  [[nodiscard]] const std::string& why_none() const noexcept { return found_.why_none; }

  /// Of `gpus()[index]`. Empty where the query is unsupported or fails.
  [[nodiscard]] std::optional<gpu_memory> memory(std::size_t index) const {
    [[maybe_unused]] void* const device = found_.devices.at(index).handle;
#ifdef DROVER_WITH_CUDA
    return found_.nvml->memory(device);
#else
    return std::nullopt;
#endif
  }

  /// The processes on `gpus()[index]` whose use is known and not zero. In a container the ids may
  /// be the host's.
  [[nodiscard]] std::map<pid_t, std::uint64_t> processes(std::size_t index) const {
    [[maybe_unused]] void* const device = found_.devices.at(index).handle;
#ifdef DROVER_WITH_CUDA
    return found_.nvml->processes(device);
#else
    return {};
#endif
  }

  /// Whether `gpus()[index]` is in exclusive mode, with no MPS server to share it out.
  [[nodiscard]] bool takes_one_process(std::size_t index) const {
    [[maybe_unused]] void* const device = found_.devices.at(index).handle;
#ifdef DROVER_WITH_CUDA
    const std::string mps = cuda_setting("CUDA_MPS_PIPE_DIRECTORY").value_or("/tmp/nvidia-mps");
    return found_.nvml->is_exclusive(device) && ::access((mps + "/control").c_str(), F_OK) != 0;
#else
    return false;
#endif
  }

 private:
  discovery found_ = discover_gpus();
  std::vector<gpu> gpus_ = describe_gpus(found_);
};

}  // namespace drover::detail
