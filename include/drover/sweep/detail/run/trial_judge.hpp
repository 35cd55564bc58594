#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>

#include <drover/pool/future.hpp>
#include <drover/pool/task_error.hpp>
#include <drover/sweep/detail/store/trial_history.hpp>
#include <drover/sweep/detail/trial/trial_task.hpp>

// What a trial's end counts as.
namespace drover::detail::trials {

/// Notices a trial whose worker is told to stop again and again while the sweep is not.
class stall_count {
 public:
  static constexpr int limit = 5;

  /// Whether that many interrupted attempts in a row have now left the trial with the same work.
  bool is_stalled(std::size_t trial, std::uint64_t work) {
    auto& [last, count] = trials_[trial];
    count = std::exchange(last, work) == work ? count + 1 : 1;
    return count >= limit;
  }

 private:
  std::map<std::size_t, std::pair<std::uint64_t, int>> trials_;
};

/// For a task that has ended, and whose attempts follow `earlier` others. Nothing if it was stopped
/// before it began. `stalls` is null if the sweep is stopping.
inline std::optional<end_record> judge_end(std::size_t number, future<trial_exit>& task,
                                           const trial_history& trial, std::size_t earlier,
                                           stall_count* stalls) {
  const std::size_t last = earlier + task.attempts().size();
  end_record end{.trial = number, .attempt = std::max(last, earlier + 1)};
  auto work = static_cast<std::uint64_t>(trial.epochs);
  try {
    const trial_exit ending = task.get();
    end.outcome = ending.outcome;
    end.value = json::parse(ending.value);
    end.value_in_file = ending.value_in_file;
    work = ending.saved_work;
  } catch (const task_error& e) {
    const bool stopped = e.kind() == failure::interrupted || e.kind() == failure::cancelled;
    if (stopped && last == earlier) return std::nullopt;
    end.outcome = stopped ? outcome::interrupted : outcome::failed;
    if (!stopped) end.error = as_utf8(e.what());
  }
  if (end.outcome == outcome::interrupted && stalls != nullptr &&
      stalls->is_stalled(number, work)) {
    end.outcome = outcome::failed;
    end.error = concat("its worker got SIGTERM in ", stall_count::limit,
                       " attempts in a row, which saved no new work. Find what sends that signal, ",
                       "or give the trial a checkpoint");
  }
  return end;
}

}  // namespace drover::detail::trials
