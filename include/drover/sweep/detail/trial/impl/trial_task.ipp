#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <drover/io/detail/atomic_file.hpp>
#include <drover/pool/this_task.hpp>
#include <drover/sweep/detail/trial/trial_archive.hpp>
#include <drover/sweep/detail/trial/trial_order.hpp>
#include <drover/sweep/detail/trial/trial_task.hpp>

namespace drover::detail::trials {

inline std::vector<ruling> send_bulletin(const trial_channels& line, const bulletin& message) {
  try {
    line.news.send(message);
    while (!message.asking.empty()) {
      std::optional<verdict> reply = line.verdicts.receive();
      if (!reply) fail("the sweep has ended");
      // Any other is for an asker that has died.
      if (reply->attempt == message.news.front().attempt) return std::move(reply->answers);
    }
  } catch (const error&) {
    // A stop ends any wait. The checkpoint has the news, and a resumed trial is judged then.
    if (!current_task().stop_is_due()) throw;
  }
  return std::vector<ruling>(message.asking.size(), {.ask_from = 0});
}

std::shared_ptr<group_state> begin_group(group_order order, const trial_channels& line) {
  return std::make_shared<group_state>(
      std::move(order), this_task::attempt(),
      [&line](const bulletin& message) { return send_bulletin(line, message); });
}

void conclude(std::vector<trial_exit>& exits, const group_state& group, bool returned) {
  for (std::size_t i = 0; i != exits.size(); ++i) {
    const trial_state& member = group[i];
    trial_exit& ending = exits[i];
    ending.saved_work = member.archive().saved_work();
    if (group.out_of_step()) ending.mark = member.archive().mark();
    ending.probed_total = member.probed_total();
    ending.better_size = group.better_size();
    if (returned) ending.outcome = member.pruned() ? outcome::pruned : outcome::completed;
    if (member.paused()) ending.outcome = outcome::paused;
  }
}

void keep_value(trial_exit& ending, const trial_state& member, const json& value) {
  constexpr std::size_t most_in_journal = 4096;
  if (member.paused()) return;
  std::string text = value.dump();
  ending.value_in_file = text.size() > most_in_journal;
  if (ending.value_in_file) {
    make_folder(member.order().folder);
    write_atomically(member.order().folder / value_file, text);
  } else {
    ending.value = std::move(text);
  }
}

}  // namespace drover::detail::trials
