#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <drover/pool/detail/pool_config.hpp>
#include <drover/pool/detail/runtime.hpp>
#include <drover/pool/detail/task.hpp>

namespace drover::detail {

/// The part of `process_pool` that does not depend on any type. Thread-safe.
class pool_core {
 public:
  enum class admission : std::uint8_t { always, if_room, as_gang };

  pool_core(pool_options options, std::optional<call> setup)
      : config_(std::make_shared<const pool_config>(
            configure_pool(std::move(options), std::move(setup)))),
        engine_(start_engine(config_)) {}
  pool_core(const pool_core&) = delete;
  pool_core& operator=(const pool_core&) = delete;
  ~pool_core() { engine_->shut_down(); }

  [[nodiscard]] const pool_config& config() const noexcept { return *config_; }
  [[nodiscard]] engine& runner() const noexcept { return *engine_; }

  /// Numbers the tasks and queues them, all or none.
  std::vector<std::shared_ptr<task>> submit(std::vector<task_spec> specs, admission rule) {
    const pool_options& pool = config_->options;
    for (const task_spec& spec : specs) require_positive(spec.options.timeout, "timeout");
    std::vector<std::shared_ptr<task>> tasks;
    tasks.reserve(specs.size());
    const std::scoped_lock lock(mutex_);
    const std::size_t unfinished = engine_->unfinished() + specs.size();
    if (rule == admission::if_room &&
        unfinished - std::min(unfinished, pool.workers) > pool.max_waiting) {
      return tasks;
    }
    const task_id first = last_task_ + 1;
    for (task_spec& spec : specs) {
      task_options& own = spec.options;
      spec.id = ++last_task_;
      if (rule == admission::as_gang) spec.gang = first;
      if (!own.timeout) own.timeout = pool.timeout;
      if (!own.retries) own.retries = pool.retries;
      if (!own.seed) own.seed = derive_seed(pool.seed, spec.id);
      if (own.log.empty() && !pool.log_dir.empty())
        own.log = pool.log_dir / concat("task-", spec.id, ".log");
      tasks.push_back(std::make_shared<task>(std::move(spec), engine_));
    }
    engine_->unfinished() += tasks.size();
    if (!tasks.empty()) engine_->submit(tasks);
    return tasks;
  }

  void wait() const {
    for (std::size_t n = 0; (n = engine_->unfinished()) != 0;) engine_->unfinished().wait(n);
  }

 private:
  std::shared_ptr<const pool_config> config_;
  std::shared_ptr<engine> engine_;
  std::mutex mutex_;
  task_id last_task_ = 0;
};

}  // namespace drover::detail
