#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

#include <drover/os/descriptor.hpp>
#include <drover/sweep/detail/run/pool_adapter.hpp>
#include <drover/sweep/detail/run/sweep_observer.hpp>
#include <drover/sweep/detail/run/trial_judge.hpp>
#include <drover/sweep/detail/run/trial_launcher.hpp>
#include <drover/sweep/detail/run/trial_queue.hpp>
#include <drover/sweep/detail/run/trial_recorder.hpp>

namespace drover::detail::trials {

/// The loop of one shard's run. It takes trials from the queue to the launcher, and what they say
/// to the recorder, the judge and the observers.
class sweep_runner {
 public:
  /// All but `pool` must outlive it. Observers are called in their order.
  sweep_runner(const sweep_options& options, trial_recorder& recorder, trial_queue& queue,
               pool_adapter pool, std::vector<sweep_observer*> observers)
      : halving_(options.asha),
        recorder_(&recorder),
        queue_(&queue),
        launcher_(options, recorder.this_run(), std::move(pool)),
        observers_(std::move(observers)),
        last_ticks_(observers_.size(), clock::now()) {}

  /// Returns when this shard's trials have ended or the pool has stopped.
  void run() {
    warn_of_other_threads();
    recorder_->add(recorder_->this_run());
    for (sweep_observer* each : observers_) each->run_began();
    for (launch(); !launcher_.idle(); launch()) {
      recorder_->flush();
      launcher_.listen(
          do_chores(), [this](const auto& trial, const bulletin& message) { hear(trial, message); },
          [this](std::size_t number, auto& trial) { end(number, trial); });
    }
    recorder_->close();
  }

 private:
  using clock = std::chrono::steady_clock;
  static constexpr seconds sync_period{2};

  void warn_of_other_threads() const {
    if (queue_->due().empty() && !queue_->adaptive()) return;
    const std::size_t now = recorder_->this_run().threads;
    for (const run_record& earlier : recorder_->known().runs()) {
      if (earlier.threads == now) continue;
      return notice("this sweep has run with ", earlier.threads, " thread(s) a worker and now has ",
                    now, ", so results may differ in their last bits. To keep them exact, ",
                    "set pool_options::threads_per_worker to ", earlier.threads);
    }
  }

  void launch() {
    // A list keeps a trial in hand for each worker. A search chooses as late as it can.
    while (launcher_.has_room(queue_->adaptive() ? 1 : 2)) {
      const std::optional<std::size_t> number = queue_->next();
      if (!number) return;
      const trial_record definition = *recorder_->known()[*number].definition;
      recorder_->add(definition);
      recorder_->flush();  // before the trial can leave a file under its number
      launcher_.launch(definition, recorder_->known()[*number].last_attempt());
    }
  }

  void hear(const trial_launcher::launched& trial, const bulletin& message) {
    const progress_record& news = message.news;
    if (!recorder_->known()[news.trial].attempts.contains(news.attempt)) {
      recorder_->add_attempts(news.trial, trial.earlier_attempts, trial.outcome.attempts());
    }
    if (news.planned > 0 || !news.points.empty() || !news.warning.empty() || message.last) {
      recorder_->add(news);
    }
    for (sweep_observer* each : observers_) each->trial_progressed(news);
    if (news.rung) trial.verdicts.send(judge_rung(*halving_, *recorder_, news));
  }

  void end(std::size_t number, trial_launcher::launched& trial) {
    const std::size_t earlier = trial.earlier_attempts;
    recorder_->add_attempts(number, earlier, trial.outcome.attempts());
    const std::optional<end_record> ending =
        judge_end(number, trial.outcome, recorder_->known()[number], earlier,
                  launcher_.stopping() ? nullptr : &stalls_);
    if (!ending) return queue_->put_back(number);
    for (sweep_observer* each : observers_) each->trial_ending(*ending);
    recorder_->add(*ending);
    if (ending->outcome == outcome::interrupted) {
      queue_->put_back(number);  // only its worker may have been told to stop
    } else {
      if (queue_->adaptive()) recorder_->read_other_shards();
      queue_->ended(number);
    }
    for (sweep_observer* each : observers_) each->trial_ended(number);
  }

  /// Does what goes by the clock, and returns how long it is until more is due.
  seconds do_chores() {
    seconds soonest = sync_period;
    const auto due = [&, now = clock::now()](clock::time_point& last, seconds period) {
      const bool is_due = now - last >= period;
      if (is_due) last = now;
      soonest = std::min<seconds>(soonest, period - (now - last));
      return is_due;
    };
    if (due(last_sync_, sync_period)) recorder_->sync();
    for (std::size_t i = 0; i != observers_.size(); ++i) {
      const std::optional<seconds> period = observers_[i]->period();
      if (period && due(last_ticks_[i], *period)) observers_[i]->tick(launcher_.snapshot());
    }
    return soonest;
  }

  std::optional<asha> halving_;
  trial_recorder* recorder_;
  trial_queue* queue_;
  trial_launcher launcher_;
  stall_count stalls_;
  std::vector<sweep_observer*> observers_;
  std::vector<clock::time_point> last_ticks_;  // of each observer
  clock::time_point last_sync_ = clock::now();
};

}  // namespace drover::detail::trials
