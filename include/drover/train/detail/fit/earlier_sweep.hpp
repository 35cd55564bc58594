#pragma once

// The migration from a sweep with a loop of its own to `fit`. That sweep moves to a subfolder,
// whole, and each trial of `fit` that has the config of one of its trials goes on from there.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <drover/sweep/detail/run/admission.hpp>
#include <drover/sweep/detail/store/folder_lock.hpp>
#include <drover/sweep/detail/store/journal.hpp>
#include <drover/sweep/detail/trial/trial_archive.hpp>
#include <drover/train/detail/fit/fold_trainer.hpp>

namespace drover::detail::fits {

inline constexpr const char* earlier_folder = "before-fit";
/// In that folder: the number of each earlier trial, by the seed of the one that takes it over.
inline constexpr const char* heirs_file = "heirs.json";

/// Returns the earlier sweep's configs, with `base`'s values for the fields that they lack.
inline std::vector<json> set_sweep_aside(const std::filesystem::path& dir, const json& base,
                                         const std::string& fit_value_type) {
  using namespace trials;
  const bool moved = exists(journal_folder(dir / earlier_folder));
  if (!moved && !exists(journal_folder(dir))) return {};
  history known;
  const journal_reader reader(moved ? dir / earlier_folder : dir, known);
  if (known.runs().empty() || known.runs().front().sweep.value_type == fit_value_type) return {};
  std::vector<json> configs;
  std::map<std::uint64_t, std::size_t> heirs;
  for (const std::size_t first : known.configs()) {
    trial_record heir = *known[first].definition;
    heir.config = base;
    heir.config.update(known[first].definition->config);
    if (heir.config.size() != base.size()) {
      refuse_folder(dir, "its config type was ", known.runs().front().sweep.config_type);
    }
    configs.push_back(heir.config);
    for (const std::size_t each : known.repeats_of(first)) {
      heirs[trial_seed(known.runs().front().sweep.seed, heir, each - first)] = each;
    }
  }
  if (moved) return configs;
  folder_lock lock(dir);
  lock.look_around();
  if (exists(journal_folder(dir / earlier_folder))) return configs;  // another copy was quicker
  make_folder(dir / earlier_folder);
  write_atomically(dir / earlier_folder / heirs_file, json_text(encode(heirs)));
  move_sweep(dir, dir / earlier_folder);
  notice("the sweep in ", dir, " is now in ", dir / earlier_folder,
         ", and fit goes on from its trials");
  return configs;
}

/// The folder of the trial that this one takes over, if there is any.
inline std::optional<std::filesystem::path> earlier_trial(const trials::trial_order& order) {
  const std::filesystem::path dir = order.folder.parent_path().parent_path() / earlier_folder;
  if (!exists(dir / heirs_file)) return std::nullopt;
  const auto heirs = trials::decode<std::map<std::uint64_t, std::size_t>>(
      trials::parse_json(read_text(dir / heirs_file)));
  if (!heirs.contains(order.seed)) return std::nullopt;
  return trials::trial_folder(dir, heirs.at(order.seed));
}

inline void load_weights(torch::nn::Module& model, tensor_dict all) {
  std::erase_if(all, [](const auto& each) { return each.first.starts_with("drover/"); });
  load_state_dict(model, all);
}

/// From a checkpoint of either version, or a stack's, whose second part is an Adam.
inline void load_moments(torch::optim::Optimizer& optimiser, const tensor_file& file,
                         const tensor_dict& all) {
  const json saved = trials::parse_json(trials::text_in(file, trials::values_tensor)).at(1);
  if (dynamic_cast<torch::optim::AdamW*>(&optimiser) == nullptr ||
      !all.contains("drover/1/0/exp_avg"))
    return;
  const std::vector<Tensor>& weights = optimiser.param_groups().front().params();
  for (std::size_t i = 0; i != weights.size(); ++i) {
    const std::string name = concat("drover/1/", i, "/exp_avg");
    if (!all.contains(name)) continue;
    auto state = std::make_unique<torch::optim::AdamWParamState>();
    state->step(saved.contains("steps") ? saved["steps"].at(i).get<std::int64_t>()
                                        : saved.at("groups")
                                              .at(0)
                                              .at("parameters")
                                              .at(i)
                                              .at("state")
                                              .at("step")
                                              .get<std::int64_t>());
    state->exp_avg(torch::empty_like(weights[i].detach()).copy_(all.at(name)));
    state->exp_avg_sq(torch::empty_like(weights[i].detach()).copy_(required(all, name + "_sq")));
    optimiser.state()[weights[i].unsafeGetTensorImpl()] = std::move(state);
  }
}

/// Gives a fold an earlier trial's weights, optimiser and best model, and returns its reports. An
/// epoch that it was in begins again. Throws `error` unless its best model scores here as it did
/// there.
inline std::vector<trials::point> take_over(fold_trainer& fold, const std::filesystem::path& from,
                                            const trials::objective& goal,
                                            const std::vector<std::string>& reported) {
  using namespace trials;
  std::optional<tensor_file> file = open_sealed(from / latest_file);
  if (!file) file = open_sealed(from / previous_file);
  if (!file) return {};
  const auto mark = decode<bookmark>(parse_json(note_of(file->metadata(), "drover.trial")));
  std::vector<point> points = report_log(from / reports_file)
                                  .go_back(mark.logged_bytes, mark.logged_hash, mark.points)
                                  .value_or(mark.points);
  std::erase_if(points, [&](const point& each) { return each.epoch > mark.epochs; });
  torch::nn::Module& model = *fold.model().model().model;
  if (const point* const best = goal.best(points); best != nullptr && std::isfinite(best->value)) {
    const std::filesystem::path weights = model_shelf(from).find(best);
    if (weights.empty()) return {};
    load_weights(model, read_state_dict(weights));
    const Tensor outputs = fold.validate([] {});
    fold.progress.epochs = best->epoch;
    fold.keep_as_best(outputs);
    for (const std::string& name : reported)
      fold.progress.best[name] = fold.scorer()->of_outputs(name, outputs);
    const double now = std::exchange(fold.progress.best.at(goal.metric), best->value);
    if (!(std::abs(now - best->value) <= (0.01 * std::abs(best->value)) + 1e-6)) {
      fail("the model in ", from, " had a ", goal.metric, " of ", best->value, ", and now has ",
           now, ". Give the data and the options that its sweep had, or choose another folder");
    }
  }
  const tensor_dict all = read_state_dict(file->path());
  load_weights(model, all);
  load_moments(fold.step().optimiser(), *file, all);
  fold.progress.epochs = mark.epochs;
  for (const point& each : points) {
    if (each.metric == goal.metric) fold.progress.curve.push_back(each.value);
  }
  return points;
}

}  // namespace drover::detail::fits
