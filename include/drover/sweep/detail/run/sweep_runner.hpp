#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <drover/os/descriptor.hpp>
#include <drover/sweep/detail/run/adapters.hpp>
#include <drover/sweep/detail/run/extension.hpp>
#include <drover/sweep/detail/run/generation.hpp>
#include <drover/sweep/detail/run/stack_planner.hpp>
#include <drover/sweep/detail/run/sweep_observer.hpp>
#include <drover/sweep/detail/run/trial_judge.hpp>
#include <drover/sweep/detail/run/trial_launcher.hpp>
#include <drover/sweep/detail/run/trial_policy.hpp>
#include <drover/sweep/detail/run/trial_queue.hpp>
#include <drover/sweep/detail/run/trial_recorder.hpp>

namespace drover::detail::trials {

/// The loop of one copy's run. It takes trials from the queue to the launcher, and what they say
/// to the recorder, the policy and the observers.
class sweep_runner {
 public:
  /// The recorder, the queue, the planner and the observers must outlive it. Observers are called
  /// in their order.
  sweep_runner(const sweep_options& options, std::optional<evolution> population,
               trial_recorder& recorder, trial_queue& queue, stack_planner& planner,
               pool_adapter pool, std::vector<sweep_observer*> observers)
      : dir_(recorder.lock().way_in()),
        longer_(options.train_longer),
        time_limit_(options.time_limit),
        spent_before_(time_limit_ ? recorder.known().time_spent() : seconds()),
        population_(std::move(population)),
        recorder_(&recorder),
        queue_(&queue),
        planner_(&planner),
        policy_(options, population_ ? population_->interval : 0, recorder),
        launcher_(options, dir_, recorder.this_run(),
                  {.goal = recorder.this_run().goal,
                   .other_metrics = recorder.known().terms().metrics(),
                   .judged = policy_.judges(),
                   .may_fork = population_.has_value()},
                  std::move(pool)),
        observers_(std::move(observers)),
        last_ticks_(observers_.size(), clock::now()) {}

  /// Returns when all copies' trials have ended, the pool has stopped or the time is up.
  void run() {
    const bool unchecked = !check_epochs();
    warn_of_other_threads();
    recorder_->begin(unchecked, queue_->planned(), longer_.has_value());
    for (sweep_observer* each : observers_) each->run_began();
    for (launch(); !launcher_.idle() || start_next_round(); launch()) {
      recorder_->flush();
      const seconds limit = launcher_.idle() || queue_->was_held_up() ? poll_period() : sync_period;
      launcher_.listen(
          std::min({do_chores(), limit, launcher_.wound_down() ? limit : time_left()}),
          [this](const launched& group, const bulletin& message) { hear(group, message); },
          [this](launched& group) { end(group); });
    }
    if (launcher_.wound_down()) {
      const plan_record plan = recorder_->known().plan();
      recorder_->plan(plan.trials, plan.choosing, time_limit_->count());
    }
    recorder_->close();
  }

 private:
  using clock = std::chrono::steady_clock;
  using launched = trial_launcher::launched;
  static constexpr seconds sync_period{2};
  static constexpr seconds grace_at_limit{2};

  /// Nothing announces what other copies do. The longer it has waited, the less often it looks.
  [[nodiscard]] seconds poll_period() const {
    return std::clamp<seconds>((clock::now() - last_busy_) / 8, seconds(0.005), sync_period);
  }

  [[nodiscard]] bool could_run(std::size_t number) const {
    return !launcher_.has(number) && !policy_.keeps_waiting(number);
  }

  [[nodiscard]] seconds time_left() const {
    if (!time_limit_) return seconds::max();
    return std::max<seconds>(*time_limit_ - spent_before_ - (clock::now() - start_),
                             seconds::zero());
  }

  /// Throws `error` if the function plans other epochs than it did, since scores would then be
  /// ranked that do not compare. It is asked when the program or its count of trials has changed,
  /// and there is work to do. Returns false if it has yet to say.
  bool check_epochs() {
    const history& known = recorder_->known();
    const run_record& now = recorder_->this_run();
    const bool grows = queue_->planned().value_or(0) > known.planned().value_or(0);
    const auto checked = [&](const run_record& run) {
      return run.build == now.build && !run.unchecked;
    };
    const std::optional<std::size_t> number = longest_finished(known);
    if (!number || (!grows && std::ranges::any_of(known.runs(), checked))) return true;
    const auto finished = [&](const auto& entry) { return known.finished(entry.first); };
    if (!grows && queue_->planned() && !known.plans_more() &&
        std::ranges::all_of(known.trials(), finished))
      return false;
    const int was = known[*number].planned_by_function();
    const int is = launcher_.probe_total(known, *number, recorder_->slot());
    const bool evened = longer_ && longer_->best == 0 && longer_->epochs >= std::max(was, is);
    if (is == 0 || is == was || is == known[*number].planned || evened) return is != 0;
    fail(std::filesystem::path(without_pass(dir_)),
         " holds a different sweep: its function planned ", was, " epochs for trial ", *number,
         ", and now plans ", is,
         ". To give finished trials more, set sweep_options::train_longer. ",
         "Or put the function back, or choose another folder");
  }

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
    if (time_left() == seconds::zero()) launcher_.wind_down(grace_at_limit);
    // A list keeps a trial in hand for each worker, unless another copy could run it. A search
    // chooses as late as it can, and so are stacks put together.
    while (launcher_.has_room(
        queue_->adaptive() || planner_->stacks() || !recorder_->lock().is_alone() ? 1 : 2)) {
      if (recorder_->lock().take_departures())
        queue_->refill([&](std::size_t number) { return could_run(number); });
      std::vector<std::size_t> members = queue_->next(launcher_.idle_workers());
      if (members.empty()) return;
      std::erase_if(members, [&](std::size_t number) { return policy_.keeps_waiting(number); });
      if (members.empty()) continue;
      const history& known = recorder_->known();
      for (const std::size_t number : members) {
        if (!known[number].paused()) recorder_->add(*known[number].definition);
      }
      recorder_->flush();  // before a trial can leave a file under its number
      last_busy_ = clock::now();
      launcher_.launch(known, members, [&](std::size_t number) {
        const auto pause = pauses_.extract(number);
        return pause && pause.mapped() == known[number].last_attempt();
      });
    }
  }

  /// With no trial running, decides what needs the results of all. Returns whether there is more to
  /// do, or another copy's work to wait for, since that copy may yet die.
  bool start_next_round() {
    if (launcher_.stopping()) return false;
    const history& known = recorder_->known();
    recorder_->release_all();
    recorder_->look();
    const auto has_work = [&](const auto& entry) {
      return entry.second.definition && known.status(entry.first) < trial_status::failed &&
             could_run(entry.first);
    };
    if (std::ranges::none_of(known.trials(), has_work)) {
      launch();  // a search may have waited for the last results
      if (!launcher_.idle() || queue_->was_held_up() ||
          std::ranges::any_of(known.trials(), has_work))
        return true;
      queue_->ran_out();
      if ((population_ || longer_) && !recorder_->in_turn([this] { decide_for_all(); }))
        return true;
      if (std::ranges::none_of(known.trials(), has_work)) return false;
    }
    // One that is running is seldom worth asking for, but its copy may have come and gone unseen.
    const bool tries_all = recorder_->lock().is_alone() || clock::now() - tried_all_ > sync_period;
    if (tries_all) tried_all_ = clock::now();
    queue_->refill([&](std::size_t number) {
      return could_run(number) && (tries_all || !known[number].is_running());
    });
    launch();
    return true;
  }

  void decide_for_all() {
    const history& known = recorder_->known();
    const auto add = [&](const auto& decision) {
      if (decision) recorder_->add(*decision);
    };
    if (population_) add(next_generation(known, *population_, dir_));
    if (longer_ && known.plan().choosing && all_have_ended(known)) {
      add(choose_extension(known, *longer_, dir_));
      recorder_->plan(known.planned(), false);
    }
    recorder_->sync();  // before the files that these decisions rest on change
    if (population_) delete_spent_snapshots(known, dir_);
  }

  /// Queues a paused trial if what it waited for has come.
  void wake(std::size_t number) {
    if (!recorder_->known()[number].paused() || launcher_.has(number) || queue_->has(number))
      return;
    if (!policy_.keeps_waiting(number)) queue_->put_back(number);
  }

  void wake_repeats_of(std::size_t number) {
    for (const std::size_t each : recorder_->known().repeats_of(number)) wake(each);
  }

  void record_attempts(const launched& group) {
    const std::vector<attempt> attempts = group.outcome.attempts();
    const auto stack =
        planner_->stacks() ? std::optional(group.members.front().number) : std::nullopt;
    for (const auto& [number, earlier] : group.members) {
      recorder_->add_attempts(number, earlier, attempts, stack);
    }
  }

  void hear(const launched& group, const bulletin& message) {
    const progress_record& first = message.news.front();
    if (!recorder_->known()[first.trial].attempts.contains(first.attempt)) record_attempts(group);
    for (const progress_record& news : message.news) {
      if (news.planned > 0 || !news.points.empty() || !news.warning.empty() || message.last ||
          !message.asking.empty()) {
        recorder_->add(news);
      }
      for (sweep_observer* each : observers_) {
        each->trial_progressed(news);
        if (!message.restored) each->trial_reported(news);
      }
    }
    if (message.asking.empty()) return;
    const std::vector<ruling> answers = policy_.rule(message.asking);
    group.verdicts.send({.trial = first.trial, .attempt = first.attempt, .answers = answers});
    for (std::size_t i = 0; i != answers.size(); ++i) {
      if (answers[i].what != ruling::action::pause) wake_repeats_of(message.asking[i]);
    }
  }

  void end(launched& group) {
    record_attempts(group);
    const task_ending task(group.outcome);
    planner_->note_ending(task.failed());
    if (task.failed() && group.members.size() > 1) return split(group, task);
    if (task.ran_out_of_memory()) planner_->clear_shape_of(group.members.front().number);
    for (std::size_t i = 0; i != group.members.size(); ++i) {
      const auto [number, earlier] = group.members[i];
      const bool misplaced = !task.error && task.exits.at(i).misplaced();
      if (misplaced) planner_->place_again(number, task.exits[i]);
      const std::optional<end_record> ending =
          judge_end(number, task, i, recorder_->known()[number], earlier,
                    launcher_.stopping() ? nullptr : &stalls_);
      ending && !misplaced ? end(*ending) : requeue(number, ending);
    }
  }

  void end(const end_record& ending) {
    const std::size_t number = ending.trial;
    for (sweep_observer* each : observers_) each->trial_ending(ending);
    recorder_->add(ending);
    recorder_->flush();
    last_busy_ = clock::now();
    planner_->moved_on(number);
    if (ending.outcome == outcome::interrupted) {
      queue_->put_back(number);  // only its worker may have been told to stop
    } else if (ending.outcome == outcome::paused) {
      pauses_[number] = ending.attempt;
      wake(number);
    } else {
      wake_repeats_of(number);
      queue_->ended(number);
    }
    for (sweep_observer* each : observers_) each->trial_ended(number);
    if (population_ && ending.outcome == outcome::completed) {
      require_rankings(recorder_->known(), number, *population_);
    }
  }

  /// For a trial that has had no fair attempt. It has no `ending` if it has had none at all.
  void requeue(std::size_t number, const std::optional<end_record>& ending) {
    if (ending) recorder_->add(*ending);
    queue_->put_back(number);
  }

  /// Nobody knows yet which member of a failed stack is to blame, if any is.
  void split(const launched& group, const task_ending& task) {
    std::vector<std::size_t> numbers;
    numbers.reserve(group.members.size());
    for (const auto& [number, earlier] : group.members) numbers.push_back(number);
    planner_->split(numbers, task.ran_out_of_memory());
    if (task.attempts > 0) warn_of_split(group, *task.error);
    for (const auto& [number, earlier] : group.members) {
      const end_record ending{.trial = number, .attempt = earlier + task.attempts};
      requeue(number, task.attempts > 0 ? std::optional(ending) : std::nullopt);
    }
  }

  void warn_of_split(const launched& group, const task_error& cause) {
    const std::size_t first = group.members.front().number;
    const auto& [count, last] = *recorder_->known()[first].attempts.rbegin();
    const std::string report = as_utf8(cause.what());
    const progress_record news{
        .trial = first,
        .attempt = count,
        .seconds = last.heard_for,
        .waited = last.waited,
        .warning = concat("its stack of ", group.members.size(), " was split in two, because ",
                          report.substr(0, report.find('\n')))};
    recorder_->add(news);
    for (sweep_observer* each : observers_) each->trial_progressed(news);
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
    if (due(last_sync_, sync_period)) {
      recorder_->sync();
      recorder_->look();
    }
    for (std::size_t i = 0; i != observers_.size(); ++i) {
      const std::optional<seconds> period = observers_[i]->period();
      if (period && due(last_ticks_[i], *period)) observers_[i]->tick(launcher_.snapshot());
    }
    return soonest;
  }

  std::filesystem::path dir_;
  std::optional<train_longer> longer_;
  std::optional<seconds> time_limit_;
  seconds spent_before_;
  clock::time_point start_ = clock::now();
  std::optional<evolution> population_;
  trial_recorder* recorder_;
  trial_queue* queue_;
  stack_planner* planner_;
  trial_policy policy_;
  trial_launcher launcher_;
  std::map<std::size_t, std::size_t> pauses_;  // the attempts at which trials paused in this run
  stall_count stalls_;
  std::vector<sweep_observer*> observers_;
  std::vector<clock::time_point> last_ticks_;  // of each observer
  clock::time_point last_sync_ = clock::now();
  clock::time_point last_busy_ = clock::now();
  clock::time_point tried_all_ = clock::now();
};

}  // namespace drover::detail::trials
