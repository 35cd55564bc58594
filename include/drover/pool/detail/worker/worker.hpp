#pragma once

#include <sys/prctl.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <new>
#include <optional>
#include <stop_token>
#include <thread>
#include <utility>
#include <variant>
#include <vector>

#include <drover/os/child.hpp>
#include <drover/os/forked_children.hpp>
#include <drover/os/limits.hpp>
#include <drover/pool/detail/task/execute.hpp>
#include <drover/pool/detail/task/task_context.hpp>
#include <drover/pool/detail/wire/signature.hpp>
#include <drover/pool/detail/wire/status_page.hpp>
#include <drover/pool/detail/worker/crash_handler.hpp>
#include <drover/pool/detail/worker/parent_link.hpp>
#include <drover/pool/detail/worker/worker_settings.hpp>

namespace drover::detail {

/// LLVM's OpenMP takes a page of /dev/shm for each process, and frees it only on a normal exit.
inline void remove_openmp_registration(pid_t pid) {
  for (const char* folder : {"/dev/shm", "/tmp"}) {
    ::unlink(concat(folder, "/__KMP_REGISTERED_LIB_", pid, '_', ::getuid()).c_str());
  }
}

/// The main loop of a worker process.
class worker {
 public:
  /// `server` is the fork server, and `group` the process group of the pool's process.
  [[noreturn]] static void main(unique_fd socket, unique_fd status, pid_t server, pid_t group) {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (::getppid() != server) ::_exit(EXIT_FAILURE);  // it died before the line above
    // What a task starts stays below its worker, until the worker dies and the server ends it.
    ::prctl(PR_SET_CHILD_SUBREAPER, 1);
    if (group > 0) ::setpgid(0, group);  // so that Ctrl-Z suspends workers too
    std::optional<worker> self;
    try {
      self.emplace(std::move(socket), std::move(status)).serve();
    } catch (const std::bad_alloc&) {
      if (self) self->page_->no_room_for_message = true;
    } catch (const std::exception& e) {
      notice(e.what());
    }
    ::_exit(EXIT_FAILURE);
  }

  worker(unique_fd socket, unique_fd status)
      : page_(status.get()), link_(std::make_shared<parent_link>(std::move(socket), page_)) {
    page_->pid = current_task().worker = ::getpid();
    process_wide<crash_handler>().install(page_);
    process_wide<block_sources>().replace(link_);
    current_task().stop_ticket = &page_->stop_ticket;
    handle_stop_signals();
    // A task's `exit` must not run the static destructors either.
    ::on_exit(
        [](int code, void* /*unused*/) {
          flush_streams();
          ::_exit(code);
        },
        nullptr);
    // The buffer is explicit because glibc otherwise keeps the mode of a stream already in use.
    std::setvbuf(stdout, line_buffer_.data(), _IOLBF, line_buffer_.size());
    // If memory runs out, a worker is a better victim than the process that can replace it.
    const unique_fd score(::open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC));
    write_all(score.get(), "1000");
  }

 private:
  static void handle_stop_signals() {
    struct sigaction action{};
    action.sa_flags = SA_RESTART;
    // Ctrl-C reaches the parent too, and the parent decides. SIG_IGN would pass on to programs
    // that a task starts.
    action.sa_handler = [](int signal) {
      if (::getpid() != current_task().worker) die_of(signal);  // a task's forked child
    };
    ::sigaction(SIGINT, &action, nullptr);
    action.sa_handler = [](int signal) {
      task_context& task = current_task();
      if (::getpid() != task.worker) die_of(signal);
      task.terminated = true;
      if (task.ticket == 0) ::_exit(EXIT_SUCCESS);  // idle
    };
    ::sigaction(SIGTERM, &action, nullptr);
    const sigset_t none = signal_set({});
    ::pthread_sigmask(SIG_SETMASK, &none, nullptr);
  }

  /// Static destructors do not run: they would be the fork server's, and can crash or hang once
  /// a driver has unloaded.
  [[noreturn]] void serve() {
    task_context& task = current_task();
    while (auto order = link_->next_order()) {
      protocol::finished report;
      std::vector<parcel> leftovers;
      leftovers.push_back(std::move(order->contents));
      if (const auto* settings = std::get_if<protocol::configure>(&order->message)) {
        report.failure = guarded([&] { configure(*settings); });
      } else if (const auto& next = std::get<protocol::run>(order->message); begin(next)) {
        run(next, report, leftovers);
      } else {
        continue;
      }
      flush_streams();
      report.terminated = task.terminated;
      link_->finish(std::move(report), std::move(leftovers));
      task.ticket = 0;
      if (task.terminated || !put_back_settings()) break;
    }
    state_.reset();
    flush_streams();
    ::_exit(EXIT_SUCCESS);
  }

  /// After the report, so that nobody waits for it. False if this worker is spoilt.
  bool put_back_settings() {
    process_wide<forked_children>().release_unread();
    return !settings_ || !guarded([this] { settings_->restore_most(); });
  }

  void configure(const protocol::configure& settings) {
    process_wide<cpu_share>().threads = settings.threads;
    current_task().device = settings.device;
    if (framework().start_worker != nullptr) framework().start_worker(settings.threads);
    remove_openmp_registration(::getpid());
    page_->booted = true;
  }

  /// False if the parent has revoked the run. SIGTERM ends a worker only while it has no ticket.
  bool begin(const protocol::run& order) {
    task_context& task = current_task();
    task.ticket = order.ticket;
    std::uint64_t previous = order.ticket - 1;
    if (page_->started_ticket.compare_exchange_strong(previous, order.ticket)) return true;
    task.ticket = 0;
    if (task.terminated) ::_exit(EXIT_SUCCESS);
    return false;
  }

  /// `parcels` holds the arguments, and gets the result.
  void run(const protocol::run& order, protocol::finished& report, std::vector<parcel>& parcels) {
    task_context& task = current_task();
    const auto start = std::chrono::steady_clock::now();
    task.id = order.task;
    task.attempt = order.attempt;
    task.seed = order.seed;
    task.running = true;
    page_->device_memory_peak = 0;

    const framework_hooks& hooks = framework();
    std::jthread sampler;
    report.failure = guarded([&] {
      if (settings_ && (eventful_ || order.function != last_function_)) settings_->restore_rest();
      if (!settings_ && order.task != 0) settings_.emplace();
      const entry_point entry = resolve(order.function);
      if (task.device && hooks.begin_device_task != nullptr) {
        hooks.begin_device_task(order.device_cap);
      }
      if (task.device && hooks.device_memory != nullptr) sampler = sample_device_memory();
      if (hooks.seed != nullptr) hooks.seed(order.seed);
      if (order.pause) await_debugger(order.task);
      parcel result = entry(parcels.front(), state_);
      exit_if_forked(home_, std::nullopt);
      report.result = link_->wrap(result);
      parcels.push_back(std::move(result));
    });
    if (report.failure) exit_if_forked(home_, report.failure);
    if (task.device && hooks.end_device_task != nullptr) await_device(report);
    if (report.failure) report.result = {};
    sampler = {};
    report.seconds_taken = seconds(std::chrono::steady_clock::now() - start).count();
    task.running = false;
    eventful_ = report.failure || report.seconds_taken > 20e-6;  // a fork takes longer
  }

  /// Work on a GPU can fail after the task returns, and leave the context unusable.
  static void await_device(protocol::finished& report) {
    auto late = guarded(framework().end_device_task);
    if (late && report.failure) report.failure->cause = late->cause;
    if (late && !report.failure) report.failure = std::move(late);
  }

  entry_point resolve(const function_id& function) {
    if (last_entry_ == nullptr || function != last_function_) {
      last_entry_ =
          reinterpret_cast<entry_point>(locate(function));  // NOLINT(performance-no-int-to-ptr)
      last_function_ = function;
    }
    return last_entry_;
  }

  /// Publishes the allocator's figures until the thread is stopped, and once more then.
  std::jthread sample_device_memory() {
    return std::jthread([this](const std::stop_token& stop) {
      std::mutex mutex;
      std::condition_variable_any never;
      std::unique_lock lock(mutex);
      for (bool last = false; !last;) {
        never.wait_for(lock, stop, std::chrono::milliseconds(20), [] { return false; });
        last = stop.stop_requested();
        const allocator_use use = framework().device_memory();
        page_->device_memory_now = use.now;
        page_->device_memory_peak = use.peak;
        page_->reports_device_memory = true;
      }
    });
  }

  static void await_debugger(task_id task) {
    const sigset_t resume = signal_set({SIGCONT});
    ::pthread_sigmask(SIG_BLOCK, &resume, nullptr);
    ::prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    notice("task ", task, " is paused. Attach with: gdb -p ", ::getpid(),
           "  (or resume it with: kill -CONT ", ::getpid(), ")");
    const timespec interval{.tv_sec = 0, .tv_nsec = 50'000'000};
    while (::sigtimedwait(&resume, nullptr, &interval) != SIGCONT &&
           !current_task().stop_is_due() &&
           table_value(read_text("/proc/self/status"), "TracerPid").value_or(0) == 0) {
    }
    ::pthread_sigmask(SIG_UNBLOCK, &resume, nullptr);
  }

  home_process home_;
  status_page page_;
  std::shared_ptr<parent_link> link_;
  std::optional<worker_settings> settings_;  // as the first task found them
  bool eventful_ = false;                    // the last task failed, or was not over in a moment
  std::shared_ptr<void> state_;
  function_id last_function_;
  entry_point last_entry_ = nullptr;
  std::array<char, 4096> line_buffer_{};
};

}  // namespace drover::detail
