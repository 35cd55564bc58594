#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <drover/os/home_process.hpp>
#include <drover/pool/channel.hpp>
#include <drover/pool/detail/task/event_waiter.hpp>
#include <drover/pool/future.hpp>
#include <drover/sweep/detail/run/admission.hpp>
#include <drover/sweep/detail/run/pool_adapter.hpp>
#include <drover/sweep/detail/run/sweep_observer.hpp>
#include <drover/sweep/detail/trial/trial_task.hpp>

namespace drover::detail::trials {

/// Gives trials to the pool, and brings back what they say and how they end.
class trial_launcher {
 public:
  /// A trial that the pool has.
  struct launched {
    future<trial_exit> outcome;
    channel<verdict> verdicts;
    std::size_t earlier_attempts = 0;
  };

  /// `common` has what the orders of all trials share.
  trial_launcher(const sweep_options& options, const run_record& run, trial_order common,
                 pool_adapter pool)
      : pool_(std::move(pool)),
        dir_(std::filesystem::absolute(options.dir)),
        seed_(options.seed),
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
    for (const auto& [number, each] : trials_) each.outcome.cancel();
    // A trial that runs in this process cannot be killed, and may be waiting for a verdict.
    for (const auto& [number, each] : trials_) each.verdicts.close();
    for (const auto& [number, each] : trials_) each.outcome.wait();
  }

  [[nodiscard]] bool idle() const noexcept { return trials_.empty(); }
  [[nodiscard]] bool has(std::size_t number) const { return trials_.contains(number); }
  [[nodiscard]] bool stopping() const { return pool_.stopping(); }
  [[nodiscard]] bool has_room(std::size_t trials_a_worker) const {
    return trials_.size() < pool_.workers * trials_a_worker && !pool_.stopping();
  }

  /// With `paused_here`, this run's journal has all the trial's reports.
  void launch(const history& known, std::size_t number, bool paused_here) {
    trial_order order = order_for(known, number);
    if (paused_here) order.reports_known = known[number].points.size();
    const trial_channels line{.news = news_, .verdicts = channel<verdict>(capacity)};
    const auto added = trials_.emplace(
        order.number, launched{pool_.submit(order, line), line.verdicts, order.earlier_attempts});
    events_.watch(added.first->second.outcome);
  }

  /// Sleeps until a trial has news or has ended, or for `limit`. Calls `hear(trial, bulletin)` for
  /// all the news, and then `end(number, trial)` for each trial that has ended.
  template <class Hear, class End>
  void listen(seconds limit, Hear hear, End end) {
    events_.wait(limit);
    std::vector<std::size_t> ended;  // all their news is in the channel by now
    for (const auto& [number, each] : trials_) {
      if (each.outcome.ready()) ended.push_back(number);
    }
    while (const std::optional<bulletin> message = events_.take(news_)) {
      const auto sender = trials_.find(message->news.trial);
      if (sender != trials_.end()) hear(sender->second, *message);
    }
    for (const std::size_t number : ended) end(number, trials_.extract(number).mapped());
  }

  [[nodiscard]] launched_trials snapshot() const {
    launched_trials all;
    for (const auto& [number, each] : trials_) {
      const std::vector<attempt> runs = each.outcome.attempts();
      all[number] = !runs.empty() && !runs.back().ended ? std::optional(runs.back()) : std::nullopt;
    }
    return all;
  }

 private:
  static constexpr std::size_t capacity = 65536;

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
  int longest_;
  std::uint64_t sweep_hash_;
  trial_order common_;
  event_waiter events_;
  channel<bulletin> news_{capacity};
  std::map<std::size_t, launched> trials_;
};

}  // namespace drover::detail::trials
