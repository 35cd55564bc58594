#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <drover/os/linkage.hpp>
#include <drover/sweep/detail/trial/trial_order.hpp>
#include <drover/sweep/detail/trial/trial_state.hpp>

namespace drover::detail::trials {

/// The trials of one task, which go through their epochs in step. A plain trial is a group of one.
///
/// Its members never change while it trains. When one of them ends or must wait, the others save
/// and pause, and the sweep puts them into new groups.
class group_state {
 public:
  /// `attempt` is the task's, from 1.
  DROVER_RUNTIME group_state(group_order order, std::size_t attempt, news_line send);
  group_state(const group_state&) = delete;
  group_state& operator=(const group_state&) = delete;
  ~group_state() = default;

  [[nodiscard]] std::size_t size() const noexcept { return members_.size(); }
  [[nodiscard]] const trial_state& operator[](std::size_t i) const { return *members_.at(i); }
  [[nodiscard]] std::uint64_t seed() const noexcept { return seed_; }
  [[nodiscard]] int epoch() const noexcept { return lead().epoch(); }
  [[nodiscard]] bool in_epoch() const noexcept { return lead().in_epoch(); }
  /// Whether the members turned out to have checkpoints from which they cannot go on together.
  [[nodiscard]] bool out_of_step() const noexcept { return out_of_step_; }

  /// Makes `kept_by(member)` each member's variables, and restores them if there is a checkpoint.
  /// Returns whether there was.
  DROVER_RUNTIME bool attach(const std::function<kept_variables(std::size_t)>& kept_by);

  // The rest are those of `trial_state`, for each member that has not paused. Any that is not
  // `noexcept` may throw `interruption`.

  DROVER_RUNTIME void detach(bool done) noexcept;
  DROVER_RUNTIME void begin_epochs(int planned);
  DROVER_RUNTIME void next_epoch();
  DROVER_RUNTIME void end_epochs(bool done) noexcept;
  DROVER_RUNTIME void report(const std::string& metric, std::span<const double> values);
  DROVER_RUNTIME void report_step(std::string_view metric, std::int64_t step,
                                  std::span<const double> values);
  DROVER_RUNTIME void save(save_kind kind);
  DROVER_RUNTIME void interruption_point();
  /// In the name of one member.
  DROVER_RUNTIME void warn(std::string text);
  DROVER_RUNTIME void returned();
  /// Reports these as the sweep's metric, unless the function has reported that itself.
  DROVER_RUNTIME void score_by(std::span<const double> values);
  DROVER_RUNTIME void close();
  /// Sends the last news of all members.
  DROVER_RUNTIME void sign_off();

  /// Throws `error` unless there is one of `what` for each member.
  DROVER_RUNTIME void require_one_each(std::size_t count, std::string_view what) const;

 private:
  using member_action = std::function<void(trial_state&, std::size_t)>;

  /// The first member that has not paused, or else the last.
  [[nodiscard]] DROVER_RUNTIME trial_state& lead() const noexcept;
  /// Whether the function has learnt of a stop. It may then have cut an epoch short, so nothing
  /// that it does counts any more, but for a save within the epoch.
  [[nodiscard]] DROVER_RUNTIME bool saw_stop() const noexcept;
  DROVER_RUNTIME void give_up_if_stop_was_seen() const;
  /// Calls `act` for each member that has not paused. Throws `interruption` if there is none.
  DROVER_RUNTIME void for_each(const member_action& act);
  DROVER_RUNTIME std::vector<ruling> send_news(std::vector<std::size_t> asking = {});
  DROVER_RUNTIME void undo_partial_save();
  DROVER_RUNTIME void enter_epoch();

  news_line send_;
  std::uint64_t seed_;
  std::vector<progress_record> outbox_;
  std::vector<std::unique_ptr<trial_state>> members_;
  std::uint64_t stops_seen_before_;
  bool attached_ = false;
  bool out_of_step_ = false;
  bool gave_up_ = false;  // an epoch, which has left its mark on the variables
};

}  // namespace drover::detail::trials

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/sweep/detail/trial/impl/group_state.ipp>
#endif
