#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <drover/os/error.hpp>
#include <drover/os/this_process.hpp>
#include <drover/pool/this_task.hpp>
#include <drover/prefetch/detail/data_waits.hpp>
#include <drover/sweep/detail/trial/step_log.hpp>
#include <drover/sweep/detail/trial/training_notes.hpp>
#include <drover/sweep/detail/trial/trial_archive.hpp>
#include <drover/sweep/detail/trial/trial_state.hpp>

namespace drover::detail::trials {

trial_state::trial_state(trial_order order, std::size_t attempt,
                         std::vector<progress_record>& outbox)
    : order_(std::move(order)),
      plain_folder_(without_pass(order_.folder)),
      attempt_(attempt),
      outbox_(&outbox),
      archive_(std::make_unique<trial_archive>(order_)),
      steps_(std::make_unique<step_log>(order_.folder)),
      waits_before_(process_wide<data_waits>().nanoseconds) {
  outbox_->push_back(news());
}

trial_state::~trial_state() = default;

bool trial_state::attach(kept_variables kept) {
  require_sound();
  attached_ = true;
  if (at_.planned > 0) fail("create a trial's checkpoint before its loop over epochs");
  const trial_archive::opening found = archive_->open(kept);
  kept_ = std::move(kept);
  if (!found.warning.empty()) warn(found.warning);
  if (!found.place) return false;
  at_ = *found.place;
  steps_->resume(at_);
  if (!at_.mid_epoch && !found.from_snapshot) saved_epochs_ = at_.epochs;
  if (order_.longer) at_.pruned = false;
  if (!found.points.empty()) last_reported_ = found.points.back().epoch;
  if (attempt_ == order_.earlier_attempts + 1 && !has_reported_ && order_.reports_known > 0 &&
      order_.reports_known == found.points.size()) {
    progress_record update = news();
    update.continues = true;
    outbox_->push_back(update);
    return true;
  }
  constexpr std::ptrdiff_t most_in_line = 10'000;
  auto next = found.points.begin();
  do {
    const auto first =
        std::exchange(next, next + std::min(most_in_line, found.points.end() - next));
    outbox_->push_back(news({first, next}));
  } while (next != found.points.end());
  return true;
}

void trial_state::detach(bool done) noexcept {
  const kept_variables kept = std::exchange(kept_, {});
  if (!done || !kept.gather || kept.keep_their_best || !home_.is_here()) return;
  try {
    left_behind_.gather = [weights = kept.gather(save_kind::best_model)](save_kind) {
      return weights;
    };
    archive_->record_final_model(reporting_epoch(), left_behind_);
  } catch (...) {
    put_off_ = std::current_exception();
  }
}

bool trial_state::begin_epochs(int planned) {
  require_sound();
  if (planned < 0) fail("a trial cannot run for ", planned, " epochs");
  if (in_epoch_) fail("a trial's loops over epochs cannot be nested");
  own_total_ = planned;
  if (++loops_ == order_.probed_loop) throw interruption{};
  // The checkpoint may be from a later loop, or from after a `break` out of this one.
  if (loops_ == at_.loop && kept_.loop_resumes) kept_.loop_resumes();
  if (loops_ < at_.loop || (loops_ == at_.loop && at_.left_early)) return false;
  at_.loop = loops_;
  const std::optional<extension>& longer = order_.longer;
  extended_ = longer && loops_ >= longer->loop && planned >= longer->planned;
  at_.planned = extended_ ? longer->epochs : planned;
  at_.left_early = false;
  return true;
}

void trial_state::end_epoch() {
  require_sound();
  unsaved_ = true;
  const bool saves = save_due_;
  leave_epoch(true);
  if (saves) write_checkpoint(save_kind::between_epochs);
}

bool trial_state::reach_boundary() {
  if (has_epochs_left() && at_.mid_epoch) return false;
  outbox_->push_back(news());
  const std::optional<standing::entry>& last = archive_->scores().last;
  return has_epochs_left() && order_.judged && last && last->epoch == at_.epochs &&
         (at_.epochs >= ask_from_ || !std::isfinite(last->value));
}

void trial_state::obey(const ruling& answer) noexcept {
  ask_from_ = answer.ask_from;
  at_.pruned = answer.what == ruling::action::stop;
}

void trial_state::cross_boundary(bool goes_on, bool stopping) {
  ran_out_ = !has_epochs_left();
  if (!goes_on && !ran_out_) return pause();
  if (kept_.gather && unsaved_ && (ran_out_ || stopping)) {
    write_checkpoint(save_kind::between_epochs);
  }
  if (kept_.gather && ran_out_) archive_->record_final_model(reporting_epoch(), kept_);
}

void trial_state::begin_epoch() {
  in_epoch_ = true;
  in_extra_epoch() = at_.epochs >= own_total_;
  if (kept_.epoch_begins) kept_.epoch_begins();
}

void trial_state::end_epochs(bool done) noexcept {
  const bool skipped = loops_ == at_.loop && at_.left_early;
  const bool cut_short = in_epoch_ && (done || !current_task().stop_is_due());
  leave_epoch(done);
  at_.left_early = at_.left_early || (cut_short && done);
  if (!(cut_short || skipped) || !kept_.gather || order_.returns_object || !home_.is_here()) return;
  try {
    if (!kept_.announce_their_end) archive_->record_final_model(reporting_epoch(), kept_);
  } catch (...) {
    put_off_ = std::current_exception();
  }
}

void trial_state::report(std::string metric, double value) {
  require_sound();
  if (metric.empty()) fail("a metric needs a name");
  // The checkpoint may have this report already.
  if (loops_ < at_.loop || (kept_.repeating && kept_.repeating())) return;
  const point fresh{
      .metric = std::move(metric), .epoch = reporting_epoch(), .value = value, .time = wall_time()};
  const kept_variables& source = kept_.gather ? kept_ : left_behind_;
  archive_->add_report(fresh, source.gather ? &source : nullptr);
  last_reported_ = fresh.epoch;
  has_reported_ = true;
  outbox_->push_back(news({fresh}));
}

void trial_state::report_step(std::string_view metric, std::int64_t step, double value) {
  require_sound();
  if (loops_ < at_.loop || (kept_.repeating && kept_.repeating())) return;
  // Before its checkpoint is restored, a resumed trial only repeats itself.
  if (attempt_ > 1 && !attached_ && loops_ == 0 && exists(order_.folder / latest_file)) return;
  const step_sample fresh{step, value, reporting_epoch(), wall_time()};
  if (steps_->add(metric, fresh) || !in_epoch_) return;
  warn(concat("the steps of \"", metric, "\" went back to ", step, " when the trial resumed, so ",
              "its curve has lost its start. Keep the count of steps in the checkpoint"));
}

void trial_state::save(save_kind kind) {
  require_sound();
  if (!kept_.gather) fail("there is nothing to save: call keep(), or make a drover::checkpoint");
  if (loops_ < at_.loop) return;  // the checkpoint is from later on
  if (kind == save_kind::between_epochs && in_epoch_) {
    save_due_ = true;
    return;
  }
  if ((kept_.repeating && kept_.repeating()) || !could_resume_here()) return;
  // What follows a loop runs again in a resumed trial, and must find the state that the loop left.
  if (kind == save_kind::mid_epoch || loops_ == 0) write_checkpoint(kind);
  if (!in_epoch_ && !kept_.announce_their_end) {
    archive_->record_final_model(reporting_epoch(), kept_);
  }
}

void trial_state::save_for_stop() {
  if (kept_.gather) save(save_kind::mid_epoch);
}

void trial_state::warn(std::string text) {
  progress_record update = news();
  text = without_pass(std::move(text));
  notice(text);
  update.warning = std::move(text);
  outbox_->push_back(update);
}

void trial_state::returned() {
  kept_ = {};
  require_sound();
  if (current_task().stop_is_due() && !ran_out_) throw interruption{};
  if (order_.longer && !extended_ && !at_.pruned && !at_.left_early) {
    warn(
        "this trial could not train for longer, since it has not the last loop over epochs that "
        "it or the other trials had");
  }
}

void trial_state::close() {
  steps_->write();
  archive_->close();
}

progress_record trial_state::news(std::vector<point> points) const {
  const std::chrono::nanoseconds waited(process_wide<data_waits>().nanoseconds - waits_before_);
  return {.trial = order_.number,
          .attempt = attempt_,
          .epochs = at_.epochs,
          .planned = at_.planned,
          .loop = at_.loop,
          .points = std::move(points),
          .seconds = seconds(std::chrono::steady_clock::now() - start_).count(),
          .waited = seconds(waited).count()};
}

void trial_state::require_sound() {
  home_.require("trial");
  if (put_off_) std::rethrow_exception(std::exchange(put_off_, nullptr));
}

int trial_state::reporting_epoch() const noexcept {
  return std::max(at_.epochs + (in_epoch_ ? 1 : 0), last_reported_);
}

void trial_state::write_checkpoint(save_kind kind) {
  trial_place place = at_;
  if (in_epoch_) place.mid_epoch = true;
  steps_->write();
  if (kept_.keep_their_best) archive_->record_best_model(kept_);
  archive_->save(place, kept_.gather(kind));
  unsaved_ = false;
  saved_epochs_ = place.mid_epoch ? -1 : place.epochs;
}

void trial_state::leave_epoch(bool done) noexcept {
  if (!std::exchange(in_epoch_, false)) return;
  in_extra_epoch() = false;
  if (done) ++at_.epochs;
  save_due_ = at_.mid_epoch = false;
}

void trial_state::pause() {
  if (!kept_.gather) {
    fail("this trial must pause until others have caught up, but has no checkpoint. A population ",
         "needs one, and so does asha with repeats, or pruning in a stack: call keep(), or make a ",
         "drover::checkpoint");
  }
  if (saved_epochs_ != at_.epochs) write_checkpoint(save_kind::between_epochs);
  paused_ = true;
  kept_ = {};
}

}  // namespace drover::detail::trials
