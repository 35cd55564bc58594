#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>

#include <drover/pool/future.hpp>
#include <drover/pool/task_error.hpp>
#include <drover/sweep/detail/run/trial_recorder.hpp>
#include <drover/sweep/detail/store/pruning.hpp>
#include <drover/sweep/detail/trial/trial_task.hpp>

// Whether a trial goes on, and what its end counts as.
namespace drover::detail::trials {

/// For news from a rung, which is recorded already. It compares the trials of every shard.
inline verdict judge_rung(const asha& rule, trial_recorder& recorder, const progress_record& news) {
  if (recorder.part().count > 1) recorder.sync();
  recorder.read_other_shards();
  const history& known = recorder.known();
  return {.attempt = news.attempt,
          .go_on = survives(rule, known.goal(), known.rung(news.epochs), news.trial)};
}

/// For a task that has ended, and whose attempts follow `earlier` and go up to `last`. Nothing if
/// it was stopped before it began.
inline std::optional<end_record> judge_end(std::size_t number, future<trial_exit>& outcome,
                                           std::size_t earlier, std::size_t last) {
  end_record end{.trial = number, .attempt = std::max(last, earlier + 1)};
  try {
    const trial_exit ending = outcome.get();
    end.outcome = ending.outcome;
    end.value = json::parse(ending.value);
    end.value_in_file = ending.value_in_file;
  } catch (const task_error& e) {
    const bool stopped = e.kind() == failure::interrupted || e.kind() == failure::cancelled;
    if (stopped && last == earlier) return std::nullopt;
    end.outcome = stopped ? "interrupted" : "failed";
    if (!stopped) end.error = as_utf8(e.what());
  }
  return end;
}

}  // namespace drover::detail::trials
