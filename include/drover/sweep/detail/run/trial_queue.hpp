#pragma once

#include <algorithm>
#include <cstddef>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include <drover/sweep/detail/run/pool_adapter.hpp>
#include <drover/sweep/detail/run/search_driver.hpp>
#include <drover/sweep/detail/run/trial_recorder.hpp>
#include <drover/sweep/detail/store/history.hpp>

namespace drover::detail::trials {

/// Says which trial one shard runs next.
///
/// Most trials belong to a shard by their number. But a population, and training for longer, make
/// work when some shards may have ended or not yet begun. Such trials are shared: whichever shard
/// claims one runs it.
class trial_queue {
 public:
  /// Adds the trials of a list to the recorder's history.
  trial_queue(config_supply supply, trial_recorder& recorder)
      : recorder_(&recorder), known_(&recorder.known()), all_shared_(supply.evolution) {
    if (supply.ask) {
      planned_ = search_.emplace(std::move(supply), recorder).planned();
      return;
    }
    const std::vector<trial_record> listed = recorder.take_listed();
    planned_ = listed.size() * recorder.repeats();
    for (const trial_record& config : listed) {
      known_->apply(config);
      if (recorder.is_ours(config.trial)) add_config(config.trial);
    }
    for (const std::size_t first : known_->configs()) {
      if ((*known_)[first].definition->parent && recorder.is_ours(first)) add_config(first);
    }
  }

  [[nodiscard]] bool adaptive() const noexcept { return search_.has_value(); }
  /// How many trials all shards are to have, if that is known. Forks come on top.
  [[nodiscard]] std::optional<std::size_t> planned() const noexcept { return planned_; }

  /// How many trials this shard is known to have, how many of them have ended, and those that are
  /// to be given out.
  [[nodiscard]] std::size_t total() const noexcept { return seen_.size(); }
  [[nodiscard]] std::size_t done() const {
    return static_cast<std::size_t>(std::ranges::count_if(seen_, [&](std::size_t number) {
      return known_->status(number) >= trial_status::failed && !queued_.contains(number);
    }));
  }
  [[nodiscard]] const std::deque<std::size_t>& due() const noexcept { return due_; }
  [[nodiscard]] bool has(std::size_t number) const { return queued_.contains(number); }

  /// A shared trial is this shard's from here until the recorder releases its claims.
  [[nodiscard]] std::optional<std::size_t> next() {
    while (!due_.empty() || ask()) {
      const std::size_t number = due_.front();
      due_.pop_front();
      const state queued_as = queued_.extract(number).mapped();
      if (!is_shared(number)) return number;
      const bool claimed = recorder_->claim(known_->first_of(number));
      if (claimed && state_of(number) == queued_as) return number;
    }
    return std::nullopt;
  }

  void put_back(std::size_t number) {
    if (enter(number)) due_.push_front(number);
  }

  /// One of this shard's trials has its outcome.
  void ended(std::size_t number) {
    if (search_) search_->ended(number);
  }

  /// It has given out all its trials, and they have come back.
  void ran_out() {
    if (search_) search_->ran_out();
  }

  /// Takes in every trial that has work left which this shard may do, unless `must_wait` for it.
  template <class MustWait>
  void refill(MustWait must_wait) {
    for (const auto& [number, trial] : known_->trials()) {
      if (!trial.definition || known_->status(number) >= trial_status::failed) continue;
      const bool ours = is_shared(number) || recorder_->is_ours(number);
      if (ours && !must_wait(number) && enter(number)) due_.push_back(number);
    }
  }

 private:
  /// It changes if another shard runs the trial.
  using state = std::pair<std::size_t, trial_status>;

  [[nodiscard]] state state_of(std::size_t number) const {
    return {(*known_)[number].last_attempt(), known_->status(number)};
  }

  [[nodiscard]] bool is_shared(std::size_t number) const {
    return all_shared_ || (*known_)[number].extension || (*known_)[number].definition->parent;
  }

  /// False if it is queued already.
  bool enter(std::size_t number) {
    seen_.insert(number);
    return queued_.emplace(number, state_of(number)).second;
  }

  void add_config(std::size_t first) {
    for (const std::size_t number : known_->repeats_of(first)) {
      seen_.insert(number);
      if (!known_->finished(number) && enter(number)) due_.push_back(number);
    }
  }

  /// Whether the search had more work to give.
  bool ask() {
    while (search_ && due_.empty()) {
      const std::optional<std::size_t> first = search_->next();
      if (!first) break;
      add_config(*first);
    }
    return !due_.empty();
  }

  trial_recorder* recorder_;
  history* known_;
  bool all_shared_;
  std::optional<search_driver> search_;
  std::optional<std::size_t> planned_;
  std::deque<std::size_t> due_;
  std::map<std::size_t, state> queued_;  // the same, each as it was when it came in
  std::set<std::size_t> seen_;
};

}  // namespace drover::detail::trials
