#pragma once

#include <cmath>
#include <optional>
#include <string>
#include <utility>

#include <drover/sweep/detail/store/objective.hpp>

namespace drover::detail::trials {

/// Where a trial stands by the sweep's metric. Only its last report can still be replaced, so its
/// best is that one or the best of the rest.
class standing {
 public:
  struct entry {
    int epoch = 0;
    double value = 0;
    std::string model{};  ///< on the shelf; empty if none was saved
  };

  /// Epochs never go down. Returns whether the report is a new best that deserves a model.
  bool add(const objective& goal, int epoch, double value) {
    if (last && last->epoch != epoch) {
      epoch_before_last_ = last->epoch;
      if (last_leads_) settled = last;
    }
    last = entry{.epoch = epoch, .value = value};
    last_leads_ = !settled || goal.better(value, settled->value);
    return last_leads_ && std::isfinite(value);
  }

  /// The earliest of the best.
  [[nodiscard]] const std::optional<entry>& best() const noexcept {
    return last_leads_ ? last : settled;
  }
  [[nodiscard]] std::string best_model() const { return best() ? best()->model : ""; }
  /// There must be a best.
  void set_best_model(std::string model) {
    (last_leads_ ? last : settled)->model = std::move(model);
  }
  [[nodiscard]] int epoch_before_last() const noexcept { return epoch_before_last_; }

  std::optional<entry> settled;
  std::optional<entry> last;

 private:
  int epoch_before_last_ = 0;
  bool last_leads_ = false;
};

}  // namespace drover::detail::trials
