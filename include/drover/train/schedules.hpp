#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <numbers>
#include <optional>
#include <vector>

#include <torch/optim/optimizer.h>
#include <torch/optim/schedulers/lr_scheduler.h>

#include <drover/os/error.hpp>
#include <drover/sweep/detail/trial/training_notes.hpp>
#include <drover/train/detail/optim/saved_state.hpp>
#include <drover/train/detail/optim/tracked_schedule.hpp>

/// Optimisers, and schedules for the learning rates of any optimiser. A checkpoint saves each
/// schedule with its optimiser. A step scales the rates as it finds them, so several
/// schedules can act on one optimiser.
namespace drover::optim {

/// Lowers the rates at once to 1/`steps` of what they are. Each `step()` adds as much again, until
/// they are whole. Throws `error` if `steps` is less than 1.
class WarmupLR : public detail::counted_schedule<torch::optim::LRScheduler> {
 public:
  /// The optimiser must outlive the schedule.
  WarmupLR(torch::optim::Optimizer& optimiser, std::int64_t steps)
      : counted_schedule(optimiser, {static_cast<double>(steps)}),
        optimiser_(&optimiser),
        steps_(steps) {
    if (steps < 1) detail::fail("a warm-up needs 1 step or more, not ", steps, "; 1 turns it off");
    for (auto& group : optimiser.param_groups()) {
      group.options().set_lr(group.options().get_lr() / static_cast<double>(steps));
    }
  }

 protected:
  std::vector<double> get_lrs() override {
    std::vector<double> rates = get_current_lrs();
    const double share = step_count_ + 1.0;
    if (share < static_cast<double>(steps_)) {
      for (double& rate : rates) rate = rate / share * (share + 1);
    }
    return rates;
  }

 private:
  // NOLINTNEXTLINE(misc-override-with-different-visibility): it is not for users
  void take_over(const std::vector<double>& parents, bool early) final {
    const auto gain = [&](double steps) {
      return std::min(step_count_ + 1.0, steps) / (early ? 1 : steps);
    };
    const double correction = gain(static_cast<double>(steps_)) / gain(parents[1]);
    for (auto& group : optimiser_->param_groups()) {
      group.options().set_lr(group.options().get_lr() * correction);
    }
  }

  torch::optim::Optimizer* optimiser_;
  std::int64_t steps_;
};

/// Takes the rates along half a cosine, down to `min_lr` at the `steps`-th `step()`. There they
/// stay, whereas Python's rise again. Throws `error` if `steps` is under 1 or `min_lr` under 0, and
/// from `step()` if `train_longer` goes on at a rate of 0.
///
/// A population may search its length or `min_lr` if it is the only schedule of an optimiser with
/// one group, is made before the checkpoint and has not reached 0. Otherwise another length is an
/// error, and `min_lr` is scaled with the rate.
class CosineAnnealingLR : public detail::counted_schedule<torch::optim::LRScheduler> {
 public:
  /// Starts from the optimiser's present rates. The optimiser must outlive the schedule.
  CosineAnnealingLR(torch::optim::Optimizer& optimiser, std::int64_t steps, double min_lr = 0)
      : counted_schedule(optimiser,
                         {static_cast<double>(steps), min_lr, floor_of(optimiser, min_lr)}),
        optimiser_(&optimiser),
        floor_(floor_of(optimiser, min_lr)),
        steps_(static_cast<double>(steps)),
        min_lr_(min_lr) {
    if (steps < 1 || !(min_lr >= 0)) {
      detail::fail("a cosine schedule needs 1 step or more and a min_lr of 0 or more, not ", steps,
                   " and ", min_lr);
    }
  }

 protected:
  std::vector<double> get_lrs() override {
    std::vector<double> rates = get_current_lrs();
    if (step_count_ < steps_) {
      const double ratio = height(step_count_ + 1.0, steps_) / height(step_count_, steps_);
      for (double& rate : rates) rate = min_lr_ + ((rate - min_lr_) * ratio);
    } else if (detail::trials::in_extra_epoch() && std::ranges::none_of(rates, std::identity{})) {
      detail::fail(detail::trials::rate_has_run_out);
    }
    return rates;
  }

 private:
  // NOLINTNEXTLINE(misc-override-with-different-visibility): it is not for users
  void take_over(const std::vector<double>& parents, bool early) final {
    const auto share = [&](double steps, double floor) {
      return floor + ((1 - floor) * height(std::min<double>(step_count_, steps), steps));
    };
    const double before = share(parents[1], parents[3]);
    if (early && before > 0 && of(*optimiser_).size() == 1 &&
        optimiser_->param_groups().size() == 1) {
      auto& options = optimiser_->param_groups().front().options();
      options.set_lr(options.get_lr() * (share(steps_, floor_) / before));
    } else if (parents[1] != steps_) {
      detail::fail("this fork cannot change the length of its cosine schedule. Keep that out of ",
                   "the population's search space");
    }
  }

  /// `min_lr` as a share of the first rate.
  static double floor_of(const torch::optim::Optimizer& optimiser, double min_lr) {
    const auto& groups = optimiser.param_groups();
    const double first = groups.empty() ? 0 : groups.front().options().get_lr();
    return first > 0 ? min_lr / first : 0;
  }

  /// (1 + cos(pi * step / steps)) / 2, in a form that stays exact near the end.
  static double height(double step, double steps) {
    const double root = std::sin(std::numbers::pi / 2 * (steps - step) / steps);
    return root * root;
  }

  torch::optim::Optimizer* optimiser_;
  double floor_;
  double steps_;
  double min_lr_;
};

/// When `ReduceLROnPlateau` lowers the rates, and by how much.
struct plateau_options {
  /// Whether a higher metric is a better one.
  bool maximize = false;
  /// What the rates are multiplied by.
  double factor = 0.1;
  /// How many steps with no new best are let pass.
  int patience = 10;
  /// A new best must beat the old one by this share of its size.
  double threshold = 1e-4;
  /// How many steps after a reduction are not counted.
  int cooldown = 0;
  /// No rate is reduced below this.
  double min_lr = 0;
};

}  // namespace drover::optim

namespace drover::detail {

/// Checkpoints hold these fields by name.
struct plateau_state {
  std::optional<double> best;
  int bad_steps = 0;
  int cooldown_left = 0;
};

class plateau_schedule : public saved_state<plateau_state>, public tracked_schedule {
 protected:
  explicit plateau_schedule(const torch::optim::Optimizer& optimiser)
      : tracked_schedule(optimiser) {}

 private:
  // NOLINTBEGIN(misc-override-with-different-visibility): they are not for users
  [[nodiscard]] std::vector<double> progress() const final {
    return {state_.best ? 1.0 : 0.0, state_.best.value_or(0), 1.0 * state_.bad_steps,
            1.0 * state_.cooldown_left};
  }
  void resume(const std::vector<double>& reached) final {
    state_ = {.best = reached[0] != 0 ? std::optional(reached[1]) : std::nullopt,
              .bad_steps = static_cast<int>(reached[2]),
              .cooldown_left = static_cast<int>(reached[3])};
  }
  // NOLINTEND(misc-override-with-different-visibility)
};

}  // namespace drover::detail

namespace drover::optim {

/// Reduces the rates when a metric has stopped improving. Throws `error` for bad options.
class ReduceLROnPlateau : public detail::plateau_schedule {
 public:
  /// The optimiser must outlive the schedule. Throws `error` unless `factor` is between 0 and 1 and
  /// no other option is negative.
  explicit ReduceLROnPlateau(torch::optim::Optimizer& optimiser, plateau_options options = {})
      : plateau_schedule(optimiser), optimiser_(&optimiser), options_(options) {
    const bool valid = options.factor > 0 && options.factor < 1 && options.patience >= 0 &&
                       options.threshold >= 0 && options.cooldown >= 0 && options.min_lr >= 0;
    if (!valid) {
      detail::fail("ReduceLROnPlateau needs a factor between 0 and 1, and a patience, threshold, ",
                   "cooldown and min_lr of 0 or more");
    }
  }

  /// Takes the metric's latest value. One that is not finite is no improvement.
  void step(double metric) {
    auto& [best, bad_steps, cooldown_left] = state_;
    if (improves(metric)) {
      best = metric;
      bad_steps = 0;
    } else {
      ++bad_steps;
    }
    if (cooldown_left > 0) {
      --cooldown_left;
      bad_steps = 0;
    }
    if (bad_steps <= options_.patience) return;
    for (auto& group : optimiser_->param_groups()) {
      const double rate = group.options().get_lr();
      group.options().set_lr(std::min(rate, std::max(rate * options_.factor, options_.min_lr)));
    }
    cooldown_left = options_.cooldown;
    bad_steps = 0;
  }

 private:
  [[nodiscard]] bool improves(double metric) const {
    if (!std::isfinite(metric) || !state_.best) return std::isfinite(metric);
    const double gain = options_.maximize ? metric - *state_.best : *state_.best - metric;
    return gain > options_.threshold * std::abs(*state_.best);
  }

  torch::optim::Optimizer* optimiser_;
  plateau_options options_;
};

}  // namespace drover::optim
