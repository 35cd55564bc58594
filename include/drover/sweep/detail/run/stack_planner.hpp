#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include <drover/os/error.hpp>
#include <drover/sweep/detail/run/adapters.hpp>
#include <drover/sweep/detail/store/history.hpp>
#include <drover/sweep/options.hpp>

namespace drover::detail::trials {

/// Says which trials may be trained as one stack, and how many of them. For a function that takes a
/// single trial, the answer is always one.
class stack_planner {
 public:
  /// `known` must outlive it.
  stack_planner(const sweep_options& options, const pool_adapter& pool, const history& known)
      : known_(&known),
        shape_of_(pool.shape_of),
        workers_(pool.workers),
        devices_(pool.gpus > 0 ? std::min(pool.gpus, pool.workers) : pool.workers),
        repeats_(static_cast<std::size_t>(options.repeats)),
        chosen_(options.stack_size > 0),
        most_(pool.gpus > 0 ? gpu_size : cpu_size) {
    if (chosen_) most_ = options.stack_size;
    if (!stacks()) most_ = 1;
    size_ = most_;
  }

  [[nodiscard]] bool stacks() const noexcept { return static_cast<bool>(shape_of_); }
  /// The most members of any stack.
  [[nodiscard]] std::size_t size() const noexcept { return size_; }

  /// Unless the user chose the size, lowers it so that the devices have equal shares of a list of
  /// this many trials. It counts those that have finished, so that every run makes the same stacks.
  void share_out(std::size_t trials) {
    if (chosen_ || trials == 0) return;
    const std::size_t rounds = divide_up(trials, devices_ * most_);
    set_size(divide_up(trials, devices_ * rounds));
  }

  /// The same for a search, which learns nothing from the trials that it is asked for together.
  /// `trials` is how many it plans or, if it does not say, has given so far.
  void leave_turns_for_search(std::size_t trials) {
    constexpr std::size_t least_turns = 4;
    if (!chosen_) set_size(std::max(trials / (workers_ * least_turns), repeats_));
  }

  /// Trials of one kind may share a stack: they have one shape, and as far as is known their
  /// checkpoints are from one place.
  [[nodiscard]] std::string kind_of(std::size_t number) const {
    const trial_history& trial = (*known_)[number];
    const std::string shape =
        concat(shape_of(number), ' ', trial.extension ? trial.extension->epochs : 0, ' ');
    if (const auto found = apart_.find(number); found != apart_.end()) return shape + found->second;
    if (const auto stack = broken_stack_of(trial)) return shape + *stack;
    return concat(shape, "epoch ", std::max(trial.epochs, trial.definition->from_epoch));
  }

  /// The most members of a stack that starts with this trial, when `due` trials wait for `idle`
  /// workers.
  [[nodiscard]] std::size_t size_for(std::size_t number, std::size_t due, std::size_t idle) const {
    const trial_history& trial = (*known_)[number];
    std::size_t most = broken_stack_of(trial) ? most_ : size_;
    if (const auto found = fitting_.find(shape_of(number)); found != fitting_.end()) {
      most = std::min(most, found->second);
    }
    // If all of them fail, halving each stack would try every trial many times.
    if (failures_in_a_row_ > patience) most = 1;
    // The few that are left of a sweep should not all go to one worker.
    const bool regroups = trial.epochs > 0 && !broken_stack_of(trial);
    return regroups && !chosen_ && idle > 1 ? std::min(most, divide_up(due, idle)) : most;
  }

  /// A stack has failed, so its halves are tried apart. If it ran out of memory, so would any other
  /// of its shape and size.
  void split(std::span<const std::size_t> members, bool out_of_memory) {
    const std::size_t half = divide_up(members.size(), 2);
    for (std::size_t i = 0; i != members.size(); ++i) {
      apart_[members[i]] = concat("half from ", members[i < half ? 0 : half]);
    }
    if (out_of_memory) limit_shape_of(members.front(), half);
  }

  /// A task of any size has ended.
  void note_ending(bool failed) noexcept {
    failures_in_a_row_ = failed ? failures_in_a_row_ + 1 : 0;
  }

  /// One trial has run out of memory alone, so that was not the fault of its stacks' size.
  void clear_shape_of(std::size_t number) {
    if (stacks()) fitting_.erase(shape_of(number));
  }

  /// For a trial that was misplaced.
  void place_again(std::size_t number, const trial_exit& ending) {
    if (ending.mark) apart_[number] = concat("mark ", *ending.mark);
    if (ending.better_size > 0) limit_shape_of(number, ending.better_size);
  }
  /// It has trained since it was split off or placed again.
  void moved_on(std::size_t number) { apart_.erase(number); }

 private:
  // The size for a GPU is a guess.
  static constexpr std::size_t cpu_size = 64;
  static constexpr std::size_t gpu_size = 128;
  /// More than it takes to find one member that fails among the most that a stack may have.
  static constexpr int patience = 12;

  static std::size_t divide_up(std::size_t a, std::size_t b) noexcept { return (a + b - 1) / b; }

  /// The stack in which a trial was stopped or killed. It is put together again, because on a GPU
  /// the last bits of a member's results may depend on its stack's size.
  static std::optional<std::string> broken_stack_of(const trial_history& trial) {
    if (trial.attempts.empty() || trial.paused()) return std::nullopt;
    const auto& [number, last] = *trial.attempts.rbegin();
    if (trial.extension && number <= trial.extension->after_attempt) return std::nullopt;
    return last.where.stack_name();
  }

  [[nodiscard]] std::string shape_of(std::size_t number) const {
    return shape_of_((*known_)[number].definition->config);
  }

  void limit_shape_of(std::size_t number, std::size_t size) {
    std::size_t& most = fitting_.try_emplace(shape_of(number), size).first->second;
    most = std::min(most, size);
  }

  /// The repeats of a config stay together if they can, since they are pruned together.
  void set_size(std::size_t wanted) {
    const std::size_t whole = divide_up(wanted, repeats_) * repeats_;
    const std::size_t most = most_ < repeats_ ? most_ : most_ - (most_ % repeats_);
    size_ = std::min(wanted < repeats_ ? wanted : whole, most);
  }

  const history* known_;
  std::function<std::string(const json&)> shape_of_;
  std::size_t workers_;
  std::size_t devices_;  // that can train at once; a GPU runs one worker's kernels at a time
  std::size_t repeats_;
  bool chosen_;
  std::size_t most_;
  std::size_t size_ = 1;
  int failures_in_a_row_ = 0;
  std::map<std::size_t, std::string> apart_;    // by trial: with which others it must stay
  std::map<std::string, std::size_t> fitting_;  // by shape: the most that fit in memory
};

}  // namespace drover::detail::trials
