#pragma once

#include <sys/types.h>

#include <chrono>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include <drover/pool/detail/mailbox.hpp>
#include <drover/pool/detail/pool_config.hpp>
#include <drover/pool/detail/run_clock.hpp>
#include <drover/pool/detail/server_process.hpp>
#include <drover/pool/detail/task.hpp>
#include <drover/pool/detail/worker_process.hpp>

namespace drover::detail {

/// All that the parent knows of one worker.
struct crew_member {
  struct run {
    task_id task = 0;
    std::uint64_t ticket = 0;
  };

  worker_id id = 0;
  std::size_t place = 0;
  pid_t pid = 0;
  std::uint64_t oom_kills_before = 0;  ///< the kernel's count when it started
  std::unique_ptr<worker_process> process{};
  /// How many start-up messages it has yet to answer.
  int steps_to_ready = 1;
  bool dismissed = false;
  bool killed = false;
  /// The task that it is running, and then any that were sent ahead.
  std::deque<run> runs{};
  seconds run_started{};
  /// When it will be killed, and what its task or its start will then be said to have died of.
  std::optional<seconds> deadline{};
  std::optional<failure_record> verdict{};
};

/// The processes of one pool: a fork server, replaced if it dies, and its workers. It starts,
/// dismisses and kills them, and reports what becomes of them; it knows nothing of tasks.
class crew {
 public:
  class listener {
   public:
    virtual void finished(crew_member& worker, protocol::finished report, parcel result) = 0;
    /// The process is gone, and its loans are taken back. `started` is the last ticket it began.
    virtual void ended(crew_member& worker, std::uint64_t started, pending_failure cause) = 0;

   protected:
    listener() = default;
    listener(const listener&) = default;
    listener& operator=(const listener&) = default;
    ~listener() = default;
  };

  crew(std::shared_ptr<boost::asio::io_context> io, const pool_config& config, run_clock& clock,
       listener& events)
      : io_(std::move(io)), mail_(io_, life_), config_(&config), clock_(&clock), events_(&events) {}

  [[nodiscard]] std::map<worker_id, crew_member>& members() noexcept { return members_; }

  /// Starts the fork server if there is none. Throws `error` if it cannot.
  void prepare() {
    if (server_) return;
    server_.emplace(
        *io_, config_->options.threads_per_worker,
        [this](const protocol::from_server& message) {
          std::visit([this](const auto& news) { hear(news); }, message);
        },
        [this](const std::string& /*problem*/) { give_up_server(); });
  }

  /// Any failure is reported later, through `ended`.
  void start(worker_id id, std::size_t place) {
    crew_member& worker = members_[id] = {.id = id, .place = place};
    const pool_options& options = config_->options;
    const auto& gpus = config_->devices.gpus;
    const std::optional<gpu> device = gpus.empty() ? std::nullopt : std::optional(gpus[place]);
    try {
      prepare();
      worker.process = std::make_unique<worker_process>(
          io_, *server_,
          protocol::spawn{.worker = id,
                          .environment = {"CUDA_VISIBLE_DEVICES=" + (device ? device->uuid : "")}},
          options.arena, callbacks_for(worker));
    } catch (const std::exception& e) {
      return mail_.post([this, id, reason = std::string(e.what())] {
        hear(protocol::not_spawned{.worker = id, .reason = reason});
      });
    }
    worker.process->link().queue(
        protocol::configure{.threads = options.threads_per_worker, .device = device});
    if (config_->setup) {
      ++worker.steps_to_ready;
      worker.process->queue_run(*config_->setup,
                                {.seed = derive_seed(options.seed, 0), .attempt = 1});
    }
    worker.process->link().flush();
    kill_after(worker, options.start_timeout,
               {.kind = failure::setup,
                .summary = concat("was not ready within start_timeout (",
                                  options.start_timeout.count(), " s)")});
  }

  /// Lets a worker that runs nothing exit.
  void dismiss(crew_member& worker) {
    worker.dismissed = true;
    worker.process->link().hang_up();
    kill_after(worker, config_->options.stop_grace,
               {.kind = failure::timeout, .summary = "did not exit within stop_grace"});
  }

  /// An earlier deadline stands.
  void kill_after(crew_member& worker, seconds delay, failure_record verdict) {
    const seconds deadline = clock_->now() + delay;
    if (worker.killed || (worker.deadline && *worker.deadline <= deadline)) return;
    worker.deadline = deadline;
    worker.verdict = std::move(verdict);
    if (delay <= seconds::zero()) kill(worker);
  }

  /// Kills those whose time is up, and returns how long it is until the next.
  std::optional<seconds> enforce_deadlines(seconds now) {
    std::optional<seconds> nearest;
    for (auto& [id, worker] : members_) {
      if (worker.deadline && *worker.deadline <= now) kill(worker);
      if (worker.deadline)
        nearest = std::min(nearest.value_or(seconds::max()), *worker.deadline - now);
    }
    return nearest;
  }

  /// Ends and reaps every process, with no further reports.
  void disband() {
    server_.reset();
    members_.clear();
  }

 private:
  worker_process::callbacks callbacks_for(crew_member& worker) {
    return {.finished =
                [this, &worker](protocol::finished report, parcel result) {
                  if (worker.pid == 0) worker.pid = worker.process->page()->pid;
                  events_->finished(worker, std::move(report), std::move(result));
                },
            .broken =
                [this, &worker](std::string problem) {
                  kill_after(worker, {},
                             {.kind = failure::signal,
                              .summary = "lost touch with the pool",
                              .message = std::move(problem),
                              .signal = SIGKILL});
                },
            .sent_segment = [this](segment& home) { watch(home); }};
  }

  /// An idle worker keeps segments mapped for its next task, so it must hear when one dies.
  void watch(segment& home) {
    home.when_destroyed(life_, [this, mail = mail_] {
      mail.post([this] {
        for (auto& [id, worker] : members_) {
          if (worker.process && !worker.dismissed) worker.process->close_dead_segments();
        }
      });
    });
  }

  /// The server sends the signal, because only it knows that the pid is still the worker's.
  void kill(crew_member& worker) {
    worker.deadline.reset();
    worker.killed = true;
    if (!server_) return;
    if (!server_->listening()) return give_up_server();
    server_->link().queue(protocol::kill{worker.id});
    server_->link().flush();
  }

  void hear(protocol::listening /*news*/) { server_->mark_listening(); }

  void hear(const protocol::spawned& news) { members_.at(news.worker).pid = news.pid; }

  void hear(const protocol::not_spawned& news) {
    bury(news.worker,
         {.kind = failure::setup, .summary = "could not be started", .message = news.reason});
  }

  void hear(const protocol::exited& news) {
    const bool signalled = WIFSIGNALED(news.status);
    bury(news.worker, {.kind = signalled ? failure::signal : failure::exit,
                       .summary = describe_wait_status(news.status),
                       .signal = signalled ? WTERMSIG(news.status) : 0,
                       .exit_code = signalled ? 0 : WEXITSTATUS(news.status)});
  }

  /// Not at once, since the server's own callback may be running; and not its successor.
  void give_up_server() {
    mail_.post([this, which = servers_lost_] {
      if (server_ && which == servers_lost_) lose_server();
    });
  }

  /// Workers die with their server.
  void lose_server() {
    ++servers_lost_;
    const bool was_ready = server_->listening();
    const std::string fate = server_->end();
    failure_record cause{.kind = failure::signal,
                         .summary = "was killed by SIGKILL",
                         .message = "the pool's fork server " + fate,
                         .signal = SIGKILL};
    if (!was_ready) {
      cause = {.kind = failure::setup,
               .summary = "never reached drover::init",
               .message = concat("the program, run again to make workers, ", fate,
                                 ". Call drover::init first in main, unconditionally."),
               .signal = fate.ends_with("SIGKILL") ? SIGKILL : 0,
               .output = server_->output()};
    }
    server_.reset();
    std::vector<worker_id> lost;
    for (auto& [id, worker] : members_) {
      if (worker.process) await_hangup(worker.process->link().fd(), std::chrono::seconds(1));
      if (!was_ready && worker.killed) cause.signal = 0;  // by us, for being late
      if (!was_ready) worker.verdict.reset();
      lost.push_back(id);
    }
    for (const worker_id id : lost) bury(id, cause);
  }

  void bury(worker_id id, failure_record cause) {
    const auto found = members_.find(id);
    if (found == members_.end()) return;
    crew_member& worker = found->second;
    pending_failure death{.record = std::move(cause)};
    std::uint64_t started = 0;
    if (worker.process) {
      const bool by_us = std::exchange(worker.killed, true);  // so that nothing is asked of it
      worker.process->read_remains();
      crash_report crash = read_crash_report(worker.process->page());
      if (crash.signal != 0) {
        death = {.record = {.kind = failure::signal,
                            .summary = "crashed with " + describe_signal(crash.signal),
                            .message = std::move(crash.explanation),
                            .signal = crash.signal},
                 .frames = std::move(crash.frames)};
      } else if (by_us && worker.verdict && death.record.signal == SIGKILL) {
        death.record = *worker.verdict;
      }
      worker.killed = by_us;
      death.record.output += worker.process->output().tail();
      started = worker.process->page()->started_ticket;
      worker.process.reset();
    }
    death.record.pid = worker.pid;
    auto gone = members_.extract(found);
    events_->ended(gone.mapped(), started, std::move(death));
  }

  std::shared_ptr<boost::asio::io_context> io_;
  std::shared_ptr<void> life_ = std::make_shared<char>();
  mailbox mail_;
  const pool_config* config_;
  run_clock* clock_;
  listener* events_;
  std::uint64_t servers_lost_ = 0;
  std::map<worker_id, crew_member> members_;
  std::optional<server_process> server_;  // after the members, so that they die before their loans
};

}  // namespace drover::detail
