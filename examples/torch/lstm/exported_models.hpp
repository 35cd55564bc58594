#pragma once

// --model: a sweep of models that were exported from Python.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include <torch/torch.h>

#include <drover/exported.hpp>
#include <drover/nn.hpp>
#include <drover/sweep.hpp>
#include <drover/torch.hpp>

#include "arguments.hpp"
#include "exported_data.hpp"
#include "folder.hpp"
#include "scores.hpp"
#include "sequence_data.hpp"
#include "table.hpp"

namespace example {

/// Takes its options from the line, and leaves the rest to `training_arguments`.
struct model_arguments {
  explicit model_arguments(command_line& line) {
    while (const std::optional<std::string> file = line.text("--model")) {
      if (std::ranges::count(files, *file) != 0) throw usage_error("--model repeats " + *file);
      files.push_back(*file);
    }
    if (files.empty()) return;
    fine_tune = line.flag("--fine-tune");
    trust_eval = line.flag("--trust-eval");
    if (line.flag("--stack")) throw usage_error("--stack does not go with --model");
    for (const std::string name : {"--cell", "--hidden", "--layers", "--models", "--search"}) {
      if (line.text(name)) throw usage_error(name + " does not go with --model");
    }
  }

  std::vector<std::string> files;
  bool fine_tune = false;
  bool trust_eval = false;
};

struct model_config {
  std::string model;
  double learning_rate;
};

struct model_plan {
  int epochs;
  bool fine_tune;
  drover::step_options step;
  /// Each file's bytes, by which a run's folder refuses to go on with another model.
  std::map<std::string, drover::shared_tensor> files;
};

inline torch::Tensor bytes_of(const std::string& file) {
  const auto size = static_cast<std::int64_t>(std::filesystem::file_size(file));
  return torch::from_file(file, false, size, torch::kUInt8);
}

inline void train_exported(drover::trial& trial, const model_config& settings,
                           const sequence_data& data, const model_plan& plan) {
  // Whether to trust the file was settled before the sweep.
  fitted_model model(
      settings.model, data,
      {.draw = plan.fine_tune ? 0 : trial.repeat(), .trust_eval = true, .trust_gradients = true});
  if (!drover::as_torch(plan.files.at(settings.model)).equal(bytes_of(settings.model))) {
    detail::reject(settings.model, " has changed since this run began. Put it back to continue, ",
                   "and give a new model another name");
  }
  drover::exported_module& net = model.net;
  net.to(drover::torch_device());
  drover::optim::Adam adam(net.parameters(), settings.learning_rate);
  drover::training_step step{adam, [&](auto x, auto y) { return loss_of(data, model(x), y); },
                             plan.step};
  drover::prediction_step predict{std::ref(model)};

  const samples training = split(data).train;
  const std::int64_t batch_size = std::clamp<std::int64_t>(training.size() / 50, 8, 256);
  auto batches =
      batches_of(data, training,
                 {.batch_size = batch_size,
                  .shuffle = true,
                  .drop_last = training.size() % batch_size == 1,  // a batch norm needs two
                  .seed = trial.seed()});
  drover::checkpoint state{trial, net, step, batches};
  for (const int epoch : trial.epochs(plan.epochs)) {
    net.train();
    for (const auto& [x, y] : drover::as_torch(batches.epoch(epoch))) {
      step(x, y);
      trial.interruption_point();
    }
    net.eval();
    const score now = evaluate(data, std::ref(predict), drover::torch_device());
    trial.report(metric_name(data), now.metric);
    trial.report("val_loss", *now.loss);
    state.save();
  }
}

inline std::vector<model_config> configs_of(const model_arguments& models,
                                            const training_arguments& args) {
  std::set<double, std::greater<>> rates;
  for (const config& each : std::get<std::vector<config>>(args.search))
    rates.insert(each.learning_rate);
  std::vector<model_config> all;
  for (const double rate : rates) {
    for (const std::string& file : models.files) all.push_back({file, rate});
  }
  return all;
}

inline void print_ranking(const sequence_data& data,
                          const drover::sweep_results<model_config>& ranked) {
  std::printf("\nrank        lr   val loss  %12s  seconds  model\n",
              data.classes > 0 ? "val accuracy" : "val RMSE");
  for (int rank = 0; const auto& each : ranked) {
    const std::optional<best_epoch> best = best_epoch_of(data, each);
    if (!best) continue;  // the summary has said why
    std::printf("%4d  %8.3g  %9.4g  %12.4g  %7.1f  %s", ++rank, each.config.learning_rate,
                *each.score, best->metric, each.duration.count(), each.config.model.c_str());
    each.spread ? std::printf("  (loss +-%.2g over the repeats)\n", *each.spread) : std::puts("");
  }
  const score constant = unscaled_guess(data);
  std::printf("a constant guess %8.4g  %12.4g\n", *constant.loss, constant.metric);
}

/// Whether a folder has trained its models already.
inline bool has_begun(const std::optional<std::string>& dir) try {
  return dir && std::ranges::any_of(drover::read_sweep<model_config>(*dir),
                                    [](const auto& each) { return each.planned_epochs > 0; });
} catch (const drover::error&) {
  return false;  // the folder is new, or the sweep will say what is wrong with it
}

/// Throws if a file cannot be trained and judged on this data. A folder knows its files by their
/// bytes, so one that has begun with a doubtful file could not go on with a better one.
inline void try_out(const std::string& file, const model_arguments& models,
                    const training_arguments& args, const sequence_data& data,
                    torch::IntArrayRef target) {
  try {
    drover::exported_module(file, {.trust_eval = models.trust_eval}).eval();
  } catch (const drover::error& doubt) {
    const std::string why = doubt.what();
    if (!has_begun(args.dir)) {
      detail::reject(why, why.ends_with("trust_eval") ? " with --trust-eval" : "");
    }
    std::printf("%s goes on with %s, as it began. A new run would refuse that file: %s\n",
                args.dir->c_str(), file.c_str(), why.c_str());
  }
  fitted_model model(file, data, {.trust_eval = true, .trust_gradients = true});
  model.try_out(target);
  if (models.fine_tune || model.net.draws() >= args.repeats) return;
  std::printf(
      "%s has %ld draw(s) of first weights, so some repeats start alike. For more, give the "
      "exporter a function that builds the model.\n",
      file.c_str(), model.net.draws());
}

/// Returns the program's exit code.
inline int sweep_exported(const model_arguments& models, const training_arguments& args,
                          const sequence_data& given) {
  const sequence_data data = checked_as_it_is(given, args.classify);
  model_plan plan{args.epochs, models.fine_tune, args.step, {}};
  plan.step.clip_norm = 1;
  for (const std::string& file : models.files) {
    if (args.save) check_output("--save", *args.save, {file});
    try_out(file, models, args, data, drover::as_torch(given.y)[0].squeeze().sizes());
    plan.files.emplace(file, drover::to_shared(drover::arena(), bytes_of(file)));
  }
  std::printf("%ld samples for training and %ld held out, not scaled.\n", split(data).train.size(),
              split(data).validation.size());
  std::fflush(stdout);

  drover::process_pool pool{
      {.workers = static_cast<std::size_t>(args.workers), .devices = args.devices}};
  const std::string dir = args.dir ? *args.dir : new_folder().string();
  plan.epochs = first_epochs<model_config>(dir, args.epochs);
  drover::sweep_options how{.dir = dir, .minimize = "val_loss", .repeats = args.repeats};
  if (args.epochs > plan.epochs) how.train_longer = {.epochs = args.epochs};
  const auto ranked =
      drover::sweep<train_exported>(pool, configs_of(models, args), how, data, plan);
  print_ranking(data, ranked);
  if (!ranked.finished() && !args.dir) std::printf("To continue, add --dir %s\n", dir.c_str());
  if (!ranked[0].score) return 1;
  if (prepare_to_save(args.save, ranked)) {
    drover::save_state_dict(*args.save, drover::read_state_dict(ranked.best().best_model));
    std::printf("%s has the best weights, for the class of %s.\n", args.save->c_str(),
                ranked.best().config.model.c_str());
  }
  return std::ranges::count(ranked, drover::trial_status::failed,
                            &drover::trial_result<model_config>::status) == 0
             ? 0
             : 1;
}

}  // namespace example
