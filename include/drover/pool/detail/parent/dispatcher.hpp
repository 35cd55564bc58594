#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <new>
#include <string>

#include <drover/pool/detail/parent/task_table.hpp>
#include <drover/pool/detail/parent/worker_set.hpp>
#include <drover/pool/detail/scheduling/scheduler.hpp>

namespace drover::detail {

/// Hands tasks to workers, and takes back those that were not begun.
///
/// When a function proves quick, its tasks are sent ahead, so that a worker need not wait for the
/// parent between them. Each still has its own message and outcome.
class dispatcher {
 public:
  /// A worker is sent about this much work ahead, which is recalled if one task runs for this long.
  static constexpr seconds patience{0.01};

  dispatcher(const pool_config& config, run_clock& clock, scheduler& plan, task_table& tasks,
             worker_set& workers)
      : config_(&config), clock_(&clock), plan_(&plan), tasks_(&tasks), workers_(&workers) {}

  /// Returns false if there is no room to copy the task's arguments, which fails the task.
  bool send(worker_record& worker, task_id id) {
    const task_table::entry& e = tasks_->at(id);
    const task_spec& spec = e.shared->spec();
    try {
      worker.send(spec.work, {.task = id,
                              .seed = spec.options.seed.value_or(0),
                              .attempt = e.attempts + 1,
                              .device_cap = plan_->gpus().cap(worker.id()),
                              .pause = is_paused(spec)});
    } catch (const std::bad_alloc&) {
      tasks_->complete(id, pending_failure{no_room_for_message()});
      return false;
    }
    if (worker.runs().size() > 1) return true;
    worker.process()->output().forget();
    worker.process()->output().route(spec.options.log, spec.options.log.empty() || is_paused(spec));
    begin_first_run(worker);
    if (spec.options.timeout && !is_paused(spec)) {
      workers_->kill_after(
          worker, *spec.options.timeout,
          {.kind = failure::timeout,
           .summary = concat("timed out after ", spec.options.timeout->count(), " s")});
    }
    return true;
  }

  void send_ahead(worker_record& worker) {
    const pool_options& options = config_->options;
    if (worker.runs().empty() || worker.killed() || !config_->devices.gpus.empty() ||
        options.fresh_workers || workers_->members().size() < options.workers ||
        !can_follow(worker.runs().back().task) || clock_->now() - worker.run_started() > patience) {
      return;
    }
    if (worker.runs().size() > depth_of(worker.runs().back().task) / 2) return;
    // Leave the other workers their share of what waits.
    for (std::size_t share = plan_->waiting().size() / options.workers; share > 0; --share) {
      const task_id next = plan_->waiting().begin()->first;
      if (!can_follow(next) || worker.runs().size() >= depth_of(next)) return;
      plan_->withdraw(next);
      send(worker, next);
    }
  }

  /// Starts the clock for the run that has come to the front.
  void begin_first_run(worker_record& worker) {
    worker.begin_first_run(clock_->now());
    tasks_->begin_attempt(worker.runs().front().task, worker.pid(), worker.place());
    pass_on_stop(worker);
  }

  /// If the run at the front has been stopped, tells the worker and starts its grace.
  void pass_on_stop(worker_record& worker) {
    const worker_record::run first = worker.runs().front();
    const task_table::entry& e = tasks_->at(first.task);
    if (!e.stopped) return;
    worker.process()->ask_to_stop(first.ticket);
    // A run with another behind it has ended already, and its result is on the way.
    if (worker.runs().size() == 1)
      workers_->kill_after(worker, e.grace, stopped_record(*e.stopped));
  }

  /// Puts back every run after ticket `started`.
  void recall_after(worker_record& worker, std::uint64_t started) {
    while (const std::optional<task_id> id = worker.drop_run_after(started)) {
      tasks_->recall(*id, worker.runs().empty());
    }
  }

  void note_duration(task_id id, seconds taken) {
    const std::uintptr_t function = tasks_->at(id).wants.gpu.function;
    if (const double fitting = patience / std::max(taken, patience / most_ahead); fitting >= 2) {
      // It grows by steps, since one quick run says little of the next.
      std::size_t& depth = depths_[function];
      depth = std::min(static_cast<std::size_t>(fitting), 2 * (depth + 1));
    } else {
      depths_.erase(function);
    }
  }

 private:
  static constexpr double most_ahead = 128;

  [[nodiscard]] bool is_paused(const task_spec& spec) const {
    const std::string& wanted = config_->paused_task;
    return !wanted.empty() && (wanted == spec.options.name || wanted == std::to_string(spec.id));
  }

  [[nodiscard]] std::size_t depth_of(task_id id) const {
    return depths_.at(tasks_->at(id).wants.gpu.function);
  }

  static bool has_channel(const call& work) {
    return std::ranges::count(work.arguments.resources, resource_kind::channel, &resource::kind) >
           0;
  }

  /// Only tasks that need nothing of their own, no booking, log or timer, go one behind another.
  /// One with a channel may wait for an earlier task, so it must not start before that.
  bool can_follow(task_id id) {
    const task_table::entry& e = tasks_->at(id);
    const task_spec& spec = e.shared->spec();
    return depths_.contains(e.wants.gpu.function) && spec.gang == 0 && !spec.options.timeout &&
           spec.options.log.empty() && !e.stopped && !is_paused(spec) &&
           !plan_->host().tracks(e.wants.host) && !has_channel(spec.work) &&
           !(config_->setup && has_channel(*config_->setup));
  }

  const pool_config* config_;
  run_clock* clock_;
  scheduler* plan_;
  task_table* tasks_;
  worker_set* workers_;
  /// For each quick function, how many of its runs a worker may hold.
  std::map<std::uintptr_t, std::size_t> depths_;
};

}  // namespace drover::detail
