#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include <drover/os/this_process.hpp>
#include <drover/pool/detail/placement.hpp>
#include <drover/pool/detail/program.hpp>
#include <drover/pool/detail/signature.hpp>
#include <drover/pool/options.hpp>

namespace drover::detail {

/// A pool's options, checked and with every automatic choice made.
struct pool_config {
  pool_options options;
  placement devices;
  std::optional<call> setup;
  std::string paused_task;  ///< an id or a name
  bool runs_inline = false;
};

inline void require_positive(const std::optional<seconds>& limit, const char* name) {
  if (limit && !(*limit > seconds::zero())) fail(name, " must be longer than zero");
}

inline pool_config configure_pool(pool_options options, std::optional<call> setup) {
  require_init();
  require_positive(options.timeout, "timeout");
  require_positive(options.start_timeout, "start_timeout");
  const std::size_t cpus = usable_cpus();
  if (options.workers == 0) {
    options.workers =
        std::max<std::size_t>(cpus / std::max<std::size_t>(options.threads_per_worker, 1), 1);
  }
  if (options.workers > 65536)
    fail("workers = ", options.workers, " is too many; was it negative?");
  if (options.threads_per_worker == 0) {
    options.threads_per_worker = std::max<std::size_t>(cpus / options.workers, 1);
  }
  if (!options.log_dir.empty()) {
    std::error_code problem;
    options.log_dir = std::filesystem::absolute(options.log_dir);
    std::filesystem::create_directories(options.log_dir, problem);
    if (problem) fail("cannot create log_dir ", options.log_dir, ": ", problem.message());
  }
  placement devices = choose_devices(options.devices);
  const std::string_view in_process = environment_value("DROVER_INLINE");
  return {.options = std::move(options),
          .devices = std::move(devices),
          .setup = std::move(setup),
          .paused_task = std::string(environment_value("DROVER_PAUSE")),
          .runs_inline = !in_process.empty() && in_process != "0"};
}

/// SplitMix64's finaliser, twice, so that near pool seeds and near ids give unrelated seeds.
constexpr std::uint64_t derive_seed(std::uint64_t pool_seed, std::uint64_t task) noexcept {
  const auto mix = [](std::uint64_t x) {
    x += 0x9e3779b97f4a7c15U;
    x = (x ^ (x >> 30U)) * 0xbf58476d1ce4e5b9U;
    x = (x ^ (x >> 27U)) * 0x94d049bb133111ebU;
    return x ^ (x >> 31U);
  };
  return mix(mix(pool_seed) + task);
}

}  // namespace drover::detail
