#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include <drover/train/detail/fit/fit_trial.hpp>
#include <drover/train/detail/fit/stack_feed.hpp>
#include <drover/train/group_step.hpp>

namespace drover::detail::fits {

/// How many trials like this one should share a GPU's worker.
inline std::size_t company_for(fit_trial& one, const folds::plan& plan) {
  constexpr std::int64_t most_weights = std::int64_t{1} << 25;
  constexpr std::int64_t most_members = 1024;
  constexpr std::int64_t most_queues = 16;  // each has threads and pinned memory
  const fold_trainer& fold = one.all_folds().front();
  const std::int64_t weights = count_weights(fold.model().model()) + 1;
  const std::int64_t members =
      std::min(fits_on_card(fold, plan) ? most_members : most_queues, most_weights / weights);
  return static_cast<std::size_t>(std::max<std::int64_t>(members / std::ssize(one.all_folds()), 1));
}

/// Trains all the folds of some trials on a GPU, a step of each at a time. A trial that ends or
/// must wait leaves the others to go on.
class stack_trainer {
 public:
  stack_trainer(std::deque<fit_trial>& trials, const folds::plan& plan) : trials_(&trials) {
    std::vector<stacks::entrant> entrants;
    for (fit_trial& trial : trials) {
      for (std::size_t number = 0; fold_trainer& fold : trial.all_folds()) {
        members_.push_back({&trial, &fold});
        entrants.push_back({&resumable_step(fold.step()), fold.seed(), trial.number()});
        feed_.add(fold, number++, fits_on_card(fold, plan));
      }
    }
    stacker_ = stacks::make_stacker(entrants);
    losses_ =
        torch::zeros({std::ssize(members_)}, torch::device(torch_device()).dtype(torch::kFloat64));
    for (auto each = members_.begin(); Tensor& own : losses_.unbind())
      (each++)->fold->unread_losses = own;
  }

  /// Throws `interruption` if the task is asked to stop.
  void run() {
    for (fit_trial& each : *trials_) unless_interrupted(each, [&] { each.begin(trials_->size()); });
    while (std::ranges::any_of(*trials_, &fit_trial::in_epoch)) {
      train();
      const std::vector<Tensor> outputs = validate();
      for (std::size_t first = 0; fit_trial& each : *trials_) {
        const std::size_t count = each.all_folds().size();
        if (each.in_epoch())
          unless_interrupted(each,
                             [&] { each.end_epoch(std::span(outputs).subspan(first, count)); });
        first += count;
      }
    }
  }

 private:
  struct seat {
    fit_trial* trial;
    fold_trainer* fold;
  };

  /// Returns false if it was.
  template <class Action>
  static bool unless_interrupted(fit_trial& trial, Action action) {
    try {
      action();
      return true;
    } catch (const trials::interruption&) {
      trial.abandon();
      return false;
    }
  }

  /// A stop that comes while it asks them in turn must save those that were asked before it, too.
  void between_steps(void (fit_trial::*action)()) {
    bool stopped = false;
    for (int round = 0; round != (stopped ? 2 : 1); ++round) {
      for (fit_trial& each : *trials_) {
        if (each.in_epoch() && !unless_interrupted(each, [&] { (each.*action)(); })) stopped = true;
      }
    }
    if (stopped) throw trials::interruption{};
  }

  /// Returns those that take part.
  std::vector<std::size_t> start_pass(bool held_out) {
    std::vector<std::size_t> all;
    for (std::size_t i = 0; i != members_.size(); ++i) {
      const fold_trainer& fold = *members_[i].fold;
      if (!members_[i].trial->in_epoch() ||
          (held_out ? fold.progress.stopped || !fold.scorer() : !fold.has_batches()))
        continue;
      fold.model().model().model->train(!held_out);
      feed_.start(i, held_out);
      all.push_back(i);
    }
    return all;
  }

  void train() {
    const std::vector<std::size_t> active = start_pass(false);
    for (auto turns = feed_.next(active); !turns.empty(); turns = feed_.next(active)) {
      std::vector<std::int64_t> places;
      for (const stacks::turn& each : turns) {
        members_[each.member].fold->before_step();
        places.push_back(static_cast<std::int64_t>(each.member));
      }
      const Tensor losses = stacker_->step(turns, [this](std::size_t i, torch::TensorList batch) {
        return members_[i].fold->model().loss(batch);
      });
      losses_.index_add_(0, stacks::upload(places, losses_.device()), losses.to(torch::kFloat64));
      for (const stacks::turn& each : turns) members_[each.member].fold->after_step();
      between_steps(&fit_trial::may_save);
    }
  }

  /// By member, as float32 on the CPU.
  std::vector<Tensor> validate() {
    const std::vector<std::size_t> active = start_pass(true);
    std::vector<std::vector<Tensor>> parts(members_.size());
    std::int64_t round = 0;
    for (auto turns = feed_.next(active); !turns.empty(); turns = feed_.next(active)) {
      between_steps(&fit_trial::interruption_point);
      for (stacks::turn& each : turns) each.batch = never_alone(std::move(each.batch));
      const auto outputs_of = [this](std::size_t i, torch::TensorList batch) {
        return members_[i].fold->model().outputs(batch);
      };
      for (auto turn = turns.begin(); Tensor& each : stacker_->predict(turns, outputs_of, round++))
        parts[(turn++)->member].push_back(std::move(each));
    }
    std::vector<Tensor> outputs(members_.size());
    for (const std::size_t i : active) {
      outputs[i] = torch::cat(parts[i])
                       .narrow(0, 0, members_[i].fold->data().held_out.size)
                       .cpu()
                       .to(torch::kFloat32);
    }
    return outputs;
  }

  std::deque<fit_trial>* trials_;
  std::vector<seat> members_;
  stack_feed feed_;
  std::unique_ptr<stacks::stacker> stacker_;
  Tensor losses_;
};

}  // namespace drover::detail::fits
