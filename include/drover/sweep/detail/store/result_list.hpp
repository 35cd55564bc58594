#pragma once

#include <functional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <drover/sweep/detail/store/encode.hpp>
#include <drover/sweep/results.hpp>

// Results, from JSON to the user's types.
namespace drover::detail::trials {

/// Takes each config's result in turn, and may move from it.
using result_sink = std::function<void(trial_result<json, json>&)>;

/// What there is to say of a sweep beside its results.
struct sweep_account {
  std::string summary;
  bool finished = false;
  bool has_best = false;
};

template <class Config, class Value>
struct result_list {
  /// `source` takes a `result_sink`, and returns a `sweep_account`.
  template <class Source>
  static sweep_results<Config, Value> from(Source source) {
    std::vector<trial_result<Config, Value>> ranked;
    sweep_account account = source([&](trial_result<json, json>& each) {
      ranked.push_back(typed(each));
      for (auto& repeat : each.repeats) ranked.back().repeats.push_back(typed(repeat));
    });
    return {std::move(ranked), std::move(account.summary), account.finished, account.has_best};
  }

 private:
  static trial_result<Config, Value> typed(trial_result<json, json>& from) {
    trial_result<Config, Value> result{.number = from.number,
                                       .config = decode<Config>(from.config),
                                       .status = from.status,
                                       .score = from.score,
                                       .epochs = from.epochs,
                                       .metrics = std::move(from.metrics),
                                       .error = std::move(from.error),
                                       .attempts = from.attempts,
                                       .duration = from.duration,
                                       .best_model = std::move(from.best_model),
                                       .log = std::move(from.log),
                                       .planned_epochs = from.planned_epochs,
                                       .stopped_by = from.stopped_by,
                                       .spread = from.spread,
                                       .parent = from.parent,
                                       .build = std::move(from.build),
                                       .other_values = std::move(from.other_values),
                                       .within_bounds = from.within_bounds,
                                       .on_front = from.on_front};
    if constexpr (!std::is_void_v<Value>) {
      if (from.value) result.value.emplace(decode<Value>(*from.value));
    }
    for (const auto& [epochs, config] : from.schedule) {
      result.schedule.emplace(epochs, decode<Config>(config));
    }
    return result;
  }
};

}  // namespace drover::detail::trials
