#pragma once

#include <pthread.h>

#include <atomic>
#include <csignal>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>

#include <drover/os/affinity.hpp>
#include <drover/os/signals.hpp>
#include <drover/pool/detail/parent/interrupts.hpp>
#include <drover/pool/detail/parent/supervisor.hpp>

namespace drover::detail {

/// Runs a supervisor on a thread of its own, and carries other threads' wishes to it.
class process_engine final : public engine {
 public:
  explicit process_engine(std::shared_ptr<const pool_config> config)
      : config_(std::move(config)), supervisor_(std::in_place, *this, io_, *config_) {
    if (config_->options.handle_signals) {
      signals_ = process_wide<interrupts>().borrow();
      interrupt_.emplace(*io_, process_wide<interrupts>().announcement());
      interrupt_->when_readable([this] {
        if (supervisor_->has_tasks() && !supervisor_->stopped()) {
          supervisor_->streams().notice("stopping; signal again (Ctrl-C) to kill at once");
        }
        supervisor_->stop(failure::interrupted, config_->options.stop_grace);
      });
    }
    const unbound_thread anywhere;
    supervisor_->warm_up();  // here, so that the caller may change its environment afterwards
    // The thread inherits a full mask: it takes no signal meant for the program, and a closed
    // stdout gives it EPIPE instead of SIGPIPE.
    const blocked_signals all;
    thread_ = std::thread([this] { run(); });
  }

  void submit(std::vector<std::shared_ptr<task>> tasks) override {
    const std::scoped_lock lock(mutex_);
    if (arrivals_.empty()) boost::asio::post(*io_, [this] { admit_arrivals(); });
    std::ranges::move(tasks, std::back_inserter(arrivals_));
  }

  void cancel(task_id id, seconds grace) override {
    boost::asio::post(*io_, [this, id, grace] { supervisor_->cancel(id, grace); });
  }

  void request_stop() override {
    stop_requested_ = true;
    boost::asio::post(
        *io_, [this] { supervisor_->stop(failure::interrupted, config_->options.stop_grace); });
  }

  [[nodiscard]] bool stop_requested() const noexcept override {
    return stop_requested_ ||
           (config_->options.handle_signals && process_wide<interrupts>().received());
  }

  void shut_down() noexcept override {
    boost::asio::post(*io_, [this] {
      closing_ = true;
      if (stop_requested()) supervisor_->stop(failure::interrupted, config_->options.stop_grace);
      supervisor_->stop(failure::cancelled, {});
    });
    thread_.join();
    interrupt_.reset();
    supervisor_.reset();
    signals_.reset();
  }

 private:
  void admit_arrivals() {
    std::unique_lock lock(mutex_);
    auto tasks = std::exchange(arrivals_, {});
    lock.unlock();
    for (auto& fresh : tasks) supervisor_->admit(std::move(fresh));
  }

  void run() noexcept {
    ::pthread_setname_np(::pthread_self(), "drover-pool");
    const auto work = boost::asio::make_work_guard(*io_);

    while (!closing_ || !supervisor_->wound_down()) {
      try {
        io_->run_one();
        supervisor_->step();
      } catch (const std::exception& e) {
        // Its books can no longer be trusted, so the pool stops instead of leaving futures to hang.
        stop_requested_ = true;
        supervisor_->abandon({.kind = failure::setup,
                              .summary = "was lost when the pool failed",
                              .message = e.what()});
        supervisor_->stop(failure::interrupted, {});
      }
    }
    supervisor_->abandon(stopped_record(failure::cancelled));
    // A sanitizer unblocks SIGPIPE as a thread exits, so one that is pending is taken first.
    discard_pending(SIGPIPE);
  }

  std::shared_ptr<const pool_config> config_;
  std::shared_ptr<void> signals_;
  std::shared_ptr<boost::asio::io_context> io_ = std::make_shared<boost::asio::io_context>(1);
  std::optional<supervisor> supervisor_;
  std::optional<watched_fd> interrupt_;
  bool closing_ = false;
  std::atomic<bool> stop_requested_{false};
  std::mutex mutex_;
  std::vector<std::shared_ptr<task>> arrivals_;
  std::thread thread_;
};

}  // namespace drover::detail
