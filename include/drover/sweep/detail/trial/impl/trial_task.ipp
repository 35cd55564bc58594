#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <utility>

#include <drover/io/detail/atomic_file.hpp>
#include <drover/pool/this_task.hpp>
#include <drover/sweep/detail/trial/trial_order.hpp>
#include <drover/sweep/detail/trial/trial_task.hpp>
#include <drover/sweep/trial.hpp>

namespace drover::detail::trials {

bool send_news(const trial_channels& line, const progress_record& news, bool last) {
  try {
    line.news.send({.news = news, .last = last});
    while (news.rung) {
      const std::optional<verdict> answer = line.verdicts.receive();
      if (!answer) fail("the sweep has ended");
      if (answer->attempt == news.attempt) return answer->go_on;  // or its asker has died
    }
  } catch (const error&) {
    // A stop ends any wait. The checkpoint has the news, and a resumed trial is judged then.
    if (!this_task::stop_requested()) throw;
  }
  return true;
}

void keep_value(trial_exit& ending, const trial& running, const json& value) {
  constexpr std::size_t most_in_journal = 4096;
  std::string text = value.dump();
  ending.value_in_file = text.size() > most_in_journal;
  if (ending.value_in_file) {
    write_atomically(running.dir() / value_file, text);
  } else {
    ending.value = std::move(text);
  }
}

}  // namespace drover::detail::trials
