#pragma once

#include <cstddef>
#include <deque>
#include <exception>
#include <utility>
#include <vector>

#include <drover/sweep/trial.hpp>
#include <drover/sweep/trial_group.hpp>
#include <drover/train/detail/checkpoint/part_list.hpp>

namespace drover {

/// All that a trial needs in order to continue exactly, saved as one file:
///
///     drover::checkpoint state{trial, net, adam, batches};
///
/// A part is a module or a pointer to one; a TorchScript module; any optimiser of LibTorch's or
/// drover's, or a `training_step`, which includes its optimiser; an `LRScheduler` or any schedule
/// of drover's; a `prefetch_queue`; an `at::Generator`; or any value that a trial could return,
/// such as a tensor or a container of them. LibTorch's default generators are always included. The
/// parts must outlive the checkpoint. drover's schedules are saved with their optimiser.
///
/// A resumed trial runs some code again. Changes to the parts are undone if they come between this
/// object's construction and a loop over epochs, or between two such loops. So are those from the
/// start of an epoch to the loop over the checkpoint's queue, which draw the same random numbers.
/// Changes before a save in mid-epoch that is outside that loop stay. Code after the last loop has
/// the parts as it left them, and a `save` there adds nothing. With `trial::keep`, only changes
/// between two loops over epochs are undone.
class checkpoint {
 public:
  /// Restores the parts if the trial has run before, so create it last, just before the epochs.
  /// Throws `error` for a part that cannot be saved, and `file_error`, which names what is wrong,
  /// if the file does not fit the parts.
  template <class... Parts>
  explicit checkpoint(trial& running, Parts&... parts)
      : state_(&detail::trials::trial_access::state_of(running)) {
    [[maybe_unused]] detail::trials::part_list& own = lists_.emplace_back(*state_);
    (own.add(parts), ...);
    attach();
  }

  /// The same for a group. Each member gets a file of its own, so that it can go on in another
  /// group. That has its element of each `std::vector` and its part of a `group_step`. It also has
  /// what the members have in common: queues, generators, and single numbers and strings.
  template <class... Parts>
  explicit checkpoint(trial_group& running, Parts&... parts)
      : state_(&detail::trials::trial_access::state_of(running)) {
    for (std::size_t member = 0; member != running.size(); ++member) {
      [[maybe_unused]] detail::trials::part_list& own = lists_.emplace_back(*state_);
      (own.add_for(member, parts, *state_), ...);
    }
    attach();
  }

  checkpoint(const checkpoint&) = delete;
  checkpoint& operator=(const checkpoint&) = delete;

  /// If the trial has not reported the sweep's metric, the weights as they are now are its model.
  ~checkpoint() { state_->detach(std::uncaught_exceptions() == 0); }

  /// Whether there was anything to restore. In a resumed trial, what the code before the epochs
  /// does to the parts is undone, since the checkpoint has its effect already. After this call it
  /// stands.
  [[nodiscard]] bool resumed() const {
    for (detail::trials::part_list& each : lists_) each.keep_changes();
    return resumed_;
  }

  /// As `trial::save`.
  void save() { state_->save(detail::trials::save_kind::between_epochs); }
  /// As `trial::save_mid_epoch`.
  void save_mid_epoch() { state_->save(detail::trials::save_kind::mid_epoch); }

 private:
  void attach() {
    std::vector<detail::trials::kept_variables>
        kept;  // all as they were built, before any is restored
    kept.reserve(lists_.size());
    for (detail::trials::part_list& each : lists_) kept.push_back(each.variables());
    resumed_ = state_->attach([&](std::size_t member) { return std::move(kept[member]); });
  }

  detail::trials::group_state* state_;
  mutable std::deque<detail::trials::part_list> lists_;  // by member
  bool resumed_ = false;
};

}  // namespace drover
