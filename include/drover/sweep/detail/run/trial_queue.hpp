#pragma once

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <list>
#include <map>
#include <optional>
#include <ranges>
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

/// Says which trials this copy runs next: any that has work left, and whose config it can claim.
class trial_queue {
 public:
  /// Adds the trials of a list to the recorder's history. The last two must outlive it.
  trial_queue(config_supply supply, trial_recorder& recorder, stack_planner& planner)
      : recorder_(&recorder), known_(&recorder.known()), planner_(&planner) {
    const std::vector<trial_record> listed = recorder.take_listed();
    for (const trial_record& config : listed) {
      known_->apply(config);
      add_config(config.trial);
    }
    planner.share_out(total());
    planned_ = supply.ask ? search_.emplace(std::move(supply), recorder).planned() : total();
    for (const auto& [number, trial] : known_->trials()) {
      if (trial.definition && !seen_.contains(number)) add_config(number);
    }
  }
  trial_queue(const trial_queue&) = delete;
  trial_queue& operator=(const trial_queue&) = delete;
  ~trial_queue() = default;

  [[nodiscard]] bool adaptive() const noexcept { return search_.has_value(); }
  /// How many trials the sweep is to have, if that is known. Forks come on top.
  [[nodiscard]] std::optional<std::size_t> planned() const noexcept { return planned_; }

  /// How many trials it has been given, how many of them have ended, and those that are
  /// to be given out.
  [[nodiscard]] std::size_t total() const noexcept { return seen_.size(); }
  [[nodiscard]] std::size_t done() const {
    return static_cast<std::size_t>(std::ranges::count_if(seen_, [&](std::size_t number) {
      return known_->status(number) >= trial_status::failed && !queued_.contains(number);
    }));
  }
  [[nodiscard]] const std::list<std::size_t>& due() const noexcept { return due_; }
  [[nodiscard]] bool has(std::size_t number) const { return queued_.contains(number); }

  /// The members of the next group, in the order of their numbers; none if no trial is due. Their
  /// configs are this copy's until they have ended, or the recorder releases all.
  [[nodiscard]] std::vector<std::size_t> next(std::size_t idle_workers) {
    std::vector<std::size_t> members;
    while (members.empty() && ask()) {
      for (const std::size_t number : companions_of(due_.front(), idle_workers)) {
        take_out(number);
        if (has_work(number) && recorder_->claim(known_->first_of(number)))
          members.push_back(number);
      }
      if (!members.empty()) recorder_->look();
      std::erase_if(members, [&](std::size_t number) {
        if (!has_work(number)) release_if_done(number);
        return !has_work(number);
      });
    }
    return members;
  }

  /// Whether it has given out none only because another copy was choosing.
  [[nodiscard]] bool was_held_up() const noexcept { return search_ && search_->was_held_up(); }

  /// It goes first. But in a list, those that are left of a stack wait for those of other stacks.
  void put_back(std::size_t number) {
    const bool regroups = planner_->stacks() && !search_ && (*known_)[number].paused();
    enter(number, regroups ? due_.end() : due_.begin());
  }

  /// One of this copy's trials has its outcome.
  void ended(std::size_t number) {
    release_if_done(number);
    if (search_) search_->ended(number);
  }

  /// It has given out all its trials, and they have come back.
  void ran_out() {
    if (search_) search_->ran_out();
  }

  /// Takes in every trial that has work left and is `wanted`, ahead of those that have yet to
  /// begin.
  template <class Wanted>
  void refill(Wanted wanted) {
    const auto before = due_.begin();
    for (const auto& [number, trial] : known_->trials()) {
      if (trial.definition && has_work(number) && wanted(number))
        enter(number, trial.attempts.empty() ? due_.end() : before);
    }
  }

 private:
  struct entry {
    std::list<std::size_t>::iterator place;
    std::string kind;  ///< only for stacks
  };

  [[nodiscard]] bool has_work(std::size_t number) const {
    return known_->status(number) < trial_status::failed;
  }

  void release_if_done(std::size_t number) {
    if (std::ranges::none_of(known_->repeats_of(number),
                             [&](std::size_t each) { return has_work(each); })) {
      recorder_->release(known_->first_of(number));
    }
  }

  /// Does nothing if it is queued already.
  void enter(std::size_t number, std::list<std::size_t>::iterator before) {
    seen_.insert(number);
    if (has(number)) return;
    std::string kind = planner_->stacks() ? planner_->kind_of(number) : "";
    if (!kind.empty()) kinds_[kind].insert(number);
    queued_.emplace(number, entry{due_.insert(before, number), std::move(kind)});
  }

  [[nodiscard]] std::vector<std::size_t> companions_of(std::size_t number,
                                                       std::size_t idle_workers) const {
    if (!planner_->stacks()) return {number};
    const std::set<std::size_t>& alike = kinds_.at(queued_.at(number).kind);
    const std::size_t count =
        std::min(alike.size(), planner_->size_for(number, due_.size(), idle_workers));
    return {alike.begin(), std::next(alike.begin(), static_cast<std::ptrdiff_t>(count))};
  }

  void take_out(std::size_t number) {
    const entry taken = std::move(queued_.extract(number).mapped());
    due_.erase(taken.place);
    if (const auto alike = kinds_.find(taken.kind); alike != kinds_.end()) {
      alike->second.erase(number);
      if (alike->second.empty()) kinds_.erase(alike);
    }
  }

  void add_config(std::size_t first) {
    for (const std::size_t number : known_->repeats_of(first)) {
      seen_.insert(number);
      if (has_work(number)) enter(number, due_.end());
    }
  }

  /// Asks the search for enough to fill a stack, unless a trial that has begun is next. Returns
  /// whether any trial is due.
  bool ask() {
    if (search_) planner_->leave_turns_for_search(std::max(planned_.value_or(0), total()));
    const auto wants_more = [&] {
      return due_.empty() ||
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
  std::optional<search_driver> search_;
  std::optional<std::size_t> planned_;
  std::list<std::size_t> due_;
  std::map<std::size_t, entry> queued_;                 // the same, by number
  std::map<std::string, std::set<std::size_t>> kinds_;  // and by which may share a stack
  std::set<std::size_t> seen_;
};

}  // namespace drover::detail::trials
