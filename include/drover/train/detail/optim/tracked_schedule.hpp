#pragma once

#include <algorithm>
#include <iterator>
#include <mutex>
#include <utility>
#include <vector>

#include <torch/optim/optimizer.h>

#include <drover/os/this_process.hpp>

namespace drover::detail {

/// The base of drover's schedules, by which a checkpoint finds them from their optimiser. A program
/// that leaves one out would otherwise start it again at each resume.
class DROVER_VISIBLE tracked_schedule {
 public:
  /// Those that are alive, oldest first.
  [[nodiscard]] static std::vector<tracked_schedule*> of(const torch::optim::Optimizer& optimiser) {
    std::vector<tracked_schedule*> found;
    const std::scoped_lock lock(living().mutex);
    for (tracked_schedule* const each : living().all) {
      if (each->optimiser_ == &optimiser) found.push_back(each);
    }
    return found;
  }

  /// Checkpoints hold these numbers.
  [[nodiscard]] virtual std::vector<double> progress() const = 0;
  /// `reached` has as many as `progress` gives.
  virtual void resume(const std::vector<double>& reached) = 0;
  /// Follows `resume` in a fork, whose rates are its parent's, times the ratio of those that the
  /// two had when their checkpoints were made. With `early`, this schedule had been made by then.
  /// Throws `error` if the rates cannot become what its own settings give.
  virtual void take_over(const std::vector<double>& /*parents*/, bool /*early*/) {}

 protected:
  explicit tracked_schedule(const torch::optim::Optimizer& optimiser) : optimiser_(&optimiser) {
    const std::scoped_lock lock(living().mutex);
    living().all.push_back(this);
  }
  tracked_schedule(const tracked_schedule& other) : tracked_schedule(*other.optimiser_) {}
  tracked_schedule& operator=(const tracked_schedule&) = default;
  ~tracked_schedule() {
    const std::scoped_lock lock(living().mutex);
    std::erase(living().all, this);
  }

 private:
  struct list {
    std::mutex mutex;
    std::vector<tracked_schedule*> all;
  };
  static list& living() { return process_wide<list>(); }

  const torch::optim::Optimizer* optimiser_;
};

/// One whose progress is its count of steps. Its settings follow that.
template <class Stock>
class counted_schedule : public Stock, public tracked_schedule {
 protected:
  counted_schedule(torch::optim::Optimizer& optimiser, std::vector<double> settings)
      : Stock(optimiser), tracked_schedule(optimiser), settings_(std::move(settings)) {}

 private:
  // NOLINTBEGIN(misc-override-with-different-visibility): they are not for users
  [[nodiscard]] std::vector<double> progress() const final {
    std::vector<double> all{1.0 * this->step_count_};
    std::ranges::copy(settings_, std::back_inserter(all));
    return all;
  }
  void resume(const std::vector<double>& reached) final {
    this->step_count_ = static_cast<unsigned>(reached.front());
  }
  // NOLINTEND(misc-override-with-different-visibility)

  std::vector<double> settings_;
};

}  // namespace drover::detail
