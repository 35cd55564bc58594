#pragma once

#include <type_traits>
#include <utility>

#include <drover/pool/process_pool.hpp>
#include <drover/sweep/detail/report/value_names.hpp>
#include <drover/sweep/detail/run/pool_adapter.hpp>
#include <drover/sweep/detail/run/search_adapter.hpp>
#include <drover/sweep/detail/store/fingerprint.hpp>
#include <drover/sweep/detail/store/result_list.hpp>
#include <drover/sweep/options.hpp>
#include <drover/sweep/results.hpp>
#include <drover/sweep/search.hpp>
#include <drover/sweep/trial.hpp>

namespace drover {
namespace detail::trials {

/// The options with which the pool runs one trial.
DROVER_RUNTIME task_options options_for(const trial_order& order, task_options task);

/// Runs this shard's trials, and gives `collect` each config's result, best first.
DROVER_RUNTIME sweep_account run_sweep(const sweep_options& options, identity sweep,
                                       const sweep_names& names, config_supply supply,
                                       pool_adapter pool, const result_sink& collect);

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
    return result_list<Config, Value>::from([&](const result_sink& collect) {
      return run_sweep(options,
                       {.config_type = type_text<Config>(),
                        .value_type = type_text<Value>(),
                        .arguments = {fingerprint(arguments)...},
                        .seed = options.seed},
                       names_of_sweep<Config, Value>(),
                       search_access::supply_from<Config>(search, options),
                       {.workers = pool.options().workers,
                        .threads = pool.options().threads_per_worker,
                        .submit = submit,
                        .stopping = [&] { return pool.stop_requested(); }},
                       collect);
    });
  }
};

template <class Value, class... Parameters>
typed_sweep<std::remove_cv_t<Value>, std::remove_cvref_t<Parameters>...> sweep_of(
    Value (*)(trial&, Parameters...));

}  // namespace detail::trials

/// Runs `Function(trial, config, arguments...)` on `pool` for each config of `search`, which is a
/// range, an `adaptive_search` or a `pbt`, and returns `sweep_results`. If `options.dir` holds this
/// sweep already, finished trials are kept and the others continue.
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
