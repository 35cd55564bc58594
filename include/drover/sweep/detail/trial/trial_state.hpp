#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <drover/io/detail/atomic_file.hpp>
#include <drover/os/linkage.hpp>
#include <drover/os/this_process.hpp>
#include <drover/sweep/detail/store/records.hpp>
#include <drover/sweep/detail/trial/trial_order.hpp>

namespace drover::detail::trials {

class step_log;
class trial_archive;

/// One attempt at a trial, inside its worker: where it is and when it saves. Its `group_state`
/// calls it, carries its news and decides when it ends.
class trial_state {
 public:
  /// It adds its news to `outbox`, which must outlive it.
  DROVER_RUNTIME trial_state(trial_order order, std::size_t attempt,
                             std::vector<progress_record>& outbox);
  trial_state(const trial_state&) = delete;
  trial_state& operator=(const trial_state&) = delete;
  DROVER_RUNTIME ~trial_state();

  [[nodiscard]] const trial_order& order() const noexcept { return order_; }
  /// That of its order, by a path that outlasts this run.
  [[nodiscard]] const std::filesystem::path& plain_folder() const noexcept { return plain_folder_; }
  [[nodiscard]] int epoch() const noexcept { return at_.epochs; }
  /// The total that the probed loop has asked for, or zero.
  [[nodiscard]] int probed_total() const noexcept {
    return loops_ == order_.probed_loop ? own_total_ : 0;
  }
  [[nodiscard]] bool in_epoch() const noexcept { return in_epoch_; }
  [[nodiscard]] bool pruned() const noexcept { return at_.pruned; }
  [[nodiscard]] bool paused() const noexcept { return paused_; }
  [[nodiscard]] bool has_epochs_left() const noexcept {
    return at_.epochs < at_.planned && !at_.pruned;
  }
  [[nodiscard]] bool could_resume_here() const {
    return !in_epoch_ || !kept_.resumable || kept_.resumable();
  }
  [[nodiscard]] trial_archive& archive() const noexcept { return *archive_; }

  /// Makes these the variables to save. If there is a checkpoint, restores them and goes to its
  /// place. Returns whether there was.
  DROVER_RUNTIME bool attach(kept_variables kept);

  /// The variables are about to go. With `done`, they hold the trial's final model.
  DROVER_RUNTIME void detach(bool done) noexcept;

  /// Returns false if the trial had come past this loop by its checkpoint's time.
  [[nodiscard]] DROVER_RUNTIME bool begin_epochs(int planned);

  /// The loop has come round, so a save that the epoch asked for is made now.
  DROVER_RUNTIME void end_epoch();

  // At the boundary before an epoch, the group calls the next four in this order.

  /// Tells of the epochs done, and returns whether they are to be judged.
  [[nodiscard]] DROVER_RUNTIME bool reach_boundary();
  DROVER_RUNTIME void obey(const ruling& answer) noexcept;
  /// Unless the whole group `goes_on`, it saves what it must, and pauses if it has epochs left.
  DROVER_RUNTIME void cross_boundary(bool goes_on, bool stopping);
  DROVER_RUNTIME void begin_epoch();

  /// The loop is gone. Unless it is `done`, an exception is passing. An epoch that it left early is
  /// not saved: only by running it again can a resumed trial take the same `break` or `return`.
  DROVER_RUNTIME void end_epochs(bool done) noexcept;

  DROVER_RUNTIME void report(std::string metric, double value);

  DROVER_RUNTIME void report_step(std::string_view metric, std::int64_t step, double value);

  DROVER_RUNTIME void save(save_kind kind);

  /// Saves in the midst of an epoch, if it has anything to save.
  DROVER_RUNTIME void save_for_stop();

  /// Tells the user, through the sweep.
  DROVER_RUNTIME void warn(std::string text);

  /// The function has returned. Throws `interruption` if that may be because it was asked to stop.
  DROVER_RUNTIME void returned();

  /// Nothing more will be reported or saved.
  DROVER_RUNTIME void close();

  [[nodiscard]] DROVER_RUNTIME progress_record news(std::vector<point> points = {}) const;

 private:
  /// Throws what a destructor could not, and `error` in a forked child.
  DROVER_RUNTIME void require_sound();

  /// The count of epochs under which a report now goes.
  [[nodiscard]] DROVER_RUNTIME int reporting_epoch() const noexcept;

  DROVER_RUNTIME void write_checkpoint(save_kind kind);

  DROVER_RUNTIME void leave_epoch(bool done) noexcept;

  DROVER_RUNTIME void pause();

  trial_order order_;
  std::filesystem::path plain_folder_;
  std::size_t attempt_;
  std::vector<progress_record>* outbox_;
  kept_variables kept_;
  kept_variables left_behind_;  // the weights that they had at `detach`, for a later report
  std::unique_ptr<trial_archive> archive_;
  std::unique_ptr<step_log> steps_;
  trial_place at_;
  home_process home_;
  std::exception_ptr put_off_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::int64_t waits_before_;
  int loops_ = 0;
  int own_total_ = 0;      // what the latest loop asked for
  int last_reported_ = 0;  // a count of epochs
  int ask_from_ = 0;
  int saved_epochs_ = -1;  // of the latest checkpoint
  bool paused_ = false;
  bool has_reported_ = false;
  bool extended_ = false;  // the latest loop has more epochs than it asked for
  bool attached_ = false;
  bool in_epoch_ = false;
  bool save_due_ = false;  // at the end of the epoch in hand
  bool unsaved_ = false;   // the last epoch ended with no save
  bool ran_out_ = false;   // a loop over epochs came to its own end
};

}  // namespace drover::detail::trials

#ifndef DROVER_SEPARATE_COMPILATION
#include <filesystem>

#include <drover/sweep/detail/trial/impl/trial_state.ipp>
#endif
