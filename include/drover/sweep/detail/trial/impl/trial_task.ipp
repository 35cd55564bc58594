#pragma once

#include <cstddef>
#include <functional>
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
      if (reply->trial == message.news.front().trial &&
          reply->attempt == message.news.front().attempt)
        return std::move(reply->answers);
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

trial_list::trial_list(group_order order, const trial_channels& line)
    : resizable_(order.resizable) {
  for (trial_order& each : order.members) {
    each.returns_object = true;
    trials_.push_back(begin_group({.members = {std::move(each)}}, line));
  }
}

void trial_list::prefer_size(std::size_t most) {
  if (!resizable_ || size() <= most) return;
  better_size_ = most;
  throw interruption{};
}

std::vector<trial_exit> trial_list::run(
    const std::function<std::vector<std::optional<json>>()>& train) {
  std::vector<std::optional<json>> values(size());
  try {
    values = train();
  } catch (const interruption&) {  // NOLINT(bugprone-empty-catch): none has a value
  } catch (...) {
    for (const auto& each : trials_) each->sign_off();
    throw;
  }
  std::vector<trial_exit> exits;
  for (const auto& each : trials_) {
    std::optional<json>& value = values.at(exits.size());
    std::vector<trial_exit> own{{.better_size = better_size_}};
    try {
      if (value) {
        each->returned();
        keep_value(own.front(), (*each)[0], *value);
        each->close();
      }
    } catch (const interruption&) {
      value.reset();
    }
    conclude(own, *each, value.has_value());
    each->sign_off();
    exits.push_back(std::move(own.front()));
  }
  return exits;
}

}  // namespace drover::detail::trials
