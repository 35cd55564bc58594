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

ruling send_news(const trial_channels& line, const progress_record& news, bulletin::kind is) {
  try {
    line.news.send({.news = news, .is = is});
    while (is == bulletin::kind::question) {
      const std::optional<verdict> reply = line.verdicts.receive();
      if (!reply) fail("the sweep has ended");
      if (reply->attempt == news.attempt) return reply->answer;  // or its asker has died
    }
  } catch (const error&) {
    // A stop ends any wait. The checkpoint has the news, and a resumed trial is judged then.
    if (!this_task::stop_requested()) throw;
  }
  return {.ask_from = 0};
}

trial begin_trial(trial_order order, const trial_channels& line) {
  const std::size_t attempt = order.earlier_attempts + this_task::attempt();
  return trial_access::make(
      std::move(order), attempt,
      [&](const progress_record& news) { send_news(line, news, bulletin::kind::news); },
      [&](const progress_record& news) { return send_news(line, news, bulletin::kind::question); });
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
