#pragma once

#include <chrono>
#include <cmath>
#include <cstddef>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include <drover/io/detail/file_index.hpp>
#include <drover/os/error.hpp>
#include <drover/pool/this_task.hpp>
#include <drover/sweep/detail/store/pruning.hpp>
#include <drover/sweep/detail/store/records.hpp>
#include <drover/sweep/detail/trial/trial_order.hpp>
#include <drover/sweep/detail/trial/trial_state.hpp>

namespace drover::detail::trials {

trial_state::trial_state(trial_order order, std::size_t attempt, news_line send)
    : order_(std::move(order)), attempt_(attempt), send_(std::move(send)) {
  at_.owner = order_.owner;
  send_(news());
}

bool trial_state::attach(checkpoint_writer write, const checkpoint_reader& restore) {
  if (std::exchange(attached_, true)) {
    fail(
        "a trial has one checkpoint: give all that it must keep to one call of keep(), or to "
        "one drover::checkpoint");
  }
  if (at_.planned > 0) fail("create a trial's checkpoint before its loop over epochs");
  make_folder(order_.folder);
  for (const auto& entry : std::filesystem::directory_iterator(order_.folder)) {
    // A kill can leave the stage of a save behind.
    if (entry.path().filename().native().starts_with(".drover-")) std::filesystem::remove(entry);
  }
  const std::filesystem::path path = order_.folder / latest_file;
  const bool found = std::filesystem::exists(path);
  if (found) about_file("resume from", path, [&] { resume(tensor_file(path), restore); });
  write_ = std::move(write);
  return found;
}

void trial_state::begin_epochs(int planned) {
  if (planned < 0) fail("a trial cannot run for ", planned, " epochs");
  if (in_epoch_) fail("a trial's loops over epochs cannot be nested");
  if (++loops_ < at_.loop) return;  // the checkpoint is from a later loop
  at_.loop = loops_;
  at_.planned = planned;
  enter_epoch();
}

void trial_state::next_epoch() {
  unsaved_ = !closed_;
  leave_epoch(true);
  enter_epoch();
}

void trial_state::leave_epoch(bool done) noexcept {
  if (!std::exchange(in_epoch_, false)) return;
  if (done || closed_) ++at_.epochs;
  closed_ = at_.mid_epoch = false;
}

void trial_state::report(std::string metric, double value) {
  if (metric.empty()) fail("a metric needs a name");
  if (loops_ < at_.loop) return;  // the checkpoint has this report already
  require_open("report");
  const point fresh{.metric = std::move(metric),
                    .epoch = at_.epochs + (in_epoch_ ? 1 : 0),
                    .value = value,
                    .time = wall_time()};
  add_point(at_.points, fresh);
  if (write_ && fresh.metric == order_.goal.metric && std::isfinite(value) &&
      order_.goal.best(at_.points)->epoch == fresh.epoch) {
    save_best(fresh.epoch);
  }
  send_(news({fresh}));
}

void trial_state::save(save_kind kind) {
  if (!write_) fail("there is nothing to save: call keep(), or make a drover::checkpoint");
  require_open("save");
  bookmark mark = at_;
  if (in_epoch_) mark.mid_epoch = kind == save_kind::mid_epoch;
  if (in_epoch_ && !mark.mid_epoch) ++mark.epochs;
  write_(order_.folder / latest_file, kind,
         {{"drover.version", checkpoint_version}, {"drover.trial", encode(mark).dump()}});
  closed_ = in_epoch_ && !mark.mid_epoch;
  unsaved_ = false;
}

void trial_state::interruption_point() {
  if (!this_task::stop_requested()) return;
  if (write_ && !closed_) save(save_kind::mid_epoch);
  throw interruption{};
}

progress_record trial_state::news(std::vector<point> points) const {
  const auto waited = std::chrono::nanoseconds(waits_so_far() - waits_before_);
  return {.trial = order_.number,
          .attempt = attempt_,
          .epochs = at_.epochs,
          .planned = at_.planned,
          .points = std::move(points),
          .seconds = seconds(std::chrono::steady_clock::now() - start_).count(),
          .waited = seconds(waited).count()};
}

void trial_state::resume(const tensor_file& file, const checkpoint_reader& restore) {
  metadata notes = file.metadata();
  if (notes["drover.version"] != checkpoint_version) {
    fail("it has checkpoint version ", excerpt(notes["drover.version"]), ", and this drover reads ",
         checkpoint_version, ". Use a newer drover, or delete it to start the trial again");
  }
  try {
    auto mark = decode<bookmark>(parse_json(notes["drover.trial"]));
    if (mark.owner != order_.owner) {
      fail("it belongs to another config or dataset. Delete it to start the trial again");
    }
    restore(file);
    at_ = std::move(mark);
  } catch (const json::exception& e) {
    fail("it does not hold what this trial keeps (", e.what(),
         "). Delete it to start the trial again");
  }
  send_(news(at_.points));
}

void trial_state::require_open(const char* action) const {
  if (!closed_) return;
  fail("cannot ", action, " after save() in the same epoch, since a resumed trial starts at the ",
       "next. Call save() last, and save_mid_epoch() between batches");
}

void trial_state::save_best(int epochs) {
  write_(order_.folder / best_file, save_kind::best_model,
         {{"drover.version", checkpoint_version},
          {"drover.config", order_.config},
          {"drover.epochs", std::to_string(epochs)}});
}

void trial_state::enter_epoch() {
  const bool more = at_.epochs < at_.planned && !pruned_;
  if (more) {
    pruned_ = !at_.mid_epoch && !goes_on();
  } else {
    send_(news());
  }
  ran_out_ = !more || pruned_;
  const bool stopping = !ran_out_ && this_task::stop_requested();
  if (write_ && unsaved_ && (ran_out_ || stopping)) save(save_kind::between_epochs);
  if (write_ && ran_out_ && (order_.goal.metric.empty() || at_.points.empty())) {
    save_best(at_.epochs);
  }
  if (stopping) throw interruption{};
  in_epoch_ = !ran_out_;
}

bool trial_state::goes_on() {
  const objective& goal = order_.goal;
  progress_record update = news();
  const point* last = goal.latest(at_.points);
  if (last != nullptr && order_.halving && is_rung(*order_.halving, at_.epochs)) {
    update.rung = last->value;
  }
  const bool pruning = order_.halving || order_.patience > 0;
  return send_(update) && !(pruning && goal.diverged(at_.points)) &&
         !out_of_patience(order_.patience, goal, at_.points);
}

}  // namespace drover::detail::trials
