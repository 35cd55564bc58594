#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <drover/prefetch/cross_validation.hpp>
#include <drover/sweep/read_sweep.hpp>
#include <drover/sweep/sweep.hpp>
#include <drover/torch/detail/hooks.hpp>
#include <drover/train/detail/fit/builder.hpp>
#include <drover/train/fitted_model.hpp>
#include <drover/train/learner.hpp>

namespace drover {

/// What each trial of `fit` returns.
struct fit_value {
  /// After how many epochs each fold was at its best.
  std::vector<int> best_epochs{};
};

/// How `fit_results::ensemble` chooses.
struct ensemble_options {
  /// Among how many of the best configs.
  std::size_t candidates = 25;
  /// How many times it adds one, which is also the most that it can hold.
  int rounds = 16;
};

template <>
struct detail::trials::stored<detail::folds::measurements> {
  template <purpose Why>
  static json write(const folds::measurements& /*value*/, std::size_t /*room*/) {
    return json_null();
  }
};

namespace detail::fits {

/// For each config, best first: its repeats' models, or none if any is missing.
using ranked_files = std::vector<std::vector<std::filesystem::path>>;

DROVER_TORCH_RUNTIME sweep_options with_metric(sweep_options options);
/// Builds a model for the trial that has this place in a list.
using model_maker = std::function<learner(std::size_t, const fit_context&)>;

DROVER_TORCH_RUNTIME std::vector<std::optional<fit_value>> train_folds(trials::trial_list& listed,
                                                                       const model_maker& make,
                                                                       const any_source& source,
                                                                       const folds::plan& plan,
                                                                       int refit_epochs);
/// A trial that is running, or was killed, may not have saved the model of its score yet.
DROVER_TORCH_RUNTIME std::filesystem::path saved_model(const std::filesystem::path& of_score,
                                                       const std::filesystem::path& log,
                                                       std::size_t number);
DROVER_TORCH_RUNTIME fitted_model ensemble_of(const ranked_files& configs,
                                              const ensemble_options& options, const builder& build,
                                              const std::string& summary);
DROVER_TORCH_RUNTIME std::map<std::string, std::map<std::string, double>> baselines_in(
    const ranked_files& configs);
/// The folder in which to refit a trial's config, and for how many epochs.
DROVER_TORCH_RUNTIME std::pair<std::filesystem::path, int> plan_refit(
    const std::filesystem::path& model, const std::string& data);
DROVER_TORCH_RUNTIME fitted_model load_fitted(const std::filesystem::path& path,
                                              const builder& build);
DROVER_TORCH_RUNTIME fitted_model load_plain(const std::filesystem::path& path,
                                             const builder& build, const trials::json& config,
                                             const fit_context& context);
DROVER_TORCH_RUNTIME std::vector<trials::json> upgrade_folder(const std::filesystem::path& dir,
                                                              const trials::json& base);

template <auto Make, class Source, class Config, bool TakesContext, class... Parameters>
consteval auto training_function(signature<Config, TakesContext, Parameters...> /*of_make*/) {
  struct holder {
    static std::vector<std::optional<fit_value>> train(trials::trial_list& listed,
                                                       const std::vector<Config>& configs,
                                                       const Parameters&... arguments,
                                                       const validated<Source>& data,
                                                       int refit_epochs) {
      using detail::erase_source;
      const auto make = [&](std::size_t place, const fit_context& context) {
        return signature_for<Make>::template call<Make>(configs[place], context, arguments...);
      };
      return train_folds(listed, make, erase_source(data.source), data.plan, refit_epochs);
    }
  };
  return &holder::train;
}

}  // namespace detail::fits

/// The results of a sweep, and the models that it has trained. Those throw `error` if there is
/// none, and `file_error` if their files are damaged.
template <class Config>
class fit_results : public sweep_results<Config, fit_value> {
 public:
  /// @private
  fit_results(sweep_results<Config, fit_value> results, detail::fits::builder build)
      : sweep_results<Config, fit_value>(std::move(results)), build_(std::move(build)) {
    for (const auto& config : *this) {
      auto& files = files_.emplace_back();
      const auto add = [&](const auto& trial) {
        files.push_back(detail::fits::saved_model(trial.best_model, trial.log, trial.number));
      };
      if (config.repeats.empty()) add(config);
      for (const auto& each : config.repeats) add(each);
      if (!config.score || std::erase(files, "") > 0) files.clear();
      if (config.within_bounds) candidates_.push_back(files);
    }
  }

  /// The model of the config with this rank: the mean of its folds, or for a series the last fold.
  [[nodiscard]] fitted_model model(std::size_t rank = 0) const {
    return detail::fits::ensemble_of(
        {rank < files_.size() ? files_[rank] : std::vector<std::filesystem::path>()}, {.rounds = 1},
        build_, this->summary());
  }

  /// The weighted mean of the configs whose out-of-fold predictions score best together.
  [[nodiscard]] fitted_model ensemble(const ensemble_options& options = {}) const {
    return detail::fits::ensemble_of(candidates_, options, build_, this->summary());
  }

  /// The metrics of guesses that need no model, by the guess's name.
  [[nodiscard]] std::map<std::string, std::map<std::string, double>> baselines() const {
    return detail::fits::baselines_in(files_);
  }

 private:
  detail::fits::builder build_;
  detail::fits::ranked_files files_;
  detail::fits::ranked_files candidates_;  // for an ensemble
};

/// Trains the model that `Make(config, arguments...)` builds on each fold of `data`, for each
/// config of `search`. `Make` returns a `learner`, and may take a `fit_context` after the config.
///
/// It is a `sweep`, with that one's searches, options and errors. Unless the options name a metric,
/// the lowest "val_loss" is the best.
///
/// On a GPU it stacks up to 1,024 models, with 32 million weights in all. It keeps unpadded `rows`
/// and `windows` on the card, if all the folds take at most a sixteenth of its memory. Other data
/// needs a queue for each model, and a stack then has at most 16.
template <auto Make, class State, class Search, class Source, class... Arguments>
auto fit(process_pool<State>& pool, Search&& search, const validated<Source>& data,
         const sweep_options& options, const Arguments&... arguments) {
  using namespace detail::fits;
  constexpr auto train = training_function<Make, Source>(signature_for<Make>{});
  return fit_results<config_for<Make>>(
      sweep<train>(pool, search, with_metric(options), arguments..., data, 0),
      signature_for<Make>::template bind<Make>(arguments...));
}

/// Trains one config of `fit`'s results on all the samples, for as many epochs as its folds took on
/// average. It does so in a subfolder, once for any data. Throws `error` if that fails or is
/// stopped.
template <auto Make, class State, class Source, class... Arguments>
fitted_model refit(process_pool<State>& pool,
                   const trial_result<detail::fits::config_for<Make>, fit_value>& result,
                   const validated<Source>& data, const Arguments&... arguments) {
  using namespace detail::fits;
  constexpr auto train = training_function<Make, Source>(signature_for<Make>{});
  const auto [dir, epochs] =
      plan_refit(result.best_model, detail::trials::argument_of(data).fingerprint);
  const auto done = sweep<train>(pool, std::vector{result.config}, {.dir = dir, .quiet = true},
                                 arguments..., data, epochs);
  if (!done.finished()) detail::fail("the refit has not finished. ", done.summary());
  return load_fitted(done[0].best_model, signature_for<Make>::template bind<Make>(arguments...));
}

/// As `read_sweep`, for the folder of a `fit`. It needs neither a pool nor the data.
template <auto Make, class... Arguments>
[[nodiscard]] auto read_fit(const std::filesystem::path& dir, const Arguments&... arguments) {
  using namespace detail::fits;
  return fit_results<config_for<Make>>(read_sweep<config_for<Make>, fit_value>(dir),
                                       signature_for<Make>::template bind<Make>(arguments...));
}

/// Reads a file from `fitted_model::save`, or a trial's best model. Throws `file_error` if it is
/// damaged, or does not fit the models that `Make` builds.
template <auto Make, class... Arguments>
[[nodiscard]] fitted_model load_model(const std::filesystem::path& path,
                                      const Arguments&... arguments) {
  return detail::fits::load_fitted(
      path, detail::fits::signature_for<Make>::template bind<Make>(arguments...));
}

/// The same for a file that `fit` did not write: the state dict of this config's model, with any of
/// the scales `x_mean`, `x_stddev`, `y_mean` and `y_stddev`. Its classes count from 0.
template <auto Make, class... Arguments>
[[nodiscard]] fitted_model load_weights(const std::filesystem::path& path,
                                        const detail::fits::config_for<Make>& config,
                                        const fit_context& context, const Arguments&... arguments) {
  return detail::fits::load_plain(
      path, detail::fits::signature_for<Make>::template bind<Make>(arguments...),
      detail::trials::encode(config), context);
}

/// Lets `fit` continue a sweep that had a loop of its own, in which each checkpoint began with a
/// model and its Adam. That sweep moves to the subfolder `before-fit`. A trial of `fit` then takes
/// over the weights, optimiser and reports of the one with its config, given the same held-out
/// part.
///
/// It returns that sweep's configs, with `base`'s values in any new fields, or nothing if the
/// folder has never held such a sweep. Throws `error` if a field has gone.
template <class Config>
std::vector<Config> upgrade_to_fit(const std::filesystem::path& dir, const Config& base = {}) {
  std::vector<Config> configs;
  for (const auto& each : detail::fits::upgrade_folder(dir, detail::trials::encode(base))) {
    configs.push_back(detail::trials::decode<Config>(each));
  }
  return configs;
}

}  // namespace drover

#ifndef DROVER_SEPARATE_TORCH
#include <drover/train/impl/fit.ipp>
#endif
