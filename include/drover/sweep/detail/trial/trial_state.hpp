#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include <drover/io/detail/tensor_file.hpp>
#include <drover/os/error.hpp>
#include <drover/os/linkage.hpp>
#include <drover/os/this_process.hpp>
#include <drover/pool/this_task.hpp>
#include <drover/prefetch/detail/data_waits.hpp>
#include <drover/sweep/detail/store/pruning.hpp>
#include <drover/sweep/detail/store/records.hpp>
#include <drover/sweep/detail/trial/trial_order.hpp>

namespace drover::detail::trials {

inline constexpr const char* checkpoint_version = "1";

/// A trial's own part of a checkpoint. It has every report so far, so a checkpoint needs nothing
/// from the journal and the two need not be written in step.
struct bookmark {
  std::string owner{};
  int epochs = 0;
  int planned = 0;
  int loop = 0;  ///< which of the function's loops over epochs, from 1
  bool mid_epoch = false;
  std::vector<point> points{};
};

/// Restores a trial's variables from its checkpoint.
using checkpoint_reader = std::function<void(const tensor_file&)>;

/// One attempt at a trial, inside its worker: where it is, when it saves and when it must end.
class trial_state {
 public:
  DROVER_RUNTIME trial_state(trial_order order, std::size_t attempt, news_line send);

  [[nodiscard]] const trial_order& order() const noexcept { return order_; }
  [[nodiscard]] int epoch() const noexcept { return at_.epochs; }
  [[nodiscard]] bool in_epoch() const noexcept { return in_epoch_; }
  [[nodiscard]] bool pruned() const noexcept { return pruned_; }
  /// Whether a loop over epochs came to its own end.
  [[nodiscard]] bool ran_out() const noexcept { return ran_out_; }
  [[nodiscard]] bool has_score() const noexcept { return order_.goal.latest(at_.points); }

  /// Makes `write` the way to save. If there is a checkpoint, gives it to `restore` and goes to
  /// its place. Returns whether there was.
  DROVER_RUNTIME bool attach(checkpoint_writer write, const checkpoint_reader& restore);

  void detach() noexcept { write_ = nullptr; }

  DROVER_RUNTIME void begin_epochs(int planned);

  DROVER_RUNTIME void next_epoch();

  DROVER_RUNTIME void leave_epoch(bool done) noexcept;

  DROVER_RUNTIME void report(std::string metric, double value);

  DROVER_RUNTIME void save(save_kind kind);

  DROVER_RUNTIME void interruption_point();

  [[nodiscard]] DROVER_RUNTIME progress_record news(std::vector<point> points = {}) const;

 private:
  static std::int64_t waits_so_far() { return process_wide<data_waits>().nanoseconds; }

  DROVER_RUNTIME void resume(const tensor_file& file, const checkpoint_reader& restore);

  DROVER_RUNTIME void require_open(const char* action) const;

  DROVER_RUNTIME void save_best(int epochs);

  DROVER_RUNTIME void enter_epoch();

  /// Tells the sweep of the epochs done, and has them judged if it is time.
  DROVER_RUNTIME bool goes_on();

  trial_order order_;
  std::size_t attempt_;
  news_line send_;
  checkpoint_writer write_;
  bookmark at_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::int64_t waits_before_ = waits_so_far();
  int loops_ = 0;
  bool attached_ = false;
  bool in_epoch_ = false;
  bool closed_ = false;   // the epoch in hand is saved as done
  bool unsaved_ = false;  // the last epoch ended with no save
  bool pruned_ = false;
  bool ran_out_ = false;
};

}  // namespace drover::detail::trials

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/sweep/detail/trial/impl/trial_state.ipp>
#endif
