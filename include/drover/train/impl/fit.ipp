#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <deque>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <drover/train/detail/fit/ensemble.hpp>
#include <drover/train/detail/fit/stack_trainer.hpp>
#include <drover/train/fit.hpp>

namespace drover::detail::fits {

sweep_options with_metric(sweep_options options) {
  if (options.minimize.empty() && options.maximize.empty()) options.minimize = "val_loss";
  const auto require_direction = [](const std::string& metric, bool maximized, const char* also) {
    const auto* const usual = std::ranges::find(usual_metrics(), metric, &usual_metric::name);
    const bool higher = usual != usual_metrics().end() && usual->maximize;
    if ((metric == "val_loss" || usual != usual_metrics().end()) && higher != maximized) {
      fail("a ", higher ? "higher " : "lower ", metric, " is better, so name it in ", also,
           higher ? "maximize" : "minimize");
    }
  };
  require_direction(options.minimize + options.maximize, !options.maximize.empty(), "");
  for (const std::string& each : options.also_minimize) require_direction(each, false, "also_");
  for (const std::string& each : options.also_maximize) require_direction(each, true, "also_");
  return options;
}

std::vector<std::optional<fit_value>> train_folds(trials::trial_list& listed,
                                                  const model_maker& make, const any_source& source,
                                                  const folds::plan& plan, int refit_epochs) {
  const bool stacks = torch_device().is_cuda();
  std::deque<fit_trial> all;
  try {
    for (std::size_t i = 0; i != listed.size(); ++i) {
      fit_trial& added =
          all.emplace_back(listed[i], std::bind_front(make, i), source, plan, refit_epochs);
      stacks ? listed.prefer_size(company_for(added, plan)) : train_in_turn(added);
    }
    if (stacks) stack_trainer(all, plan).run();
  } catch (
      const trials::interruption&) {  // NOLINT(bugprone-empty-catch): those that have ended count
  }
  std::vector<std::optional<fit_value>> values(listed.size());
  for (auto value = values.begin(); const fit_trial& each : all) {
    if (each.best_epochs()) *value = {*each.best_epochs()};
    ++value;
  }
  return values;
}

std::filesystem::path saved_model(const std::filesystem::path& of_score,
                                  const std::filesystem::path& log, std::size_t number) {
  if (!of_score.empty()) return of_score;
  return trials::model_shelf(trials::trial_folder(log.parent_path().parent_path(), number))
      .find(nullptr);
}

fitted_model ensemble_of(const ranked_files& configs, const ensemble_options& options,
                         const builder& build, const std::string& summary) {
  if (options.candidates < 1 || options.rounds < 1)
    fail("an ensemble needs 1 or more candidates and rounds");
  ranked_files best;
  for (const config_files& each : configs) {
    if (!each.empty() && best.size() < options.candidates) best.push_back(each);
  }
  if (best.empty()) fail("there is no such model. ", summary);
  const std::filesystem::path dir = best.front().front().parent_path().parent_path().parent_path();
  return fitted_model(assemble(dir, best, options.rounds, build));
}

std::map<std::string, scores> baselines_in(const ranked_files& configs) {
  const auto first = std::ranges::find_if_not(configs, &config_files::empty);
  if (first == configs.end()) return {};
  return trials::review_in(first->front()).value_or(trials::review{}).baselines;
}

std::pair<std::filesystem::path, int> plan_refit(const std::filesystem::path& model,
                                                 const std::string& data) {
  if (model.empty()) fail("this config has no model, so it is not known for how long to refit it");
  double mean = 0;
  for (const member_form& each : model_file(model).notes.members) mean += each.weight * each.epochs;
  const auto epochs = static_cast<int>(std::lround(mean));
  return {model.parent_path() / concat("refit-", epochs, '-', data.substr(data.rfind(' ') + 1)),
          epochs};
}

fitted_model load_fitted(const std::filesystem::path& path, const builder& build) {
  const model_file file(path);
  if (file.notes.members.empty()) {
    throw file_error("load", path, "it is no model from fit. For plain weights, use load_weights");
  }
  const auto made = std::make_shared<committee>();
  try {
    made->add(file, 1, build);
  } catch (const json::exception& e) {
    throw file_error("load", path, concat("its configs are of another type (", e.what(), ')'));
  }
  return fitted_model(made);
}

fitted_model load_plain(const std::filesystem::path& path, const builder& build, const json& config,
                        const fit_context& context) {
  model_file file(path);
  const learner model = build_aside(build, config, context);
  std::vector<Tensor> zeros;
  for (shape sizes : context.inputs) {
    sizes.insert(sizes.begin(), 2);
    zeros.push_back(torch::zeros(sizes));
  }
  if (zeros.empty()) fail("load_weights needs the shapes of the inputs in its context");
  const trial_run run = try_out(model, zeros);
  const tensor_dict own = live_state(*model.model);
  const auto has_scale = [&](const std::string& name) {
    return file.tensors.contains(name + "_mean") && !own.contains(name + "_mean");
  };
  const auto last_dim = [](const shape& sizes) { return static_cast<int>(sizes.size()) - 1; };
  std::vector<double> labels(static_cast<std::size_t>(context.classes));
  std::iota(labels.begin(), labels.end(), 0.0);
  member_form form{
      .config = config,
      .window = model.options.window,
      .target = form_for(model.loss, run.outputs.sizes().slice(1).vec(), context.target, labels)};
  for (std::size_t f = 0; f != zeros.size(); ++f) {
    form.inputs.push_back({{to_dtype(run.inputs[f].scalar_type())},
                           last_dim(context.inputs[f]),
                           has_scale(name_of_input(f))});
  }
  form.target.feature_dim = last_dim(context.target);
  form.target.scaled = has_scale("y");
  file.notes = {.inputs = context.inputs,
                .target = context.target,
                .classes = context.classes,
                .members = {form}};
  const auto made = std::make_shared<committee>();
  made->add(file, 1, build);
  return fitted_model(made);
}

std::vector<json> upgrade_folder(const std::filesystem::path& dir, const json& base) {
  return set_sweep_aside(dir, base, trials::type_text<fit_value>());
}

}  // namespace drover::detail::fits
