// Trains a grid of LSTMs or GRUs, each in its own process, on one shared copy of the data, and
// ranks them. The folder lstm/ has the parts that are not about drover's sweeps.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <torch/torch.h>

#include <drover/nn.hpp>
#include <drover/sweep.hpp>
#include <drover/torch.hpp>

#include "command_line.hpp"
#include "lstm/arguments.hpp"
#include "lstm/model_file.hpp"
#include "lstm/network.hpp"
#include "lstm/predict.hpp"
#include "lstm/prepare.hpp"
#include "lstm/scores.hpp"
#include "lstm/sequence_data.hpp"

namespace example {

namespace {

config in_full(const config& c) { return c; }
config in_full(const lstm_config& c) { return {c.hidden, c.layers, c.learning_rate, "lstm"}; }

/// One trial. It runs in a worker, where LibTorch is already seeded and has its share of the CPUs.
void train_model(drover::trial& trial, const config& settings, const sequence_data& data,
                 int epochs, drover::step_options options = {}) {
  const torch::Device device = drover::torch_device();
  network net(settings, data.x.size(-1), data.classes > 0 ? data.classes : data.y.size(1));
  net.to(device);
  drover::optim::Adam adam(net.parameters(), settings.learning_rate);
  options.clip_norm = 1;
  drover::training_step step{adam, [&](auto x, auto y) { return loss_of(data, net(x), y); },
                             options};

  const samples training = split(data).train;
  auto batches = batches_of(data, training,
                            {.batch_size = std::clamp<std::int64_t>(training.size() / 50, 8, 256),
                             .shuffle = true,
                             .seed = trial.seed()});
  drover::checkpoint state{trial, net, step, batches};  // restores them, if this trial ran before
  for (const int epoch : trial.epochs(epochs)) {
    for (const auto& [inputs, targets] : drover::as_torch(batches.epoch(epoch))) {
      step(inputs, targets);
    }
    const score now = evaluate(data, std::ref(net), device);
    trial.report("val_loss", *now.loss);
    trial.report(metric_name(data), now.metric);
    state.save();
  }
}

/// A folder knows its sweep by these arguments, and one with the default options records none.
template <class Config, class... Options>
void train(drover::trial& trial, const Config& settings, const sequence_data& data, int epochs,
           const Options&... options) {
  train_model(trial, in_full(settings), data, epochs, options...);
}

void print_plan(const sequence_data& data) {
  const auto [training, held_out] = split(data);
  std::printf("%ld samples for training and %ld held out, each [%ld steps, %ld features].\n",
              training.size(), held_out.size(), data.window > 0 ? data.window : data.x.size(1),
              data.x.size(-1));
  if (data.window > 0) {
    std::printf("A sample that ends at row t predicts row t + %ld of Y.\n", data.horizon);
  }
  if (data.classes == 0 && !drover::as_torch(data.y).is_floating_point()) {
    std::puts("Y is fitted as numbers. If it holds class labels, add --classify.");
  }
  std::fflush(stdout);
}

void print_baseline(const char* name, const score& of) {
  of.loss ? std::printf("%-42s  %8.4f", name, *of.loss) : std::printf("%-52s", name);
  std::printf("  %12.4g\n", of.metric);
}

template <class Config>
void print_table(const sequence_data& data, const drover::sweep_results<Config>& ranked) {
  const bool mixed = std::ranges::any_of(ranked, [&](const auto& model) {
    return in_full(model.config).cell != in_full(ranked[0].config).cell;
  });
  std::printf("\nrank  hidden  layers        lr  best epoch  val loss  %12s  seconds%s\n",
              data.classes > 0 ? "val accuracy" : "val RMSE", mixed ? "  cell" : "");
  std::vector<double> metrics;
  for (const auto& model : ranked) {
    if (!model.score) continue;  // the summary has said why
    const auto& losses = model.metrics.at("val_loss");
    const int epoch =
        std::ranges::find(losses, *model.score, [](const auto& at) { return at.second; })->first;
    const auto metric = model.metrics.find(metric_name(data));
    if (metric == model.metrics.end() || !metric->second.contains(epoch)) continue;  // in training
    metrics.push_back(metric->second.at(epoch));
    const config c = in_full(model.config);
    std::printf("%4zu  %6ld  %6ld  %8.3g  %10d  %8.4f  %12.4g  %7.1f%s\n", metrics.size(), c.hidden,
                c.layers, c.learning_rate, epoch, *model.score, metrics.back(),
                model.duration.count(), mixed ? ("  " + c.cell).c_str() : "");
  }
  print_baseline("a constant guess", constant_guess(data));
  if (data.window == 0) return;
  const score repeated = last_value(data);
  print_baseline("repeat the last value", repeated);
  const auto beats = [&](double metric) {
    return data.classes > 0 ? metric > repeated.metric : metric < repeated.metric;
  };
  if (!metrics.empty() && std::ranges::none_of(metrics, beats)) {
    std::printf("No model beats repeating the last value.%s\n",
                data.classes > 0 ? "" : " If Y has a trend, try its differences.");
  }
}

sequence_data load_data(const training_arguments& args) {
  sequence_data data;
  if (args.x) {
    data.x = load_array(*args.x);
    data.y = args.y ? load_array(*args.y) : data.x;
  } else {
    data = generated_series(drover::arena());
  }
  if (args.window) data.window = *args.window;
  if (args.horizon) data.horizon = *args.horizon;
  return data;
}

/// The first of runs/lstm/1, runs/lstm/2, ... that is free.
std::filesystem::path new_folder() {
  const std::filesystem::path parent = "runs/lstm";
  std::filesystem::create_directories(parent);
  for (int number = 1;; ++number) {
    std::filesystem::path folder = parent / std::to_string(number);
    if (std::filesystem::create_directory(folder)) return folder;
  }
}

template <class Config>
int run(const training_arguments& args, const std::vector<Config>& grid) {
  const sequence_data given = load_data(args);
  const sequence_data data = prepare(given, args.classify);
  print_plan(data);

  drover::process_pool pool{
      {.workers = static_cast<std::size_t>(args.workers), .devices = args.devices}};
  const std::string dir = args.dir ? *args.dir : new_folder().string();
  const auto sweep_with = [&]<class... Options>(const Options&... options) {
    return drover::sweep<train<Config, Options...>>(
        pool, grid, {.dir = dir, .minimize = "val_loss"}, data, args.epochs, options...);
  };
  const bool plain = !args.step.graph && args.step.precision == torch::kFloat32;
  const auto ranked = plain ? sweep_with() : sweep_with(args.step);

  print_table(data, ranked);
  if (!ranked.finished() && !args.dir) std::printf("To continue, add --dir %s\n", dir.c_str());
  if (!ranked[0].score) return 1;
  if (args.save) {
    const auto& best = ranked.best();
    save_model(*args.save, best.best_model, in_full(best.config), data, given.y.rank());
    std::printf("The best model is in %s.\n", args.save->c_str());
  }
  const auto failed = [](const auto& model) {
    return model.status == drover::trial_status::failed;
  };
  return std::ranges::any_of(ranked, failed) ? 1 : 0;
}

int run(const training_arguments& args) {
  std::vector<lstm_config> lstms;
  for (const config& c : args.grid) {
    if (c.cell != "lstm") return run(args, args.grid);
    lstms.push_back({c.hidden, c.layers, c.learning_rate});
  }
  return run(args, lstms);
}

}  // namespace
}  // namespace example

int main(int argc, char** argv) try {
  drover::init(argc, argv);
  example::command_line line(argc, argv);
  if (line.flag("--help") || line.flag("-h")) {
    std::fputs(example::usage, stdout);
  } else if (const std::optional<std::string> model = line.text("--predict")) {
    example::predict({*model, line});
  } else {
    return example::run(example::training_arguments(line));
  }
  return 0;
} catch (const std::exception& e) {
  std::fprintf(stderr, "lstm: %s\n", e.what());
  return 1;
}
