// Trains a grid of LSTMs or GRUs, each in its own process, on one shared copy of the data, and
// ranks them. The folder lstm/ has the parts that are not about drover's sweeps.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include <torch/torch.h>

#include <drover/nn.hpp>
#include <drover/stack.hpp>
#include <drover/sweep.hpp>
#include <drover/torch.hpp>

#include "command_line.hpp"
#include "lstm/arguments.hpp"
#include "lstm/exported_models.hpp"
#include "lstm/folder.hpp"
#include "lstm/model_file.hpp"
#include "lstm/network.hpp"
#include "lstm/predict.hpp"
#include "lstm/prepare.hpp"
#include "lstm/scores.hpp"
#include "lstm/sequence_data.hpp"
#include "lstm/table.hpp"

namespace example {

namespace {

auto training_batches(const sequence_data& data, std::uint64_t seed) {
  const samples training = split(data).train;
  const std::int64_t size = std::clamp<std::int64_t>(training.size() / 50, 8, 256);
  return batches_of(data, training, {.batch_size = size, .shuffle = true, .seed = seed});
}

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
  drover::prediction_step predict{std::ref(net)};

  auto batches = training_batches(data, trial.seed());
  drover::checkpoint state{trial, net, step, batches};  // restores them, if this trial ran before
  for (const int epoch : trial.epochs(epochs)) {
    for (const auto& [inputs, targets] : drover::as_torch(batches.epoch(epoch))) {
      step(inputs, targets);
      trial.interruption_point();  // so a stop need not wait for a long epoch
    }
    const score now = evaluate(data, std::ref(predict), device);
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

/// With --stack: the same for several trials that differ only in their rates and seeds. They share
/// their batches, and so have other results than alone; the last argument makes a folder know that.
template <class Config>
void train_stack(drover::trial_group& group, const std::vector<Config>& configs,
                 const sequence_data& data, int epochs, drover::step_options options,
                 const std::string& /*flag*/) {
  const torch::Device device = drover::torch_device();
  stacked_network net(in_full(configs.front()), data.x.size(-1),
                      data.classes > 0 ? data.classes : data.y.size(1), group);
  net.to(device);
  drover::stack::Adam adam(net.parameters(), drover::each(configs, &Config::learning_rate));
  options.clip_norm = 1;
  const auto loss = [&](auto x, auto y) {
    return stacked_loss_of(data, net(drover::stack::for_all(x)), y);
  };
  drover::training_step step{adam, loss, options};

  auto batches = training_batches(data, group.seed());
  drover::checkpoint state{group, net, step, batches};
  for (const int epoch : group.epochs(epochs)) {
    for (const auto& [inputs, targets] : drover::as_torch(batches.epoch(epoch))) {
      step(inputs, targets);
      group.interruption_point();
    }
    const std::vector<score> now = evaluate_stack(data, std::ref(net), device);
    group.report("val_loss", drover::each(now, [](const score& one) { return *one.loss; }));
    group.report(metric_name(data), drover::each(now, &score::metric));
    state.save();
  }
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

template <class Config, class Search>
int run(const training_arguments& args, Search search) {
  const sequence_data given = load_data(args);
  const sequence_data data = prepare(given, args.classify);
  print_plan(data);

  drover::process_pool pool{
      {.workers = static_cast<std::size_t>(args.workers), .devices = args.devices}};
  const std::string dir = args.dir ? *args.dir : new_folder().string();
  const int epochs = first_epochs<Config>(dir, args.epochs);
  drover::sweep_options how{.dir = dir, .minimize = "val_loss", .repeats = args.repeats};
  if (args.epochs > epochs) how.train_longer = {.epochs = args.epochs};
  const auto sweep_with = [&]<class... Options>(const Options&... options) {
    return drover::sweep<train<Config, Options...>>(pool, search, how, data, epochs, options...);
  };
  const bool plain = !args.step.graph && args.step.precision == torch::kFloat32;
  const auto ranked = [&] {
    if (!args.stack) return plain ? sweep_with() : sweep_with(args.step);
    return drover::sweep<train_stack<Config>>(pool, search, how, data, epochs, args.step,
                                              "--stack");
  }();

  print_table(data, ranked);
  if (!ranked.finished() && !args.dir) std::printf("To continue, add --dir %s\n", dir.c_str());
  if (!ranked[0].score) return 1;
  if (prepare_to_save(args.save, ranked)) {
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
  if (const auto* const search = std::get_if<drover::tpe<config>>(&args.search)) {
    return run<config>(args, *search);
  }
  const auto& grid = std::get<std::vector<config>>(args.search);
  std::vector<lstm_config> lstms;
  for (const config& c : grid) {
    if (c.cell != "lstm") return run<config>(args, grid);
    lstms.push_back({c.hidden, c.layers, c.learning_rate});
  }
  return run<lstm_config>(args, lstms);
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
  } else if (const example::model_arguments models(line); !models.files.empty()) {
    const example::training_arguments args(line);
    return sweep_exported(models, args, example::load_data(args));
  } else {
    return example::run(example::training_arguments(line));
  }
  return 0;
} catch (const std::exception& e) {
  std::fprintf(stderr, "lstm: %s\n", e.what());
  return 1;
}
