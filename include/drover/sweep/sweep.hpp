#pragma once

#include <concepts>
#include <functional>
#include <optional>
#include <ranges>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <drover/pool/process_pool.hpp>
#include <drover/sweep/detail/report/value_names.hpp>
#include <drover/sweep/detail/run/pool_adapter.hpp>
#include <drover/sweep/detail/store/fingerprint.hpp>
#include <drover/sweep/options.hpp>
#include <drover/sweep/results.hpp>
#include <drover/sweep/search.hpp>
#include <drover/sweep/trial.hpp>

namespace drover {
namespace detail::trials {

template <class Config, class Search>
config_supply supply_from(Search& search) {
  config_supply supply;
  if constexpr (adaptive_search<Search, Config>) {
    supply.ask = [&]() -> std::optional<json> {
      const std::optional<Config> config = search.ask();
      if (!config) return std::nullopt;
      return std::optional<json>(std::in_place, encode(*config));
    };
    supply.tell = [&](const json& config, double score) {
      search.tell(decode<Config>(config), score);
    };
  } else {
    static_assert(std::ranges::input_range<Search>,
                  "drover: a sweep needs a range of configs, or a search with ask() and tell()");
    for (const Config& config : search) supply.listed.push_back(encode(config));
  }
  return supply;
}

/// The options with which the pool runs one trial.
DROVER_RUNTIME task_options options_for(const trial_order& order, task_options task);

/// Runs this shard's trials, gives `collect` each trial's result, best first, and returns the
/// summary.
DROVER_RUNTIME std::string run_sweep(const sweep_options& options, identity sweep,
                                     const sweep_names& names, config_supply supply,
                                     pool_adapter pool,
                                     const std::function<void(trial_result<json, json>&)>& collect);

template <class Config, class Value>
trial_result<Config, Value> typed_result(trial_result<json, json>& from) {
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
                                     .log = std::move(from.log)};
  if constexpr (!std::is_void_v<Value>) {
    if (from.value) result.value.emplace(decode<Value>(*from.value));
  }
  return result;
}

/// A sweep of a function that returns `Value` and takes `Config` and `Parameters`.
template <class Value, class Config, class... Parameters>
struct typed_sweep {
  template <auto Function, class Pool, class Search>
  static sweep_results<Config, Value> run(Pool& pool, Search& search, const sweep_options& options,
                                          const Parameters&... arguments) {
    const auto submit = [&](const trial_order& order, const trial_channels& line) {
      task_options task = options.task;
      if constexpr (requires(const Config& config) { config.configure(task); }) {
        decode<Config>(parse_json(order.config)).configure(task);
      }
      return pool.template submit<run_trial<Function, Config, Parameters...>>(
          options_for(order, std::move(task)), order, line, arguments...);
    };
    std::vector<trial_result<Config, Value>> ranked;
    std::string summary = run_sweep(options,
                                    {.config_type = type_text<Config>(),
                                     .value_type = type_text<Value>(),
                                     .arguments = {fingerprint(arguments)...},
                                     .seed = options.seed},
                                    names_of_sweep<Config, Value>(), supply_from<Config>(search),
                                    {.workers = pool.options().workers,
                                     .threads = pool.options().threads_per_worker,
                                     .submit = submit,
                                     .stopping = [&] { return pool.stop_requested(); }},
                                    [&](trial_result<json, json>& each) {
                                      ranked.push_back(typed_result<Config, Value>(each));
                                    });
    return {std::move(ranked), std::move(summary),
            adaptive_search<Search, Config> && pool.stop_requested()};
  }
};

template <class Value, class... Parameters>
typed_sweep<std::remove_cv_t<Value>, std::remove_cvref_t<Parameters>...> sweep_of(
    Value (*)(trial&, Parameters...));

}  // namespace detail::trials

/// Runs `Function(trial, config, arguments...)` on `pool` for each config of `search`, which is a
/// range or an `adaptive_search`, and returns `sweep_results`. If `options.dir` holds this sweep
/// already, finished trials are kept and the others continue.
///
/// A trial that fails does so alone. If the pool is asked to stop, trials save and this returns.
/// Throws `error` if the folder is in use or holds a different sweep, and `file_error` if it cannot
/// be written; what was recorded stays good.
template <auto Function, class State, class Search, class... Arguments>
auto sweep(process_pool<State>& pool, Search&& search, const sweep_options& options,
           const Arguments&... arguments) {
  static_assert(
      requires { detail::trials::sweep_of(+Function); },
      "drover: a sweep's function takes (drover::trial&, config, arguments...)");
  using typed = decltype(detail::trials::sweep_of(+Function));
  return typed::template run<Function>(pool, search, options, arguments...);
}

}  // namespace drover

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/sweep/impl/sweep.ipp>
#endif
