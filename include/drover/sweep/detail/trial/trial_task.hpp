#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <drover/os/linkage.hpp>
#include <drover/pool/channel.hpp>
#include <drover/pool/detail/wire/signature.hpp>
#include <drover/sweep/detail/trial/group_state.hpp>
#include <drover/sweep/detail/trial/trial_order.hpp>
#include <drover/sweep/trial.hpp>
#include <drover/sweep/trial_group.hpp>

// The task that a pool runs for each group of trials.
namespace drover::detail::trials {

struct verdict {
  std::size_t trial = 0;  ///< the first in the bulletin that it answers
  std::size_t attempt = 0;
  std::vector<ruling> answers{};
};

struct trial_channels {
  channel<bulletin> news;
  channel<verdict> verdicts;
};

struct trial_exit {
  trials::outcome outcome = outcome::interrupted;
  std::string value = "null";  ///< as JSON
  bool value_in_file = false;
  std::uint64_t saved_work = 0;  ///< tells its checkpoints apart
  /// If its group was out of step: the mark of its own checkpoint.
  std::optional<std::uint64_t> mark{};
  /// If its group was too large: how many members would suit.
  std::size_t better_size = 0;
  int probed_total = 0;

  /// Whether it has saved nothing, and only needs other companions.
  [[nodiscard]] bool misplaced() const noexcept { return mark || better_size > 0; }
};

/// `line` must outlive the group.
DROVER_RUNTIME std::shared_ptr<group_state> begin_group(group_order order,
                                                        const trial_channels& line);

/// Fills in how each member ended, for a function that has `returned` or else was interrupted.
DROVER_RUNTIME void conclude(std::vector<trial_exit>& exits, const group_state& group,
                             bool returned);

DROVER_RUNTIME void keep_value(trial_exit& ending, const trial_state& member, const json& value);

/// Trials that share a task and nothing else. Each has its own epochs and checkpoint, and may throw
/// `interruption` while the others go on.
class trial_list {
 public:
  /// `line` must outlive it.
  DROVER_RUNTIME trial_list(group_order order, const trial_channels& line);

  [[nodiscard]] std::size_t size() const noexcept { return trials_.size(); }
  [[nodiscard]] group_state& operator[](std::size_t i) const { return *trials_.at(i); }

  /// Throws `interruption` if it has more trials than this, and the sweep chose its size.
  DROVER_RUNTIME void prefer_size(std::size_t most);

  /// `train` gives a value for each trial, or nothing for one that was interrupted.
  DROVER_RUNTIME std::vector<trial_exit> run(
      const std::function<std::vector<std::optional<json>>()>& train);

 private:
  std::vector<std::shared_ptr<group_state>> trials_;
  std::size_t better_size_ = 0;
  bool resizable_;
};

/// Calls a function that takes a `trial`, and returns its value as a group's function would.
template <auto Function, class Config, class... Arguments>
auto call_alone(const std::shared_ptr<group_state>& group, Config config, Arguments&... arguments) {
  using value = std::remove_cv_t<result_t<Function>>;
  trial running = trial_access::make(group);
  if constexpr (std::is_void_v<value>) {
    Function(running, std::move(config), std::move(arguments)...);
  } else {
    return std::array<value, 1>{Function(running, std::move(config), std::move(arguments)...)};
  }
}

/// `Function` takes a `Running`, which is a `trial` or a `trial_group`, and returns a `Value` for
/// each trial.
template <auto Function, class Running, class Value, class Config, class... Arguments>
std::vector<trial_exit> run_trials(group_order order, const trial_channels& line,
                                   Arguments... arguments) {
  constexpr bool alone = std::same_as<Running, trial>;
  std::vector<Config> configs;
  for (trial_order& each : order.members) {
    configs.push_back(decode<Config>(parse_json(each.config)));
    each.returns_object = !std::is_void_v<Value> && !(alone && std::is_scalar_v<Value>);
  }
  const std::shared_ptr<group_state> state = begin_group(std::move(order), line);
  const auto call = [&] {
    if constexpr (alone) {
      return call_alone<Function, Config>(state, std::move(configs.front()), arguments...);
    } else {
      trial_group running(state);
      return Function(running, std::move(configs), std::move(arguments)...);
    }
  };
  std::vector<trial_exit> exits(state->size());
  try {
    if constexpr (std::is_void_v<Value>) {
      call();
      state->returned();
    } else {
      const auto values = call();
      state->returned();
      state->require_one_each(values.size(), "element in the vector that its function returns");
      if constexpr (std::floating_point<Value>) state->score_by(numbers_in(values));
      for (std::size_t i = 0; i != values.size(); ++i) {
        keep_value(exits[i], (*state)[i], encode<purpose::record, Value>(values[i]));
      }
    }
    state->close();
    conclude(exits, *state, /*returned=*/true);
  } catch (const interruption&) {
    conclude(exits, *state, /*returned=*/false);
  } catch (...) {
    state->sign_off();
    throw;
  }
  state->sign_off();
  return exits;
}

/// The same for a function that takes a `trial_list`.
template <auto Function, class Value, class Config, class... Arguments>
std::vector<trial_exit> run_listed(group_order order, const trial_channels& line,
                                   Arguments... arguments) {
  std::vector<Config> configs;
  configs.reserve(order.members.size());
  for (const trial_order& each : order.members)
    configs.push_back(decode<Config>(parse_json(each.config)));
  trial_list all(std::move(order), line);
  return all.run([&] {
    std::vector<std::optional<json>> values;
    for (const std::optional<Value>& each : Function(all, configs, arguments...)) {
      values.push_back(each ? std::optional(encode<purpose::record, Value>(*each)) : std::nullopt);
    }
    return values;
  });
}

}  // namespace drover::detail::trials

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/sweep/detail/trial/impl/trial_task.ipp>
#endif
