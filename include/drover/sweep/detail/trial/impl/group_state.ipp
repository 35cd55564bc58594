#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <drover/os/error.hpp>
#include <drover/pool/this_task.hpp>
#include <drover/sweep/detail/trial/group_state.hpp>
#include <drover/sweep/detail/trial/training_notes.hpp>
#include <drover/sweep/detail/trial/trial_archive.hpp>

namespace drover::detail::trials {

group_state::group_state(group_order order, std::size_t attempt, news_line send)
    : send_(std::move(send)), seed_(order.seed), stops_seen_before_(current_task().stops_seen) {
  steps_so_far() = {};
  for (trial_order& each : order.members) {
    const std::size_t own_attempt = each.earlier_attempts + attempt;
    members_.push_back(std::make_unique<trial_state>(std::move(each), own_attempt, outbox_));
  }
  send_news();
}

bool group_state::attach(const std::function<kept_variables(std::size_t)>& kept_by) {
  if (std::exchange(attached_, true)) {
    fail("a trial has one checkpoint: give all that it must keep to one call of keep(), or to ",
         "one drover::checkpoint");
  }
  if (size() > 1) undo_partial_save();
  bool resumed = false;
  std::set<std::uint64_t> marks;
  try {
    for_each([&](trial_state& member, std::size_t i) {
      resumed = member.attach(kept_by(i));
      marks.insert(member.archive().mark());
    });
    if (!outbox_.empty()) send_({.news = std::exchange(outbox_, {}), .restored = true});
    out_of_step_ = marks.size() > 1;
    if (out_of_step_) throw interruption{};
  } catch (...) {
    detach(false);
    throw;
  }
  return resumed;
}

/// A kill in the midst of a save leaves some members one checkpoint ahead. They go back, so that
/// the group goes on as it was.
void group_state::undo_partial_save() {
  std::vector<trial_archive::saved_marks> saved;
  std::set<std::uint64_t> marks;
  for (const auto& each : members_) marks.insert(saved.emplace_back(each->archive().peek()).latest);
  if (marks.size() != 2) return;
  for (const std::uint64_t behind : marks) {
    const auto has_it = [&](const auto& own) {
      return own.latest == behind || own.previous == behind;
    };
    if (!std::ranges::all_of(saved, has_it)) continue;
    for (std::size_t i = 0; i != size(); ++i) {
      if (saved[i].latest != behind) members_[i]->archive().go_back();
    }
    return;
  }
}

void group_state::detach(bool done) noexcept {
  for (const auto& each : members_) each->detach(done && !saw_stop());
}

void group_state::begin_epochs(int planned) {
  give_up_if_stop_was_seen();
  bool entered = false;
  for_each([&](trial_state& member, std::size_t) { entered = member.begin_epochs(planned); });
  if (entered) enter_epoch();
}

void group_state::next_epoch() {
  give_up_if_stop_was_seen();
  for_each([](trial_state& member, std::size_t) { member.end_epoch(); });
  enter_epoch();
}

void group_state::enter_epoch() {
  std::vector<trial_state*> judged;
  std::vector<std::size_t> asking;
  for_each([&](trial_state& member, std::size_t) {
    if (!member.reach_boundary()) return;
    judged.push_back(&member);
    asking.push_back(member.order().number);
  });
  bool goes_on = true;
  for (auto member = judged.begin(); const ruling& answer : send_news(std::move(asking))) {
    (*member++)->obey(answer);
    goes_on = goes_on && answer.what == ruling::action::go_on;
  }
  goes_on = goes_on && std::ranges::all_of(members_, &trial_state::has_epochs_left);
  const bool stopping = goes_on && current_task().stop_is_due();
  for_each([&](trial_state& member, std::size_t) { member.cross_boundary(goes_on, stopping); });
  if (stopping) throw interruption{};
  for_each([&](trial_state& member, std::size_t) {
    if (goes_on) member.begin_epoch();
  });
}

void group_state::end_epochs(bool done) noexcept {
  gave_up_ = gave_up_ || (in_epoch() && saw_stop());
  for (const auto& each : members_) each->end_epochs(done && !saw_stop());
}

void group_state::report(const std::string& metric, std::span<const double> values) {
  give_up_if_stop_was_seen();
  require_one_each(values.size(), "value of \"" + metric + '"');
  for_each([&](trial_state& member, std::size_t i) { member.report(metric, values[i]); });
  const bool ranks = !outbox_.empty() && metric == lead().order().goal.metric;
  send_news();
  // Only now that the sweep knows of the new models.
  if (ranks) for_each([](trial_state& member, std::size_t) { member.archive().tidy(); });
}

void group_state::report_step(std::string_view metric, std::int64_t step,
                              std::span<const double> values) {
  require_one_each(values.size(), "value of a metric");
  for_each(
      [&](trial_state& member, std::size_t i) { member.report_step(metric, step, values[i]); });
  send_news();
}

void group_state::save(save_kind kind) {
  if (kind != save_kind::mid_epoch && in_epoch()) give_up_if_stop_was_seen();
  for_each([&](trial_state& member, std::size_t) { member.save(kind); });
}

void group_state::interruption_point() {
  if (current_task().stop_is_due() && lead().could_resume_here()) {
    for_each([](trial_state& member, std::size_t) { member.save_for_stop(); });
    throw interruption{};
  }
}

void group_state::warn(std::string text) {
  lead().warn(std::move(text));
  send_news();
}

void group_state::returned() {
  give_up_if_stop_was_seen();
  for_each([](trial_state& member, std::size_t) { member.returned(); });
}

void group_state::score_by(std::span<const double> values) {
  const std::string& metric = lead().order().goal.metric;
  if (!metric.empty() && !lead().archive().scores().last) report(metric, values);
}

void group_state::close() {
  for_each([](trial_state& member, std::size_t) { member.close(); });
}

void group_state::sign_off() {
  send_news();
  bulletin message{.last = true};
  for (const auto& each : members_) {
    message.news.push_back(each->news());
    message.news.back().step = steps_so_far().of(each->order().number);
  }
  send_(message);
}

void group_state::require_one_each(std::size_t count, std::string_view what) const {
  if (count == size()) return;
  fail("a group of ", size(), " trial(s) needs one ", what, " for each, but got ", count);
}

trial_state& group_state::lead() const noexcept {
  return **std::ranges::find_if_not(members_.begin(), members_.end() - 1, &trial_state::paused);
}

bool group_state::saw_stop() const noexcept {
  return current_task().stops_seen != stops_seen_before_;
}

void group_state::give_up_if_stop_was_seen() const {
  if (saw_stop()) throw interruption{};
}

void group_state::for_each(const member_action& act) {
  // The function may have caught the first one.
  if (gave_up_ || out_of_step_ || lead().paused()) throw interruption{};
  for (std::size_t i = 0; i != size(); ++i) {
    if (!members_[i]->paused()) act(*members_[i], i);
  }
}

std::vector<ruling> group_state::send_news(std::vector<std::size_t> asking) {
  if (outbox_.empty()) return {};
  return send_({.news = std::exchange(outbox_, {}), .asking = std::move(asking)});
}

}  // namespace drover::detail::trials
