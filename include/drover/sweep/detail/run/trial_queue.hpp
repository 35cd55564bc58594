#pragma once

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <list>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <drover/sweep/detail/run/adapters.hpp>
#include <drover/sweep/detail/run/search_driver.hpp>
#include <drover/sweep/detail/run/stack_planner.hpp>
#include <drover/sweep/detail/run/trial_recorder.hpp>
#include <drover/sweep/detail/store/history.hpp>

namespace drover::detail::trials {

/// Says which trials one shard runs next.
///
/// Most trials belong to a shard by their number. But a population, and training for longer, make
/// work when some shards may have ended or not yet begun. Such trials are shared: whichever shard
/// claims one runs it.
class trial_queue {
 public:
  /// Adds the trials of a list to the recorder's history. The last two must outlive it.
  trial_queue(config_supply supply, trial_recorder& recorder, stack_planner& planner)
      : recorder_(&recorder),
        known_(&recorder.known()),
        planner_(&planner),
        all_shared_(supply.evolution) {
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
    planner.share_out(total());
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
  [[nodiscard]] const std::list<std::size_t>& due() const noexcept { return due_; }
  [[nodiscard]] bool has(std::size_t number) const { return queued_.contains(number); }

  /// The members of the next group, in the order of their numbers; none if no trial is due. A
  /// shared trial is this shard's from here until the recorder releases its claims.
  [[nodiscard]] std::vector<std::size_t> next(std::size_t idle_workers) {
    std::vector<std::size_t> members;
    while (members.empty() && ask()) {
      for (const std::size_t number : companions_of(due_.front(), idle_workers)) {
        if (take(number)) members.push_back(number);
      }
    }
    return members;
  }

  /// It goes first. But in a list, those that are left of a stack wait for those of other stacks.
  void put_back(std::size_t number) {
    const bool regroups = planner_->stacks() && !search_ && (*known_)[number].paused();
    enter(number, regroups ? due_.end() : due_.begin());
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
      if (ours && !must_wait(number)) enter(number, due_.end());
    }
  }

 private:
  /// It changes if another shard runs the trial.
  using state = std::pair<std::size_t, trial_status>;

  struct entry {
    state queued_as;
    std::list<std::size_t>::iterator place;
    std::string kind;  ///< only for stacks
  };

  [[nodiscard]] state state_of(std::size_t number) const {
    return {(*known_)[number].last_attempt(), known_->status(number)};
  }

  [[nodiscard]] bool is_shared(std::size_t number) const {
    return all_shared_ || (*known_)[number].extension || (*known_)[number].definition->parent;
  }

  /// Does nothing if it is queued already.
  void enter(std::size_t number, std::list<std::size_t>::iterator before) {
    seen_.insert(number);
    if (has(number)) return;
    std::string kind = planner_->stacks() ? planner_->kind_of(number) : "";
    if (!kind.empty()) kinds_[kind].insert(number);
    queued_.emplace(number, entry{state_of(number), due_.insert(before, number), std::move(kind)});
  }

  [[nodiscard]] std::vector<std::size_t> companions_of(std::size_t number,
                                                       std::size_t idle_workers) const {
    if (!planner_->stacks()) return {number};
    const std::set<std::size_t>& alike = kinds_.at(queued_.at(number).kind);
    const std::size_t count =
        std::min(alike.size(), planner_->size_for(number, due_.size(), idle_workers));
    return {alike.begin(), std::next(alike.begin(), static_cast<std::ptrdiff_t>(count))};
  }

  /// Takes a trial out of the queue. Returns false if another shard has it, or has run it.
  bool take(std::size_t number) {
    const entry taken = std::move(queued_.extract(number).mapped());
    due_.erase(taken.place);
    if (const auto alike = kinds_.find(taken.kind); alike != kinds_.end()) {
      alike->second.erase(number);
      if (alike->second.empty()) kinds_.erase(alike);
    }
    return !is_shared(number) ||
           (recorder_->claim(known_->first_of(number)) && state_of(number) == taken.queued_as);
  }

  void add_config(std::size_t first) {
    for (const std::size_t number : known_->repeats_of(first)) {
      seen_.insert(number);
      if (!known_->finished(number)) enter(number, due_.end());
    }
  }

  /// Asks the search for enough to fill a stack, unless a trial that has begun is next. The stacks
  /// of an earlier run need all its configs. Returns whether any trial is due.
  bool ask() {
    if (search_) {
      planner_->leave_turns_for_search(
          std::max(planned_.value_or(0) / recorder_->part().count, total()));
    }
    const auto wants_more = [&] {
      return due_.empty() || (planner_->stacks() && search_->next_is_recorded()) ||
             (due_.size() < planner_->size() && (*known_)[due_.front()].attempts.empty());
    };
    while (search_ && wants_more()) {
      const std::optional<std::size_t> first = search_->next();
      if (!first) break;
      add_config(*first);
    }
    return !due_.empty();
  }

  trial_recorder* recorder_;
  history* known_;
  stack_planner* planner_;
  bool all_shared_;
  std::optional<search_driver> search_;
  std::optional<std::size_t> planned_;
  std::list<std::size_t> due_;
  std::map<std::size_t, entry> queued_;                 // the same, by number
  std::map<std::string, std::set<std::size_t>> kinds_;  // and by which may share a stack
  std::set<std::size_t> seen_;
};

}  // namespace drover::detail::trials
