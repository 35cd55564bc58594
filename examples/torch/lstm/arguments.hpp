#pragma once

// What the command line asks for.

#include <filesystem>
#include <optional>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "../command_line.hpp"
#include "search.hpp"

namespace example {

inline constexpr const char* usage =
    R"(Trains a grid of LSTMs or GRUs in parallel and ranks them on a held-out fifth of the data.

The data
  --x FILE        inputs: [samples, steps, features], or [steps, features] with --window
                  (default: a generated series)
  --y FILE        targets: [samples] or [samples, outputs]; with --window, one row a step
                  (default with --window: X itself)
  --window N      cut one long series into samples of N steps
  --horizon N     with --window, the target is N rows after a sample's last (default 1)
  --classify      Y holds labels 0, 1, 2, ... (default: regression)

The models: one for each combination of these lists
  --cell LIST     lstm, gru or lstm,gru (default lstm)
  --hidden LIST   units in a layer (default 16,32,64)
  --layers LIST   (default 1)
  --lr LIST       learning rates (default 0.01,0.003)
  --models N      train this many instead: the first of the default grid, or more than the
                  lists give. Further ones have two layers, unless --layers is given, and then
                  repeat the grid with other seeds
  --search S      grid, or tpe to choose --models models (default 20) by the results so far,
                  from between the least and greatest of --hidden and --lr (default 8,64 and
                  0.001,0.03) and among --layers and --cell (default grid)
  --repeats N     train each model from N seeds, and rank it by the mean (default 1)

Or your own models, from drover_export.py: each file at each --lr, with any --repeats
  --model FILE    a .pt2 file, as often as you like; X is then [samples, ...] and is not scaled
  --fine-tune     start every repeat from the file's own weights (default: each from another
                  of the file's draws, if it has several)
  --trust-eval    take a plain torch.export file whose own code is the same in both modes

The run
  --workers N     how many to train at once (default: one for each CPU)
  --epochs N      passes over the data (default 10); more than an old --dir had trains its
                  models on
  --devices D     auto, cpu, gpu, or a list of GPUs such as 0,2 (default auto)
  --precision P   float32, bfloat16 or float16, for training (default float32)
  --graph         on a GPU, replay each step as a CUDA graph
  --stack         train the models that differ only in rate or seed as one stack; a --dir that
                  began with this needs it again
  --dir FOLDER    holds the checkpoints and the report; give the same one to continue a run
                  (default: a new one under runs/lstm)
  --save FILE     write the best model as safetensors

Using a saved model, with no training
  --predict FILE  write what this file from --save predicts for --x, in Y's units or as labels
  --out FILE      the .npy file to write them to (default predictions.npy)

  --help          print this

X and Y are .npy files, or safetensors with one tensor, of any real dtype.
)";

/// Whether the path is, or leads to, a file of a trial in some run's folder.
inline bool is_in_a_trial(const std::filesystem::path& path) {
  const auto trials = weakly_canonical(absolute(path)).parent_path().parent_path();
  return trials.filename() == "trials" && exists(trials.parent_path() / "journal");
}

/// Fails now, not after the work.
inline void check_output(const std::string& option, const std::string& path,
                         const std::vector<std::optional<std::string>>& inputs) {
  namespace fs = std::filesystem;
  if (!fs::is_directory(fs::absolute(path).parent_path()) || fs::is_directory(path)) {
    throw usage_error(option + " needs the name of a file in a folder that exists");
  }
  if (fs::is_regular_file(fs::symlink_status(path)) && is_in_a_trial(path)) {
    throw usage_error(option + " would overwrite a trial's own file; choose another name");
  }
  for (std::error_code absent; const auto& input : inputs) {
    if (input && fs::equivalent(*input, path, absent)) {
      throw usage_error(option + " would overwrite " + *input);
    }
  }
}

inline torch::Dtype read_precision(command_line& line) {
  const std::string name = line.text("--precision").value_or("float32");
  if (name == "float32") return torch::kFloat32;
  if (name == "bfloat16") return torch::kBFloat16;
  if (name == "float16") return torch::kFloat16;
  throw usage_error("--precision needs float32, bfloat16 or float16, not \"" + name + '"');
}

struct training_arguments {
  explicit training_arguments(command_line& line)
      : x(line.text("--x")),
        y(line.text("--y")),
        window(line.number("--window")),
        horizon(line.number("--horizon", 0)),
        classify(line.flag("--classify")),
        search(read_search(line)),
        repeats(line.number("--repeats").value_or(1)),
        workers(line.number("--workers").value_or(0)),
        epochs(line.number("--epochs").value_or(10)),
        devices(line.text("--devices").value_or("auto")),
        step{.precision = read_precision(line), .graph = line.flag("--graph")},
        stack(line.flag("--stack")),
        dir(line.text("--dir")),
        save(line.text("--save")) {
    if (line.text("--out")) throw usage_error("--out needs --predict");
    line.reject_the_rest();
    if (!x && (y || classify)) throw usage_error("--y and --classify need --x");
    if (x && !window && !y) throw usage_error("--x needs --y, or --window to predict X");
    if (x && !window && horizon) throw usage_error("--horizon needs --window");
    if (x && !y && horizon == 0) throw usage_error("--horizon 0 needs --y");
    if (stack && step.precision == torch::kFloat16) {
      throw usage_error("--stack needs a --precision of float32 or bfloat16");
    }
    if (save) check_output("--save", *save, {x, y});
  }

  std::optional<std::string> x, y;
  std::optional<int> window, horizon;
  bool classify;
  any_search search;
  int repeats, workers, epochs;
  std::string devices;
  drover::step_options step;
  bool stack;
  std::optional<std::string> dir, save;
};

struct prediction_arguments {
  prediction_arguments(std::string model_file, command_line& line)
      : model(std::move(model_file)),
        x(line.text("--x").value_or("")),
        window(line.number("--window")),
        out(line.text("--out").value_or("predictions.npy")) {
    line.reject_the_rest("does not go with --predict, which takes the rest from the model's file");
    if (x.empty()) throw usage_error("--predict needs --x");
    check_output("--out", out, {model, x});
  }

  std::string model, x;
  std::optional<int> window;  ///< for a file that has none
  std::string out;
};

}  // namespace example
