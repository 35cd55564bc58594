#pragma once

#include <concepts>
#include <cstddef>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <c10/util/ScopeExit.h>

#include <drover/sweep/trial_group.hpp>
#include <drover/torch/detail/process_state.hpp>
#include <drover/train/detail/stack/stacker.hpp>
#include <drover/train/training_step.hpp>

namespace drover {

/// What `make(i)` gives for each member `i` of a group, such as its model. LibTorch is seeded for
/// each as that trial's would be alone, and is then as it was.
template <std::invocable<std::size_t> Make>
[[nodiscard]] auto build_each(const trial_group& group, Make make) {
  const detail::kept_generators undrawn;
  std::vector<std::invoke_result_t<Make&, std::size_t>> all;
  all.reserve(group.size());
  for (std::size_t i = 0; i != group.size(); ++i) {
    detail::seed_torch(group[i].seed());
    all.push_back(make(i));
  }
  return all;
}

/// A `training_step` for each member of a group, each with an ordinary model and optimiser:
///
///     drover::group_step step{group, adams, [&](std::size_t i, auto x, auto y) {
///       return torch::mse_loss(nets[i]->forward(x), y);
///     }};
///
/// On a GPU, members whose losses make the same calls train as one stack, which is replayed as a
/// CUDA graph. Give it to a `checkpoint` in place of the optimisers, which must outlive it.
template <std::derived_from<torch::optim::Optimizer> Optimiser, class Loss>
class group_step {
 public:
  /// `loss` takes a member's number and then the batch, and returns one number. Throws `error` for
  /// bad options, or unless there is an optimiser for each member.
  group_step(trial_group& group, std::vector<Optimiser>& optimisers, Loss loss,
             const step_options& options = {})
      : loss_(std::move(loss)) {
    detail::trials::trial_access::state_of(group).require_one_each(optimisers.size(), "optimiser");
    std::vector<detail::stacks::entrant> entrants;
    for (std::size_t i = 0; i != group.size(); ++i) {
      members_.push_back({&optimisers[i], detail::steps::make_stepper(optimisers[i], options)});
      entrants.push_back({members_.back().step.get(), group[i].seed(), group[i].number()});
      turns_.push_back({i, {}});
    }
    stacker_ = detail::stacks::make_stacker(entrants);
  }

  /// Trains every member on a batch, and returns their losses without waiting for the device.
  /// Throws `error` if the loss changes the batch.
  template <std::convertible_to<torch::Tensor>... Tensors>
  torch::Tensor operator()(const Tensors&... batch) {
    for (detail::stacks::turn& each : turns_) each.batch = {batch...};
    const auto release = c10::make_scope_exit([this] {
      for (detail::stacks::turn& each : turns_) each.batch.clear();
    });
    const auto writes = [&] { return (0 + ... + detail::stacks::count_writes(batch)); };
    const auto before = writes();
    torch::Tensor losses = stacker_->step(turns_, [this](std::size_t member, at::TensorList given) {
      auto own = [&](const auto&... tensors) { return loss_(member, tensors...); };
      return detail::steps::unpacking<sizeof...(Tensors)>(own)(given);
    });
    if (writes() != before) {
      detail::fail(
          "a group's loss has changed its batch, which the members share. Write x * 2 for x *= 2, "
          "or change a clone");
    }
    return losses;
  }

  /// As `training_step::flush`.
  void flush() {
    for (const member_step& each : members_) each.step->flush();
  }

  /// Says in a sentence how a member trains, and what keeps it out of a stack.
  [[nodiscard]] std::string describe(std::size_t member = 0) const {
    return stacker_->describe(member);
  }

  /// @private For a checkpoint.
  [[nodiscard]] std::size_t size() const noexcept { return members_.size(); }
  /// @private
  [[nodiscard]] auto& at(std::size_t member) { return members_.at(member); }

 private:
  struct member_step {
    Optimiser* stepped;
    std::unique_ptr<detail::steps::stepper> step;

    [[nodiscard]] Optimiser& optimiser() const noexcept { return *stepped; }
    friend detail::steps::stepper& resumable_step(member_step& one) noexcept { return *one.step; }
  };

  Loss loss_;
  std::vector<member_step> members_;
  std::vector<detail::stacks::turn> turns_;
  std::unique_ptr<detail::stacks::stacker> stacker_;
};

}  // namespace drover

#ifndef DROVER_SEPARATE_TORCH
#include <drover/train/impl/group_step.ipp>
#endif
