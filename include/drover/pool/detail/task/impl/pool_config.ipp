#pragma once

#include <algorithm>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include <drover/cpus.hpp>
#include <drover/pool/detail/scheduling/placement.hpp>
#include <drover/pool/detail/task/pool_config.hpp>
#include <drover/pool/detail/task/program.hpp>
#include <drover/pool/detail/wire/signature.hpp>
#include <drover/pool/options.hpp>

namespace drover::detail {

void require_positive(const std::optional<seconds>& limit, const char* name) {
  if (limit && !(*limit > seconds::zero())) fail(name, " must be longer than zero");
}

pool_config configure_pool(pool_options options, std::optional<call> setup,
                           census_taker take_census) {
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
  placement devices = choose_devices(options.devices, take_census);
  const std::string_view in_process = environment_value("DROVER_INLINE");
  return {.options = std::move(options),
          .devices = std::move(devices),
          .setup = std::move(setup),
          .paused_task = std::string(environment_value("DROVER_PAUSE")),
          .runs_inline = !in_process.empty() && in_process != "0"};
}

}  // namespace drover::detail
