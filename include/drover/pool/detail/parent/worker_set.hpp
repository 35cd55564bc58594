#pragma once

#include <sys/types.h>

#include <chrono>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include <drover/pool/detail/parent/mailbox.hpp>
#include <drover/pool/detail/parent/run_clock.hpp>
#include <drover/pool/detail/parent/server_process.hpp>
#include <drover/pool/detail/parent/worker_record.hpp>
#include <drover/pool/detail/task/pool_config.hpp>
#include <drover/pool/detail/task/task.hpp>

namespace drover::detail {

/// The processes of one pool: a fork server, replaced if it dies, and its workers. It starts,
/// dismisses and kills them, and reports what becomes of them; it knows nothing of tasks.
class worker_set {
 public:
  class listener {
   public:
    virtual void finished(worker_record& worker, protocol::finished report, parcel result) = 0;
    /// The process is gone, and its loans are taken back. `started` is the last ticket it began.
    virtual void ended(worker_record& worker, std::uint64_t started, pending_failure cause) = 0;

   protected:
    listener() = default;
    listener(const listener&) = default;
    listener& operator=(const listener&) = default;
    ~listener() = default;
  };

  worker_set(std::shared_ptr<boost::asio::io_context> io, const pool_config& config,
             run_clock& clock, listener& events)
      : io_(std::move(io)), mail_(io_, life_), config_(&config), clock_(&clock), events_(&events) {}

  [[nodiscard]] std::map<worker_id, worker_record>& members() noexcept { return members_; }

  [[nodiscard]] program_streams& streams() noexcept { return streams_; }

  /// Starts the fork server if there is none. Throws `error` if it cannot.
  void prepare() {
    if (server_) return;
    server_.emplace(
        *io_, streams_, config_->options.threads_per_worker,
        [this](const protocol::from_server& message) {
          std::visit([this](const auto& news) { hear(news); }, message);
        },
        [this](const link_end& /*why*/) { give_up_server(); });
  }

  /// Any failure is reported later, through `ended`.
  void start(worker_id id, std::size_t place, std::uint64_t oom_kills) {
    worker_record& worker = members_.try_emplace(id, id, place, oom_kills).first->second;
    const pool_options& options = config_->options;
    const auto& gpus = config_->devices.gpus;
    const std::optional<gpu> device = gpus.empty() ? std::nullopt : std::optional(gpus[place]);
    try {
      prepare();
      worker.connect(std::make_unique<worker_process>(
                         io_, *server_,
                         protocol::spawn{.worker = id,
                                         .environment = {"CUDA_VISIBLE_DEVICES=" +
                                                         (device ? device->uuid : "")}},
                         options.arena, streams_, callbacks_for(worker)),
                     config_->setup ? 2 : 1);
      worker.process()->link().queue(
          protocol::configure{.threads = options.threads_per_worker, .device = device});
      if (config_->setup) {
        worker.process()->queue_run(*config_->setup,
                                    {.seed = derive_seed(options.seed, 0), .attempt = 1});
      }
    } catch (const std::exception& e) {
      if (worker.process()) return kill_after(worker, {}, no_room_for_message());
      return mail_.post([this, id, reason = std::string(e.what())] {
        hear(protocol::not_spawned{.worker = id, .reason = reason});
      });
    }
    worker.process()->link().flush();
    kill_after(worker, options.start_timeout,
               {.kind = failure::setup,
                .summary = concat("was not ready within start_timeout (",
                                  options.start_timeout.count(), " s)")});
  }

  /// Lets a worker that runs nothing exit.
  void dismiss(worker_record& worker) {
    worker.dismiss();
    kill_after(worker, config_->options.stop_grace,
               {.kind = failure::timeout, .summary = "did not exit within stop_grace"});
  }

  /// An earlier deadline stands.
  void kill_after(worker_record& worker, seconds delay, failure_record verdict) {
    if (worker.set_deadline(clock_->now() + delay, std::move(verdict)) &&
        delay <= seconds::zero()) {
      kill(worker);
    }
  }

  /// Kills those whose time is up, and returns how long it is until the next.
  std::optional<seconds> enforce_deadlines(seconds now) {
    std::optional<seconds> nearest;
    for (auto& [id, worker] : members_) {
      if (worker.deadline() && *worker.deadline() <= now) kill(worker);
      if (worker.deadline())
        nearest = std::min(nearest.value_or(seconds::max()), *worker.deadline() - now);
      if (worker.killed()) nearest = nearest.value_or(run_clock::tick);
    }
    if (nearest && server_) server_->wake();  // only it can start, kill and reap a worker
    return nearest;
  }

  /// Ends and reaps every process, with no further reports.
  void disband() {
    server_.reset();
    members_.clear();
  }

 private:
  worker_process::callbacks callbacks_for(worker_record& worker) {
    return {.finished =
                [this, &worker](protocol::finished report, parcel result) {
                  if (worker.pid() == 0) worker.spawned_as(worker.process()->page()->pid);
                  events_->finished(worker, std::move(report), std::move(result));
                },
            .broken = [this, &worker](link_end why) { lose_touch(worker, std::move(why)); },
            .sent_segment = [this](segment& home) { watch(home); }};
  }

  /// A worker that hangs up is ending by itself, unless its task closed the socket.
  void lose_touch(worker_record& worker, link_end why) {
    if (why.no_room) return kill_after(worker, {}, no_room_for_message());
    const seconds grace(why.problem.empty() ? 5 : 0);
    kill_after(worker, grace,
               {.kind = failure::signal,
                .summary = "lost touch with the pool",
                .message = std::move(why.problem),
                .signal = SIGKILL});
  }

  void resume_output() {
    for (auto& [id, worker] : members_) {
      if (worker.process()) worker.process()->output().resume();
    }
  }

  /// An idle worker keeps segments mapped for its next task, so it must hear when one dies.
  void watch(segment& home) {
    home.when_destroyed(life_, [this, mail = mail_] {
      mail.post([this] {
        for (auto& [id, worker] : members_) {
          if (worker.process() && !worker.dismissed()) worker.process()->close_dead_segments();
        }
      });
    });
  }

  /// The server sends the signal, because only it knows that the pid is still the worker's.
  void kill(worker_record& worker) {
    worker.mark_killed();
    if (!server_) return;
    if (!server_->listening()) return give_up_server();
    server_->link().queue(protocol::kill{worker.id()});
    server_->link().flush();
  }

  void hear(protocol::listening /*news*/) { server_->mark_listening(); }

  void hear(const protocol::spawned& news) { members_.at(news.worker).spawned_as(news.pid); }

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
      if (worker.process()) await_hangup(worker.process()->link().fd(), std::chrono::seconds(1));
      if (!was_ready && worker.killed()) cause.signal = 0;  // by us, for being late
      if (!was_ready) worker.withdraw_verdict();
      lost.push_back(id);
    }
    for (const worker_id id : lost) bury(id, cause);
  }

  void bury(worker_id id, failure_record cause) {
    const auto found = members_.find(id);
    if (found == members_.end()) return;
    worker_record::death death = found->second.bury(std::move(cause));
    auto gone = members_.extract(found);
    events_->ended(gone.mapped(), death.last_begun, std::move(death.cause));
  }

  std::shared_ptr<boost::asio::io_context> io_;
  std::shared_ptr<void> life_ = std::make_shared<char>();
  mailbox mail_;
  program_streams streams_{[this, mail = mail_] { mail.post([this] { resume_output(); }); }};
  const pool_config* config_;
  run_clock* clock_;
  listener* events_;
  std::uint64_t servers_lost_ = 0;
  std::map<worker_id, worker_record> members_;
  std::optional<server_process> server_;  // after the members, so that they die before their loans
};

}  // namespace drover::detail
