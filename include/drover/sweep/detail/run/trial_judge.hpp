#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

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

/// How the task of a group has ended: with an exit for each member, or else with an error.
struct task_ending {
  explicit task_ending(future<std::vector<trial_exit>>& task) : attempts(task.attempts().size()) {
    try {
      exits = task.get();
    } catch (const task_error& e) {
      error = e;
    }
  }

  /// Whether it has an error, and not because it was stopped.
  [[nodiscard]] bool failed() const noexcept {
    return error && error->kind() != failure::interrupted && error->kind() != failure::cancelled;
  }
  [[nodiscard]] bool ran_out_of_memory() const noexcept {
    return error && error->kind() == failure::out_of_memory;
  }

  std::size_t attempts;
  std::vector<trial_exit> exits;
  std::optional<task_error> error;
};

/// For trial `number`, which was `member` of a task whose attempts follow `earlier` others of its
/// own. Nothing if it was stopped before it began. `stalls` is null if the sweep is stopping.
inline std::optional<end_record> judge_end(std::size_t number, const task_ending& task,
                                           std::size_t member, const trial_history& trial,
                                           std::size_t earlier, stall_count* stalls) {
  if (task.attempts == 0 && !task.failed()) return std::nullopt;
  end_record end{.trial = number, .attempt = earlier + std::max<std::size_t>(task.attempts, 1)};
  auto work = static_cast<std::uint64_t>(trial.epochs);
  if (!task.error) {
    const trial_exit& ending = task.exits.at(member);
    if (ending.misplaced()) return end;
    end.outcome = ending.outcome;
    end.value = json::parse(ending.value);
    end.value_in_file = ending.value_in_file;
    work = ending.saved_work;
  } else if (task.failed()) {
    end.outcome = outcome::failed;
    end.error = without_pass(as_utf8(task.error->what()));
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
