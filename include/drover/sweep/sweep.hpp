#pragma once

#include <concepts>
#include <cstddef>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <drover/pool/process_pool.hpp>
#include <drover/sweep/detail/run/adapters.hpp>
#include <drover/sweep/detail/store/fingerprint.hpp>
#include <drover/sweep/detail/store/result_list.hpp>
#include <drover/sweep/detail/store/value_names.hpp>
#include <drover/sweep/options.hpp>
#include <drover/sweep/results.hpp>
#include <drover/sweep/search.hpp>
#include <drover/sweep/trial.hpp>
#include <drover/sweep/trial_group.hpp>

namespace drover {
namespace detail::trials {

/// The options with which the pool runs a group, from those that each member would have alone.
DROVER_RUNTIME task_options options_for(const group_order& order,
                                        const std::vector<task_options>& members,
                                        const pool_options& pool);

DROVER_RUNTIME future<std::vector<trial_exit>> submit_group(pool_core& pool,
                                                            const group_order& order,
                                                            task_spec task);

/// Runs the trials, and gives `collect` each config's result, best first. `sweep` lacks
/// its `arguments`.
DROVER_RUNTIME sweep_account run_sweep(const sweep_options& options, identity sweep,
                                       std::vector<sweep_argument> arguments,
                                       const sweep_names& names, config_supply supply,
                                       pool_adapter pool, const result_sink& collect);

/// A sweep of a function that takes a `Running`, which is a `trial` or a `trial_group`, and then
/// `Parameters`. Each trial has a `Config` and gives a `Value`.
template <class Running, class Value, class Config, class... Parameters>
struct typed_sweep {
  using results = sweep_results<Config, Value>;
  static constexpr std::size_t parameter_count = sizeof...(Parameters);
  template <class... Arguments>
  static constexpr bool converts =
      (std::convertible_to<const Arguments&, const Parameters&> && ...);

  template <auto Function, class State, class Search>
  static results run(process_pool<State>& pool, Search& search, const sweep_options& options,
                     const Parameters&... arguments) {
    pool_adapter adapter{.workers = pool.options().workers,
                         .threads = pool.options().threads_per_worker,
                         .gpus = pool.gpus().size(),
                         .stopping = [&] { return pool.stop_requested(); }};
    adapter.submit = [&](const group_order& order, const trial_channels& line) {
      return submit_group(
          pool_access::core_of(pool), order,
          describe_task<task_for<Function>(), State>(
              options_for(order, options_alone(order, options.task), pool.options()), order, line,
              arguments...));
    };
    // Listed trials gain nothing from company on the CPU.
    if (std::same_as<Running, trial_group> || (listed && adapter.gpus > 0)) {
      adapter.shape_of = []([[maybe_unused]] const json& config) {
        if constexpr (!std::same_as<Running, trial> &&
                      requires(const Config& own) { own.shape(); }) {
          return json_text(encode(decode<Config>(config).shape()));
        } else {
          return std::string();
        }
      };
    }
    return result_list<Config, Value>::from([&](const result_sink& collect) {
      return run_sweep(options,
                       {.config_type = type_text<Config>(),
                        .value_type = type_text<Value>(),
                        .seed = options.seed},
                       {argument_of(arguments)...}, names_of_sweep<Config, Value>(),
                       search_access::supply_from<Config>(search, options), std::move(adapter),
                       collect);
    });
  }

 private:
  static constexpr bool listed = std::same_as<Running, trial_list>;

  template <auto Function>
  static consteval auto task_for() {
    if constexpr (listed) {
      return run_listed<Function, Value, Config, Parameters...>;
    } else {
      return run_trials<Function, Running, Value, Config, Parameters...>;
    }
  }

  static std::vector<task_options> options_alone(const group_order& order,
                                                 const task_options& common) {
    std::vector<task_options> all(order.members.size(), common);
    if constexpr (requires(const Config& config) { config.configure(all.front()); }) {
      for (auto task = all.begin(); const trial_order& each : order.members) {
        decode<Config>(parse_json(each.config)).configure(*task++);
      }
    }
    return all;
  }
};

template <class Value, class Config, class... Parameters>
typed_sweep<trial, std::remove_cv_t<Value>, std::remove_cvref_t<Config>,
            std::remove_cvref_t<Parameters>...>
    sweep_of(Value (*)(trial&, Config, Parameters...));

template <class Vector>
using element_of = std::remove_cvref_t<Vector>::value_type;
template <class T>
concept a_vector = std::same_as<std::remove_cvref_t<T>, std::vector<element_of<T>>>;

template <a_vector Configs, class... Parameters>
typed_sweep<trial_group, void, element_of<Configs>, std::remove_cvref_t<Parameters>...> sweep_of(
    void (*)(trial_group&, Configs, Parameters...));

template <a_vector Values, a_vector Configs, class... Parameters>
typed_sweep<trial_group, element_of<Values>, element_of<Configs>,
            std::remove_cvref_t<Parameters>...>
    sweep_of(Values (*)(trial_group&, Configs, Parameters...));

template <class Value, class Config, class... Parameters>
typed_sweep<trial_list, Value, Config, std::remove_cvref_t<Parameters>...> sweep_of(
    std::vector<std::optional<Value>> (*)(trial_list&, const std::vector<Config>&, Parameters...));

}  // namespace detail::trials

/// Runs `Function(trial, config, arguments...)` on `pool` for each config of `search`, which is a
/// range, an `adaptive_search` or a `pbt`, and returns `sweep_results`. If `options.dir` holds this
/// sweep already, finished trials are kept and the others continue.
///
/// A function that takes `(trial_group&, std::vector<config>, arguments...)` is given several
/// trials at once, whose configs have equal `shape()` if they have one. It returns nothing, or a
/// vector with a value for each.
///
/// A trial that fails does so alone. If the pool is asked to stop, trials save and this returns.
/// Throws `error` if the folder holds a different sweep, and `file_error` if it cannot
/// be written; what was recorded stays good.
///
/// To tell a different sweep, it compares the started configs, the fields that `tpe` does not
/// search, the arguments, the types and their enumerators, the seed, the repeats, the metric and
/// the epochs. It reads tensors once in each run for that. If every trial so far has failed or done
/// nothing, the old sweep moves to `replaced-1/` instead. SIGTERM to one worker makes its trial
/// save, and start again.
template <auto Function, class State, class Search, class... Arguments>
auto sweep(process_pool<State>& pool, Search&& search, const sweep_options& options,
           const Arguments&... arguments) {
  static_assert(
      requires { detail::trials::sweep_of(+Function); },
      "drover: a sweep's function takes (drover::trial&, config, arguments...). Or it takes "
      "(drover::trial_group&, std::vector<config>, arguments...) and returns void or a "
      "std::vector");
  using typed = decltype(detail::trials::sweep_of(+Function));
  static_assert(sizeof...(Arguments) == typed::parameter_count,
                "drover: sweep(pool, search, options, arguments...) needs one argument for each "
                "parameter that the function has after its config");
  if constexpr (sizeof...(Arguments) == typed::parameter_count) {
    static_assert(typed::template converts<Arguments...>,
                  "drover: an argument of sweep() does not convert to its parameter's type. (To "
                  "pass a writable_tensor as a shared_tensor, freeze() it.)");
  }
  return typed::template run<Function>(pool, search, options, arguments...);
}

/// A call without options does not compile, and this says why.
template <auto Function, class State, class Search, class... Arguments>
  requires(!(std::convertible_to<Arguments, const sweep_options&> || ...))
auto sweep(process_pool<State>& /*pool*/, Search&& /*search*/, Arguments&&... /*arguments*/) {
  static_assert(!std::same_as<Search, Search>,
                "drover: sweep(pool, search, options, arguments...) needs its options, such as "
                "{.dir = \"runs/a\", .minimize = \"loss\"}");
}

}  // namespace drover

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/sweep/impl/sweep.ipp>
#endif
