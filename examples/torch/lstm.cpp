// Trains a grid of LSTMs, each in its own process, on one shared copy of the data, and ranks them.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <limits>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <torch/torch.h>

#include <drover/sweep.hpp>
#include <drover/torch.hpp>

#include "command_line.hpp"
#include "sequence_data.hpp"

namespace {

constexpr const char* usage =
    R"(Trains a grid of LSTMs in parallel and ranks them on a held-out fifth of the data.

  --x FILE       inputs: [samples, steps, features], or [steps, features] with --window
                 (default: a generated series)
  --y FILE       targets: [samples] or [samples, outputs]; with --window, one row a step
                 (default with --window: X itself)
  --window N     cut one long series into samples of N steps
  --horizon N    with --window, the target is N rows after a sample's last (default 1)
  --classify     Y holds labels 0, 1, 2, ... (default: regression)
  --models N     how many models to train (default 6)
  --workers N    how many to train at once (default: one for each CPU)
  --epochs N     passes over the data (default 10)
  --devices D    auto, cpu, gpu, or a list of GPUs such as 0,2 (default auto)
  --dir FOLDER   holds the checkpoints and the report; give the same one to continue a run
                 (default: a new one under runs/lstm)
  --save FILE    write the best model's weights as safetensors
  --help         print this

A file is .npy, or safetensors with one tensor, of any real dtype.
)";

struct config {
  std::int64_t hidden;
  std::int64_t layers;
  double learning_rate;
};

/// Past the grid's twelve points, models repeat them with other seeds.
std::vector<config> grid(int models) {
  constexpr std::array<std::int64_t, 3> hidden{16, 32, 64};
  std::vector<config> points(static_cast<std::size_t>(models));
  for (std::size_t i = 0; i != points.size(); ++i) {
    points[i] = {.hidden = hidden.at(i % 3),
                 .layers = i / 6 % 2 == 0 ? 1 : 2,
                 .learning_rate = i / 3 % 2 == 0 ? 0.01 : 0.003};
  }
  return points;
}

struct score {
  double loss = std::numeric_limits<double>::infinity();
  double metric = std::numeric_limits<double>::quiet_NaN();  ///< accuracy, or RMSE in Y's units
};

using results = drover::sweep_results<config>;

class network : public torch::nn::Module {
 public:
  network(const config& c, std::int64_t features, std::int64_t outputs)
      : lstm_(register_module("lstm", torch::nn::LSTM(torch::nn::LSTMOptions(features, c.hidden)
                                                          .num_layers(c.layers)
                                                          .batch_first(true)))),
        head_(register_module("head", torch::nn::Linear(c.hidden, outputs))) {}

  torch::Tensor operator()(const torch::Tensor& inputs) {
    return head_(std::get<0>(lstm_(inputs)).select(1, -1));
  }

 private:
  torch::nn::LSTM lstm_;
  torch::nn::Linear head_;
};

const char* metric_name(const example::sequence_data& data) {
  return data.classes > 0 ? "val_accuracy" : "val_rmse";
}

torch::Tensor loss_of(const example::sequence_data& data, const torch::Tensor& predicted,
                      const torch::Tensor& targets) {
  return data.classes > 0
             ? torch::cross_entropy_loss(predicted, targets.flatten().to(torch::kInt64))
             : torch::mse_loss(predicted, targets);
}

template <class Model>
score evaluate(const example::sequence_data& data, Model&& model, torch::Device device) {
  const torch::NoGradGuard no_grad;
  const auto held_out = example::split(data).validation;
  auto batches = example::batches_of(data, held_out, {.batch_size = 512});
  const torch::Tensor y_unit = torch::tensor(data.y_scale.stddev, torch::kFloat64).to(device);
  score total{.loss = 0, .metric = 0};
  for (const auto& [inputs, targets] : drover::as_torch(batches.epoch(0), device)) {
    const torch::Tensor predicted = model(inputs);
    const torch::Tensor metric = data.classes > 0 ? predicted.argmax(1, true).eq(targets)
                                                  : ((predicted - targets) * y_unit).square();
    const double share = static_cast<double>(inputs.size(0)) / static_cast<double>(held_out.size());
    total.loss += share * loss_of(data, predicted, targets).template item<double>();
    total.metric += share * metric.mean(torch::kFloat64).item<double>();
  }
  if (data.classes == 0) total.metric = std::sqrt(total.metric);
  return total;
}

/// One trial. It runs in a worker, where LibTorch is already seeded and has its share of the CPUs.
void train(drover::trial& trial, config settings, const example::sequence_data& data, int epochs) {
  const torch::Device device = drover::torch_device();
  network net(settings, data.x.size(-1), data.classes > 0 ? data.classes : data.y.size(1));
  net.to(device);
  torch::optim::Adam adam(net.parameters(), settings.learning_rate);

  const auto training = example::split(data).train;
  auto batches =
      example::batches_of(data, training,
                          {.batch_size = std::clamp<std::int64_t>(training.size() / 50, 8, 256),
                           .shuffle = true,
                           .seed = trial.seed()});
  drover::checkpoint state{trial, net, adam, batches};  // restores them, if this trial ran before
  for (const int epoch : trial.epochs(epochs)) {
    for (const auto& [inputs, targets] : drover::as_torch(batches.epoch(epoch))) {
      adam.zero_grad();
      loss_of(data, net(inputs), targets).backward();
      torch::nn::utils::clip_grad_norm_(net.parameters(), 1.0);
      adam.step();
    }
    const score now = evaluate(data, net, device);
    trial.report("val_loss", now.loss);
    trial.report(metric_name(data), now.metric);
    state.save();
  }
}

/// What a model scores if it ignores its inputs: the mean target, or how common each class is.
score baseline(const example::sequence_data& data) {
  torch::Tensor guess = torch::zeros({data.y.size(1)});
  if (data.classes > 0) {
    const torch::Tensor labels = drover::as_torch(data.y).to(torch::kInt64).flatten();
    guess = labels.bincount().to(torch::kFloat32).log();
  }
  const auto constant = [&](const torch::Tensor& x) { return guess.expand({x.size(0), -1}); };
  return evaluate(data, constant, torch::kCPU);
}

void print_plan(const example::sequence_data& data) {
  const auto [training, held_out] = example::split(data);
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

void print_table(const example::sequence_data& data, const results& ranked) {
  std::printf("\nrank  hidden  layers     lr  best epoch  val loss  %12s  seconds\n",
              data.classes > 0 ? "val accuracy" : "val RMSE");
  for (int rank = 0; const auto& model : ranked) {
    if (!model.score) continue;  // the summary has said why
    const auto& losses = model.metrics.at("val_loss");
    const int epoch =
        std::ranges::find(losses, *model.score, [](const auto& at) { return at.second; })->first;
    const auto metric = model.metrics.find(metric_name(data));
    if (metric == model.metrics.end() || !metric->second.contains(epoch)) continue;  // in training
    std::printf("%4d  %6ld  %6ld  %5g  %10d  %8.4f  %12.4g  %7.1f\n", ++rank, model.config.hidden,
                model.config.layers, model.config.learning_rate, epoch, *model.score,
                metric->second.at(epoch), model.duration.count());
  }
  const score constant = baseline(data);
  std::printf("%-39s  %8.4f  %12.4g\n", "a constant guess", constant.loss, constant.metric);
}

/// The weights, and the scales that their inputs and outputs need.
void save(const std::string& path, const example::sequence_data& data,
          const results::value_type& best) {
  drover::tensor_dict tensors = drover::read_state_dict(best.best_model);
  tensors["x_mean"] = torch::tensor(data.x_scale.mean, torch::kFloat64);
  tensors["x_stddev"] = torch::tensor(data.x_scale.stddev, torch::kFloat64);
  tensors["y_mean"] = torch::tensor(data.y_scale.mean, torch::kFloat64);
  tensors["y_stddev"] = torch::tensor(data.y_scale.stddev, torch::kFloat64);
  drover::save_state_dict(path, tensors,
                          {{"hidden", std::to_string(best.config.hidden)},
                           {"layers", std::to_string(best.config.layers)}});
  std::printf("The best model is in %s.\n", path.c_str());
}

struct arguments {
  explicit arguments(example::command_line& line)
      : x(line.text("--x")),
        y(line.text("--y")),
        window(line.number("--window")),
        horizon(line.number("--horizon", 0)),
        classify(line.flag("--classify")),
        models(line.number("--models").value_or(6)),
        workers(line.number("--workers").value_or(0)),
        epochs(line.number("--epochs").value_or(10)),
        devices(line.text("--devices").value_or("auto")),
        dir(line.text("--dir")),
        save(line.text("--save")) {
    line.reject_the_rest();
    if (!x && (y || classify)) throw example::usage_error("--y and --classify need --x");
    if (x && !window && !y) throw example::usage_error("--x needs --y, or --window to predict X");
    if (x && !window && horizon) throw example::usage_error("--horizon needs --window");
    if (x && !y && horizon == 0) throw example::usage_error("--horizon 0 needs --y");
    if (save) check_save_path();
  }

  /// Fails now, not after the training.
  void check_save_path() const {
    namespace fs = std::filesystem;
    if (!fs::is_directory(fs::absolute(*save).parent_path()) || fs::is_directory(*save)) {
      throw example::usage_error("--save needs the name of a file in a folder that exists");
    }
    for (std::error_code absent; const auto& input : {x, y}) {
      if (input && fs::equivalent(*input, *save, absent)) {
        throw example::usage_error("--save would overwrite " + *input);
      }
    }
  }

  std::optional<std::string> x, y;
  std::optional<int> window, horizon;
  bool classify;
  int models, workers, epochs;
  std::string devices;
  std::optional<std::string> dir, save;
};

example::sequence_data load_data(const arguments& args) {
  const drover::arena arena;
  const auto load = [&](const std::string& path) {
    try {
      return arena.load(path);
    } catch (const drover::out_of_memory&) {
      return arena.map(path);
    }
  };
  example::sequence_data data;
  if (args.x) {
    data.x = load(*args.x);
    data.y = args.y ? load(*args.y) : data.x;
  } else {
    data = example::generated_series(arena);
  }
  if (args.window) data.window = *args.window;
  if (args.horizon) data.horizon = *args.horizon;
  return example::prepare(std::move(data), args.classify);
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

int run(const arguments& args) {
  const example::sequence_data data = load_data(args);
  print_plan(data);

  drover::process_pool pool{
      {.workers = static_cast<std::size_t>(args.workers), .devices = args.devices}};
  const std::string dir = args.dir ? *args.dir : new_folder().string();
  const results ranked = drover::sweep<train>(
      pool, grid(args.models), {.dir = dir, .minimize = "val_loss"}, data, args.epochs);

  print_table(data, ranked);
  if (!ranked.finished() && !args.dir) std::printf("To continue, add --dir %s\n", dir.c_str());
  if (!ranked[0].score) return 1;
  if (args.save) save(*args.save, data, ranked.best());
  const auto failed = [](const auto& model) {
    return model.status == drover::trial_status::failed;
  };
  return std::ranges::any_of(ranked, failed) ? 1 : 0;
}

}  // namespace

int main(int argc, char** argv) try {
  drover::init(argc, argv);
  example::command_line line(argc, argv);
  if (line.flag("--help") || line.flag("-h")) {
    std::fputs(usage, stdout);
    return 0;
  }
  return run(arguments(line));
} catch (const std::exception& e) {
  std::fprintf(stderr, "lstm: %s\n", e.what());
  return 1;
}
