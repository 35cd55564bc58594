#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <drover/device/gpu.hpp>
#include <drover/os/linkage.hpp>

#ifdef DROVER_WITH_CUDA
#include <drover/device/detail/survey.hpp>
#endif

namespace drover::detail {

/// What is held on a GPU now, as far as NVML says.
struct gpu_reading {
  std::optional<gpu_memory> memory;
  std::map<pid_t, std::uint64_t> processes;
};

/// The GPUs that a pool uses; none means the CPU.
struct placement {
  std::vector<gpu> gpus{};
  std::vector<std::size_t> positions{};  ///< of each among the visible GPUs
  std::vector<bool> exclusive{};         ///< whether each takes only one process
  /// One for each GPU. Behind these, the supervisor is the same code with and without CUDA.
  std::vector<std::function<gpu_reading()>> gauges{};
};

/// Every visible GPU, or why there is none.
struct gpu_census {
  placement all;
  std::string why_none;
};

/// The one part of a pool that differs with DROVER_WITH_CUDA. It is always compiled in the source
/// that makes the pool, so a runtime that is compiled apart serves both kinds of program.
inline gpu_census take_gpu_census() {
#ifndef DROVER_WITH_CUDA
  return {.all = {}, .why_none = discover_gpus().why_none};
#else
  const auto survey = std::make_shared<const gpu_survey>();
  gpu_census found{.all = {.gpus = survey->gpus()}, .why_none = survey->why_none()};
  for (std::size_t position = 0; position != found.all.gpus.size(); ++position) {
    found.all.exclusive.push_back(survey->takes_one_process(position));
    found.all.gauges.emplace_back([survey, position] {
      return gpu_reading{survey->memory(position), survey->processes(position)};
    });
  }
  return found;
#endif
}

using census_taker = gpu_census (*)();

DROVER_RUNTIME std::string list_gpus(const std::vector<gpu>& gpus);

/// The position of the GPU that `entry`, a number or the start of a UUID, names.
DROVER_RUNTIME std::size_t find_gpu(std::string_view entry, const std::vector<gpu>& visible);

/// Interprets `pool_options::devices`. Never starts CUDA.
DROVER_RUNTIME placement choose_devices(std::string_view wanted, census_taker take_census);

}  // namespace drover::detail

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/pool/detail/scheduling/impl/placement.ipp>
#endif
