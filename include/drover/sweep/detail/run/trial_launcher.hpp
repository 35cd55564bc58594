#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include <drover/os/this_process.hpp>
#include <drover/pool/channel.hpp>
#include <drover/pool/detail/task/event_waiter.hpp>
#include <drover/pool/future.hpp>
#include <drover/sweep/detail/run/adapters.hpp>
#include <drover/sweep/detail/run/admission.hpp>
#include <drover/sweep/detail/run/sweep_observer.hpp>
#include <drover/sweep/detail/run/trial_judge.hpp>
#include <drover/sweep/detail/trial/trial_task.hpp>

namespace drover::detail::trials {

/// Gives groups of trials to the pool, and brings back what they say and how they end.
class trial_launcher {
 public:
  struct member {
    std::size_t number = 0;
    std::size_t earlier_attempts = 0;
  };

  /// A group of trials that the pool has.
  struct launched {
    future<std::vector<trial_exit>> outcome;
    channel<verdict> verdicts;
    std::vector<member> members;
  };

  /// `common` has what the orders of all trials share. They write by way of `way_in`.
  trial_launcher(const sweep_options& options, std::filesystem::path way_in, const run_record& run,
                 trial_order common, pool_adapter pool)
      : pool_(std::move(pool)),
        dir_(std::move(way_in)),
        seed_(options.seed),
        resizable_(options.stack_size == 0),
        longest_(options.train_longer ? options.train_longer->epochs : 0),
        sweep_hash_(digest().add(encode(run.sweep).dump()).value()),
        common_(std::move(common)) {
    make_folder(dir_ / "logs");
  }
  trial_launcher(const trial_launcher&) = delete;
  trial_launcher& operator=(const trial_launcher&) = delete;

  /// Ends the trials that are left.
  ~trial_launcher() {
    if (!home_.is_here()) return;
    news_.close();
    for (const launched& each : tasks_) each.outcome.cancel();
    // A trial that runs in this process cannot be killed, and may be waiting for a verdict.
    for (const launched& each : tasks_) each.verdicts.close();
    for (const launched& each : tasks_) each.outcome.wait();
  }

  [[nodiscard]] bool idle() const noexcept { return tasks_.empty(); }
  [[nodiscard]] std::size_t idle_workers() const noexcept {
    return pool_.workers - std::min(pool_.workers, tasks_.size());
  }
  [[nodiscard]] bool has(std::size_t number) const { return task_of_.contains(number); }
  [[nodiscard]] bool stopping() const { return wound_down_ || pool_.stopping(); }
  [[nodiscard]] bool has_room(std::size_t tasks_a_worker) const {
    return tasks_.size() < pool_.workers * tasks_a_worker && !stopping();
  }

  /// Stops its own trials as the pool's stop would, and leaves the pool as it is.
  void wind_down(seconds grace) {
    if (std::exchange(wound_down_, true)) return;
    for (const launched& each : tasks_) each.outcome.cancel(grace);
  }
  [[nodiscard]] bool wound_down() const noexcept { return wound_down_; }

  /// Launches these trials as one group. If `paused_here(number)`, this run's journal has all that
  /// trial's reports.
  template <class PausedHere>
  void launch(const history& known, const std::vector<std::size_t>& numbers,
              PausedHere paused_here) {
    group_order order{.resizable = resizable_};
    std::vector<member> members;
    for (const std::size_t number : numbers) {
      trial_order& own = order.members.emplace_back(order_for(known, number));
      if (paused_here(number)) own.reports_known = known[number].points.size();
      members.push_back({.number = number, .earlier_attempts = own.earlier_attempts});
      if (number != numbers.front()) refer_to_log(number, numbers.front());
    }
    order.seed = seed_for(order.members.front());
    const trial_channels line{.news = news_, .verdicts = channel<verdict>(capacity)};
    tasks_.push_back({pool_.submit(order, line), line.verdicts, std::move(members)});
    for (const std::size_t number : numbers) task_of_[number] = &tasks_.back();
    events_.watch(tasks_.back().outcome);
  }

  /// The total that the function now gives to the loop over epochs that a finished trial ended in;
  /// zero if it fails to say. The function runs that far in a folder of its own.
  [[nodiscard]] int probe_total(const history& known, std::size_t number, std::size_t slot) {
    const std::filesystem::path scratch = without_pass(dir_ / concat(".drover-probe-", slot));
    std::error_code ignored;
    std::filesystem::remove_all(scratch, ignored);
    make_folder(scratch / "logs");
    trial_order own = order_for(known, number);
    own.probed_loop = known[number].loop;
    own.snapshot = own.probed_loop > 1 ? own.folder : "";
    // Under a number that no trial has had, since the function may name files of its own by that.
    own.number = known.trials().rbegin()->first + 1;
    own.folder = trial_folder(scratch, own.number);
    own.judged = false;
    own.longer.reset();
    const trial_channels line{.news = channel<bulletin>(capacity),
                              .verdicts = channel<verdict>(capacity)};
    auto task = pool_.submit({.members = {own}, .seed = seed_for(own)}, line);
    events_.watch(task);
    while (!task.ready()) {
      if (!events_.take(line.news)) events_.wait(seconds(1));
    }
    const task_ending ending(task);
    std::filesystem::remove_all(scratch, ignored);
    return ending.error ? 0 : ending.exits.front().probed_total;
  }

  /// Sleeps until a group has news or has ended, or for `limit`. Calls `hear(group, bulletin)` for
  /// all the news, and then `end(group)` for each group that has ended.
  template <class Hear, class End>
  void listen(seconds limit, Hear hear, End end) {
    events_.wait(limit);
    std::vector<std::list<launched>::iterator> ended;  // all their news is in the channel by now
    for (auto each = tasks_.begin(); each != tasks_.end(); ++each) {
      if (each->outcome.ready()) ended.push_back(each);
    }
    while (const std::optional<bulletin> message = events_.take(news_)) {
      const auto sender = task_of_.find(message->news.front().trial);
      if (sender != task_of_.end()) hear(*sender->second, *message);
    }
    for (const auto& each : ended) {
      launched task = std::move(*each);
      tasks_.erase(each);
      for (const member& one : task.members) task_of_.erase(one.number);
      end(task);
    }
  }

  [[nodiscard]] launched_trials snapshot() const {
    launched_trials all;
    for (const launched& each : tasks_) {
      const std::vector<attempt> runs = each.outcome.attempts();
      const bool running = !runs.empty() && !runs.back().ended;
      for (const member& one : each.members) {
        all[one.number] = running ? std::optional(runs.back()) : std::nullopt;
      }
    }
    return all;
  }

 private:
  static constexpr std::size_t capacity = 65536;

  [[nodiscard]] std::uint64_t seed_for(const trial_order& first) const {
    return pool_.shape_of ? digest().add(concat(seed_, " stack")).value() : first.seed;
  }

  /// A stack's output goes to the log of its first member.
  void refer_to_log(std::size_t number, std::size_t first) const {
    append_to_log(dir_, number,
                  concat("drover: this trial is in a stack whose output is in ",
                         log_file(dir_, first).filename().native()));
  }

  [[nodiscard]] trial_order order_for(const history& known, std::size_t number) const {
    const trial_history& trial = known[number];
    const trial_record& definition = *trial.definition;
    const std::size_t repeat = number - definition.trial;
    trial_order order = common_;
    order.number = number;
    order.repeat = static_cast<int>(repeat);
    order.earlier_attempts = trial.last_attempt();
    order.config = definition.config.dump();
    order.owner = to_hex(sweep_hash_ ^ trial_seed(seed_, definition, repeat), 8);
    order.folder = trial_folder(dir_, number);
    if (const auto parent = definition.parent_of(number)) {
      order.snapshot = snapshot_folder(dir_, *parent, definition.from_epoch);
    }
    // A seed may choose which samples are held out, so it stays with the weights.
    const trial_record* root = &definition;
    while (root->parent && known.defines(*root->parent)) root = &*known[*root->parent].definition;
    order.seed = trial_seed(seed_, *root, repeat);
    order.longer = trial.extension;
    if (order.longer) {  // this run may wish for less than the one that chose the trial
      order.longer->epochs = std::min(order.longer->epochs, std::max(longest_, trial.epochs));
    }
    return order;
  }

  home_process home_;
  pool_adapter pool_;
  std::filesystem::path dir_;
  std::uint64_t seed_;
  bool resizable_;
  bool wound_down_ = false;
  int longest_;
  std::uint64_t sweep_hash_;
  trial_order common_;
  event_waiter events_;
  channel<bulletin> news_{capacity};
  std::list<launched> tasks_;
  std::map<std::size_t, launched*> task_of_;  // by trial
};

}  // namespace drover::detail::trials
