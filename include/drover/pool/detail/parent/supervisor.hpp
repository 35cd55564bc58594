#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include <boost/asio/post.hpp>

#include <drover/pool/detail/parent/dispatcher.hpp>
#include <drover/pool/detail/parent/peer.hpp>
#include <drover/pool/detail/parent/task_table.hpp>
#include <drover/pool/detail/parent/worker_set.hpp>
#include <drover/pool/detail/scheduling/memory_watch.hpp>
#include <drover/pool/detail/scheduling/scheduler.hpp>
#include <drover/pool/detail/task/execute.hpp>

namespace drover::detail {

/// Joins the scheduler's decisions to the workers' processes. It belongs to one thread, which runs
/// the `io_context` and calls `step` after each batch of events.
class supervisor final : worker_set::listener {
 public:
  supervisor(engine& owner, const std::shared_ptr<boost::asio::io_context>& io,
             const pool_config& config)
      : owner_(&owner),
        config_(&config),
        watch_(config.devices),
        plan_(config.options.workers, watch_.make_gpu_ledger(config.options.workers),
              watch_.make_host_ledger(config.options.workers)),
        tasks_(owner, plan_, config.devices.gpus.size()),
        workers_(io, config, clock_, *this),
        dispatcher_(config, clock_, plan_, tasks_, workers_),
        timer_(*io) {
    if (config.options.fresh_workers && !has_gpus() && !config.setup) plan_.overlap_starts();
  }

  /// The server loads the program while the caller goes on. A failure shows at the first task.
  void warm_up() {
    static_cast<void>(guarded([this] { workers_.prepare(); }));
  }

  void admit(std::shared_ptr<task> fresh) {
    watching_host_ = watching_host_ || fresh->spec().options.host_memory > 0;
    tasks_.add(std::move(fresh));
  }

  void cancel(task_id id, seconds grace, failure kind = failure::cancelled) {
    if (!tasks_.contains(id)) return;
    if (plan_.waiting().contains(id)) {
      return tasks_.complete(id, pending_failure{stopped_record(kind)});
    }
    task_table::entry& e = tasks_.at(id);
    e.grace = e.stopped ? std::min(e.grace, grace) : grace;
    e.stopped = e.stopped.value_or(kind);
    for (auto& [number, worker] : workers_.members()) {
      if (std::ranges::count(worker.runs(), id, &worker_record::run::task) == 0) continue;
      recall_unstarted(worker);
      if (!worker.runs().empty()) dispatcher_.pass_on_stop(worker);
    }
  }

  /// Ends every task, and starts none from now on.
  void stop(failure kind, seconds grace) {
    if (stopped_) return;
    stopped_ = kind;
    std::vector<task_id> running;
    for (auto& [id, worker] : workers_.members()) {
      for (const auto& run : worker.runs()) running.push_back(run.task);
    }
    for (const task_id id : running) cancel(id, grace, kind);
  }

  [[nodiscard]] program_streams& streams() noexcept { return workers_.streams(); }
  [[nodiscard]] bool stopped() const noexcept { return stopped_.has_value(); }
  [[nodiscard]] bool has_tasks() const noexcept { return !tasks_.empty(); }

  /// After `stop`: true once no task is left and the workers that have state have dropped it.
  [[nodiscard]] bool wound_down() {
    return tasks_.empty() && std::ranges::none_of(workers_.members(), [](const auto& m) {
             return m.second.dismissed();
           });
  }

  /// Ends every process now, and fails every task that is left.
  void abandon(const failure_record& reason) {
    workers_.disband();
    tasks_.fail_all({.record = reason});
  }

  /// Acts on all that has happened since the last call.
  void step() {
    const seconds now = clock_.now();
    for (const task_id id : plan_.held_back()) {
      if (tasks_.contains(id)) tasks_.at(id).held_back += now - last_step_;
    }
    last_step_ = now;
    const bool measuring = (has_gpus() || watching_host_) && !tasks_.empty();
    if (measuring && (stale_ || now - measured_at_ >= run_clock::tick / 2)) measure();
    if (!measuring) stale_ = true;

    for (auto& [id, worker] : workers_.members()) {
      if (worker.runs().size() > 1 && now - worker.run_started() > dispatcher::patience) {
        dispatcher_.note_duration(worker.runs().front().task, now - worker.run_started());
        recall_unstarted(worker);
      }
    }
    if (stopped_) {
      wind_down();
    } else if (!owner_->stop_requested()) {
      dispatch();
    }

    if (const auto next = workers_.enforce_deadlines(now))
      wake_within(std::min(*next, run_clock::tick), now);
    if (measuring) wake_within(run_clock::tick, now);
    if (std::ranges::any_of(workers_.members(),
                            [](const auto& m) { return m.second.runs().size() > 1; })) {
      wake_within(dispatcher::patience, now);
    }
  }

 private:
  /// The pool stops trying after 3 failures in a row, or 30 kills from outside.
  static constexpr int trouble_limit = 30;
  static int weight_of(const failure_record& death) {
    return death.signal == SIGKILL ? 1 : trouble_limit / 3;
  }

  [[nodiscard]] bool has_gpus() const noexcept { return !config_->devices.gpus.empty(); }

  void wake_within(seconds delay, seconds now) {
    if (wake_at_ && *wake_at_ <= now + delay) return;
    wake_at_ = now + delay;
    timer_.expires_after(std::chrono::ceil<std::chrono::microseconds>(delay));
    timer_.async_wait([this](const boost::system::error_code& replaced) {
      if (!replaced) wake_at_.reset();
    });
  }

  void measure() {
    std::vector<memory_watch::subject> subjects;
    for (auto& [id, w] : workers_.members()) {
      if (w.process())
        subjects.push_back(
            {.worker = id, .pid = w.pid(), .place = w.place(), .page = &w.process()->page()});
    }
    watch_.measure_gpus(plan_.gpus(), subjects);
    if (watching_host_) watch_.measure_host(plan_.host(), subjects);
    for (auto& [id, worker] : workers_.members()) {
      if (worker.runs().empty()) continue;
      tasks_.at(worker.runs().front().task).shared->edit_attempts([&, who = id](auto& list) {
        list.back().peak_gpu_memory = plan_.gpus().peak(who);
      });
    }
    measured_at_ = clock_.now();
    stale_ = false;
  }

  void dispatch() {
    const bool may_start = start_trouble_ < trouble_limit;
    for (const scheduler::action& action : plan_.plan(may_start)) {
      if (const auto* start = std::get_if<scheduler::start_worker>(&action)) {
        workers_.start(start->worker, start->place, watch_.oom_kills());
      } else if (const auto* run = std::get_if<scheduler::run_task>(&action)) {
        worker_record& worker = workers_.members().at(run->worker);
        if (!dispatcher_.send(worker, run->task)) {
          rest(worker, false, true);
          wake_within({}, clock_.now());  // to plan for that worker
        }
      } else if (const auto* retire = std::get_if<scheduler::retire_worker>(&action)) {
        workers_.dismiss(workers_.members().at(retire->worker));
      } else {
        tasks_.refuse(std::get<scheduler::refuse_task>(action));
      }
    }
    if (!may_start && !plan_.active()) tasks_.fail_waiting(start_failure_);
    if (plan_.waiting().empty()) start_trouble_ = 0;
    for (auto& [id, worker] : workers_.members()) {
      dispatcher_.send_ahead(worker);
      if (worker.process()) worker.process()->link().flush();
    }
  }

  void wind_down() {
    tasks_.fail_waiting({.record = stopped_record(*stopped_)});
    for (auto& [id, worker] : workers_.members()) {
      if (worker.ready() && worker.runs().empty() && !worker.dismissed()) dismiss(worker);
    }
  }

  void recall_unstarted(worker_record& worker) {
    dispatcher_.recall_after(worker, worker.process()->revoke_unstarted());
    if (worker.runs().empty()) rest(worker, false, true);
  }

  /// A worker has nothing left to run.
  void rest(worker_record& worker, bool succeeded, bool reusable) {
    plan_.gpus().finish(worker.id(), succeeded);
    plan_.host().finish(worker.id(), succeeded);
    worker.process()->output().route({}, true);
    if (worker.killed()) return plan_.worker_leaving(worker.id());
    worker.clear_deadline();
    if (!reusable || worker.dismissed()) return dismiss(worker);
    plan_.worker_idle(worker.id());
  }

  void dismiss(worker_record& worker) {
    plan_.worker_leaving(worker.id());
    workers_.dismiss(worker);
  }

  void finished(worker_record& worker, protocol::finished report, parcel result) override {
    if (!worker.ready()) return finished_starting(worker, report);
    parcel_reader::expect(!worker.runs().empty());
    if (has_gpus() || watching_host_) measure();
    const task_id id = worker.finish_first_run();
    dispatcher_.note_duration(id, seconds(report.seconds_taken));

    const fault cause = report.failure ? report.failure->cause : fault::none;
    if (report.failure) {
      failure_record record = record_of(*report.failure);
      record.pid = worker.pid();
      record.output = worker.process()->output().tail();
      plan_.gpus().note_refused(worker.id(), report.failure->refused_bytes);
      if (report.terminated) tasks_.at(id).stopped = failure::interrupted;
      tasks_.fail(id, worker.id(), worker.place(), {.record = std::move(record)}, cause, false);
    } else {
      tasks_.succeed(id, worker.place(), std::move(result));
    }
    if (!worker.runs().empty()) return dispatcher_.begin_first_run(worker);
    const bool sound = cause == fault::none || cause == fault::host_memory;
    rest(worker, !report.failure, sound && !report.terminated && !config_->options.fresh_workers);
  }

  void finished_starting(worker_record& worker, const protocol::finished& report) {
    if (worker.dismissed()) return;
    if (!report.failure) {
      worker.answered_start_up_message();
      if (!worker.ready()) return;
      start_trouble_ = 0;
      if (has_gpus() || watching_host_) measure();
      plan_.gpus().note_set_up(worker.id());
      plan_.host().note_set_up(worker.id());
      return rest(worker, false, !report.terminated);
    }
    failure_record record = record_of(*report.failure);
    record.pid = worker.pid();
    record.output = worker.process()->output().tail();
    // A set-up function that meets a full or broken GPU is treated as the task would have been.
    const fault cause = report.failure->cause;
    plan_.gpus().note_refused(worker.id(), report.failure->refused_bytes);
    const task_id meant_for = plan_.booked_task(worker.id());
    if (has_gpus() && cause != fault::none && cause != fault::host_memory &&
        plan_.waiting().contains(meant_for) &&
        tasks_.deserves_another_try(tasks_.at(meant_for), worker.id(), worker.place(), record,
                                    cause, false)) {
      plan_.add(meant_for, tasks_.at(meant_for).wants);
    } else {
      note_start_failure({.record = std::move(record)});
    }
    rest(worker, false, false);
  }

  void note_start_failure(pending_failure cause) {
    start_trouble_ += weight_of(cause.record);
    cause.record.kind = failure::setup;
    cause.record.summary = "could not run: its worker " + cause.record.summary;
    start_failure_ = std::move(cause);
  }

  void ended(worker_record& worker, std::uint64_t started, pending_failure cause) override {
    const bool host_killed = cause.record.signal == SIGKILL && !worker.killed() &&
                             watch_.claim_oom_kill(worker.oom_kills_before());
    if (!worker.runs().empty()) {
      // A task that was not begun goes round again, unless receiving it is what ends its workers.
      const worker_record::run first = worker.runs().front();
      int& trouble = tasks_.at(first.task).handover_trouble;
      if (started < first.ticket) trouble += weight_of(cause.record);
      const bool blamed = started >= first.ticket || trouble >= trouble_limit;
      dispatcher_.recall_after(worker, blamed ? first.ticket : 0);
    }
    if (!worker.runs().empty()) {
      if (host_killed) {
        watching_host_ = true;
        cause.record.kind = failure::out_of_memory;
        cause.record.message = "The kernel's OOM killer ended it.";
      }
      tasks_.fail(worker.runs().front().task, worker.id(), worker.place(), std::move(cause),
                  fault::none, host_killed);
    } else if (!worker.ready()) {
      if (!worker.dismissed()) note_start_failure(std::move(cause));
    } else if (worker.dismissed() && cause.record.kind != failure::exit &&
               cause.record.kind != failure::cancelled && (cause.record.signal != SIGKILL)) {
      workers_.streams().notice("worker ", worker.pid(), ' ', cause.record.summary,
                                " after its last task; its results stand");
    }
    plan_.worker_reaped(worker.id());
    stale_ = true;
  }

  engine* owner_;
  const pool_config* config_;
  run_clock clock_;
  memory_watch watch_;
  scheduler plan_;
  task_table tasks_;
  worker_set workers_;
  dispatcher dispatcher_;
  timer timer_;
  std::optional<seconds> wake_at_;
  seconds last_step_{};
  seconds measured_at_{};
  bool stale_ = true;
  bool watching_host_ = false;
  std::optional<failure> stopped_;
  int start_trouble_ = 0;
  pending_failure start_failure_;
};

}  // namespace drover::detail
