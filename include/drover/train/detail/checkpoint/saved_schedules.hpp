#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include <torch/optim/optimizer.h>

#include <drover/sweep/detail/store/encode.hpp>
#include <drover/sweep/detail/trial/fork_settings.hpp>
#include <drover/train/detail/checkpoint/part.hpp>
#include <drover/train/detail/optim/tracked_schedule.hpp>

namespace drover::detail::trials {

/// drover's schedules, as one more field of their optimiser's part.
class saved_schedules {
 public:
  explicit saved_schedules(const torch::optim::Optimizer& optimiser)
      : optimiser_(&optimiser), early_(tracked_schedule::of(optimiser).size()) {}

  void add_to(json& saved) const {
    std::vector<std::vector<double>> all;
    for (const auto* each : tracked_schedule::of(*optimiser_)) all.push_back(each->progress());
    if (!all.empty()) add_field(saved, schedules_field, encode(all));
  }

  void restore(const json& saved, const restore_context& from) {
    forks_ = from.forks;
    reached_.clear();
    read_if_present(saved, schedules_field, reached_);
    restored_ = 0;
    restore_new();
  }

  /// The rates are restored by now, and the program may have made more schedules.
  void loop_resumes() {
    restore_new();
    if (!std::exchange(forks_, false)) return;
    const std::vector<tracked_schedule*> live = tracked_schedule::of(*optimiser_);
    for (std::size_t i = 0; i != std::min(restored_, live.size()); ++i) {
      live[i]->take_over(reached_[i], i < early_);
    }
  }

 private:
  void restore_new() {
    const std::vector<tracked_schedule*> live = tracked_schedule::of(*optimiser_);
    for (; restored_ < std::min(live.size(), reached_.size()); ++restored_) {
      // One of another kind belongs to an earlier loop, which a resumed trial skips.
      if (live[restored_]->progress().size() != reached_[restored_].size()) return;
      live[restored_]->resume(reached_[restored_]);
    }
  }

  const torch::optim::Optimizer* optimiser_;
  std::size_t early_;  // how many were there when the checkpoint was made
  std::vector<std::vector<double>> reached_;
  std::size_t restored_ = 0;
  bool forks_ = false;
};

}  // namespace drover::detail::trials
