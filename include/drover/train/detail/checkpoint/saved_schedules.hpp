#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include <torch/optim/optimizer.h>

#include <drover/sweep/detail/store/encode.hpp>
#include <drover/train/detail/optim/tracked_schedule.hpp>

namespace drover::detail::trials {

/// drover's schedules, as one more field of their optimiser's part.
class saved_schedules {
 public:
  explicit saved_schedules(const torch::optim::Optimizer& optimiser) : optimiser_(&optimiser) {}

  void add_to(json& saved) const {
    std::vector<std::vector<double>> all;
    for (const auto* each : tracked_schedule::of(*optimiser_)) all.push_back(each->progress());
    if (!all.empty()) add_field(saved, "schedules", encode(all));
  }

  void restore(const json& saved) {
    reached_.clear();
    read_if_present(saved, "schedules", reached_);
    restored_ = 0;
    restore_new();
  }

  /// For those that the program has made since the restore.
  void restore_new() {
    const std::vector<tracked_schedule*> live = tracked_schedule::of(*optimiser_);
    for (; restored_ < std::min(live.size(), reached_.size()); ++restored_) {
      // One of another kind belongs to an earlier loop, which a resumed trial skips.
      if (live[restored_]->progress().size() != reached_[restored_].size()) return;
      live[restored_]->resume(reached_[restored_]);
    }
  }

 private:
  const torch::optim::Optimizer* optimiser_;
  std::vector<std::vector<double>> reached_;
  std::size_t restored_ = 0;
};

}  // namespace drover::detail::trials
