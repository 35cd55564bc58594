#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include <drover/pool/detail/parent/inline_engine.hpp>
#include <drover/pool/detail/parent/pool_core.hpp>
#include <drover/pool/detail/parent/process_engine.hpp>
#include <drover/pool/detail/task/pool_config.hpp>
#include <drover/pool/detail/task/task.hpp>

namespace drover::detail {

/// A forked child leaves its copy alone: to take it down would take down the parent's workers.
inline std::shared_ptr<engine> start_engine(std::shared_ptr<const pool_config> config) {
  const standard_numbers_held streams;  // Asio opens descriptors of its own
  const auto destroy = [home = home_process()](const engine* runner) {
    if (home.is_here()) delete runner;
  };
  if (config->runs_inline) return {new inline_engine(std::move(config)), destroy};
  return {new process_engine(std::move(config)), destroy};
}

pool_core::pool_core(pool_options options, std::optional<call> setup, census_taker take_census)
    : config_(std::make_shared<const pool_config>(
          configure_pool(std::move(options), std::move(setup), take_census))),
      engine_(start_engine(config_)) {}

pool_core::~pool_core() {
  if (home_.is_here()) engine_->shut_down();
}

void pool_core::request_stop() const {
  home_.require("pool");
  engine_->request_stop();
}

std::vector<std::shared_ptr<task>> pool_core::submit(std::vector<task_spec> specs, admission rule) {
  home_.require("pool");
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

void pool_core::wait() const {
  home_.require("pool");
  for (std::size_t n = 0; (n = engine_->unfinished()) != 0;) engine_->unfinished().wait(n);
}

}  // namespace drover::detail
