#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include <drover/os/linkage.hpp>
#include <drover/os/this_process.hpp>
#include <drover/pool/detail/task/pool_config.hpp>
#include <drover/pool/detail/task/task.hpp>

namespace drover::detail {

/// The part of `process_pool` that does not depend on any type. Thread-safe.
class pool_core {
 public:
  enum class admission : std::uint8_t { always, if_room, as_gang };

  DROVER_RUNTIME pool_core(pool_options options, std::optional<call> setup,
                           census_taker take_census = take_gpu_census);
  pool_core(const pool_core&) = delete;
  pool_core& operator=(const pool_core&) = delete;
  DROVER_RUNTIME ~pool_core();

  [[nodiscard]] const pool_config& config() const noexcept { return *config_; }
  [[nodiscard]] bool stop_requested() const noexcept { return engine_->stop_requested(); }
  DROVER_RUNTIME void request_stop() const;

  /// Numbers the tasks and queues them, all or none.
  DROVER_RUNTIME std::vector<std::shared_ptr<task>> submit(std::vector<task_spec> specs,
                                                           admission rule);

  DROVER_RUNTIME void wait() const;

 private:
  std::shared_ptr<const pool_config> config_;
  std::shared_ptr<engine> engine_;
  home_process home_;
  std::mutex mutex_;
  task_id last_task_ = 0;
};

}  // namespace drover::detail

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/pool/detail/parent/impl/pool_core.ipp>
#endif
