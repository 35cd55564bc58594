#include "arguments.hpp"

#include <CLI/CLI.hpp>
#include <cmath>
#include <cstdio>
#include <set>
#include <stdexcept>
#include <system_error>

namespace example {
namespace {

namespace fs = std::filesystem;

CLI::Validator number(const std::string& wanted, bool (*suits)(double)) {
  return {[=](const std::string& text) {
            double value = NAN;
            const bool sound =
                CLI::detail::lexical_cast(text, value) && std::isfinite(value) && suits(value);
            return sound ? "" : "it needs " + wanted + ", not \"" + text + '"';
          },
          ""};
}

CLI::Validator above_zero() {
  return number("a number above 0", [](double x) { return x > 0; });
}
CLI::Validator count() {
  return number("a whole number, 1 or more", [](double x) { return x >= 1 && x == std::floor(x); });
}

template <class List>
CLI::Option* add_list(CLI::App& app, const char* name, List& values, const char* help) {
  return app.add_option(name, values, help)->delimiter(',')->type_name("LIST");
}

void add_data(CLI::App& app, arguments& a) {
  app.option_defaults()->group(
      "The data: .npy, .npz or safetensors, with FILE:NAME for one of several arrays");
  auto* const x = app.add_option("--x", a.x,
                                 "Inputs, once for each that the model takes. An LSTM takes "
                                 "[samples, steps, features], or "
                                 "[steps, features] with --window. Default: a generated series")
                      ->type_name("FILE");
  app.add_option("--y", a.y, "Targets, with a row for each of X's. Default with --window: X itself")
      ->type_name("FILE")
      ->needs(x);
  app.add_option("--window", a.window, "Cut one long series into samples of so many steps")
      ->check(count());
  app.add_option("--horizon", a.horizon,
                 "The target is so many rows after a window's last. Default: 1")
      ->check(CLI::NonNegativeNumber.description(""));
  auto* const classify =
      app.add_flag("--classify", a.classify, "Y holds labels, which are whole numbers")->needs(x);
  app.add_option("--forecast", a.forecast, "Predict so many rows at once, from the horizon on")
      ->check(count())
      ->excludes(classify);
  app.add_flag("--no-scale", a.no_scale, "Do not standardise X and Y");
  app.add_option("--folds", a.folds, "Cross-validate. Default: hold one fifth out")->check(count());
  app.add_option("--split", a.split,
                 "Hold out later samples, or random ones. Default: chosen from the data")
      ->check(CLI::IsMember({"time", "random"}));
}

void add_models(CLI::App& app, arguments& a) {
  app.option_defaults()->group("Recurrent models");
  auto* const cells =
      add_list(app, "--cell", a.cells, "Default: lstm")->check(CLI::IsMember({"lstm", "gru"}));
  auto* const hidden =
      add_list(app, "--hidden", a.hidden, "Units in a layer. Default: 16,32,64, or 8,64 with tpe")
          ->check(count());
  auto* const layers = add_list(app, "--layers", a.layers, "Default: 1")->check(count());

  app.option_defaults()->group("Or your own models, from drover_export.py");
  auto* const files =
      app.add_option("--model", a.files,
                     "A .pt2 file, as often as you like. Each of its architectures is tried")
          ->type_name("FILE")
          ->excludes(cells, hidden, layers);
  add_list(app, "--dropout", a.dropout, "Rates for its dropouts. Default: as exported")
      ->check(number("a rate from 0 to below 1", [](double x) { return x >= 0 && x < 1; }))
      ->needs(files);
  app.add_flag("--fine-tune", a.fine_tune,
               "Always start from the file's own weights, and do not scale")
      ->needs(files);
  app.add_flag("--trust-eval", a.trust_eval,
               "Take a plain torch.export file whose own code is the same in both modes")
      ->needs(files);
}

void add_search(CLI::App& app, arguments& a) {
  app.option_defaults()->group("The search");
  add_list(app, "--lr", a.rates, "Learning rates. Default: 0.01,0.003, or 0.001,0.03 with tpe")
      ->check(above_zero());
  app.add_option("--search", a.search,
                 "grid tries each combination of the lists. tpe chooses by the results so far, "
                 "from between the "
                 "least and the greatest --hidden and --lr, and among the other lists")
      ->check(CLI::IsMember({"grid", "tpe"}));
  app.add_option("--models", a.models,
                 "Train so many: the first of the default grid, or more than the lists give. "
                 "Further ones have "
                 "two layers, unless --layers is given, and then other seeds. Default with tpe: "
                 "20, or as many "
                 "as --time-limit allows")
      ->check(count());
  app.add_option("--repeats", a.repeats, "Train each from so many seeds, and rank it by the mean")
      ->check(count());
  app.add_option(
         "--epochs", a.epochs,
         "Passes over the data. More than an old --dir had trains its models on. Default: 10")
      ->check(count());
  app.add_option("--patience", a.patience, "Stop a fold after so many epochs with no new best")
      ->check(count());
  app.add_option("--time-limit", a.time_limit, "End after so many seconds. A larger one goes on")
      ->check(above_zero());
}

void add_run(CLI::App& app, arguments& a) {
  app.option_defaults()->group("The run");
  app.add_option("--workers", a.workers, "How many to train at once. Default: one for each CPU")
      ->check(count());
  app.add_option("--devices", a.devices, "auto, cpu, gpu, or a list of GPUs such as 0,2");
  app.add_option("--precision", a.precision, "For training")
      ->check(CLI::IsMember({"float32", "bfloat16", "float16"}));
  app.add_flag("--graph", a.graph,
               "On a GPU, replay float16 steps as CUDA graphs, as others always are");
  app.add_option("--dir", a.dir,
                 "Holds the checkpoints and the report; the same one continues a run. Default: a "
                 "new one under runs/lstm")
      ->type_name("FOLDER");
  app.add_flag("--ensemble", a.ensemble,
               "Choose the models that predict best together, and save those");
  app.add_option("--save", a.save, "Write the best model as safetensors")->type_name("FILE");

  app.option_defaults()->group("Using a saved model, with no training");
  auto* const predict =
      app.add_option("--predict", a.predict, "Write what this file from --save predicts for --x")
          ->type_name("FILE")
          ->needs("--x");
  app.add_option("--out", a.out, "Default: predictions.npy")->type_name("FILE")->needs(predict);
}

void require(bool holds, const std::string& complaint) {
  if (!holds) throw CLI::ValidationError(complaint);
}

void check_output(const std::string& option, const std::string& path, const arguments& a) {
  require(fs::is_directory(fs::absolute(path).parent_path()) && !fs::is_directory(path),
          option + " needs the name of a file in a folder that exists");
  require(!fs::is_regular_file(fs::symlink_status(path)) || !is_in_a_trial(path),
          option + " would overwrite a trial's own file; choose another name");
  for (const auto& inputs : {a.x, a.files, {a.y, a.predict}}) {
    for (std::error_code absent; const std::string& input : inputs) {
      require(!fs::equivalent(array_name(input).file, path, absent),
              (option + " would overwrite ").append(input));
    }
  }
}

void check(const CLI::App& app, const arguments& a) {
  require(a.x.size() <= 1 || (!a.files.empty() && a.window == 0) || !a.predict.empty(),
          "several --x need --model, and no --window");
  if (!a.predict.empty()) {
    const std::set<std::string> allowed{"--predict", "--x",     "--out",
                                        "--window",  "--model", "--classify"};
    for (const CLI::Option* each : app.parse_order()) {
      require(allowed.contains(each->get_name()),
              each->get_name() +
                  " does not go with --predict, which takes the rest from the model's file");
    }
    return check_output("--out", a.out, a);
  }
  const bool cut = !a.x.empty() && a.window == 0;
  require(!cut || !a.y.empty(), "--x needs --y, or --window to predict X");
  require(!cut || app.count("--horizon") + app.count("--forecast") == 0,
          "--horizon and --forecast need --window");
  require(a.x.empty() || !a.y.empty() || a.horizon > 0, "--horizon 0 needs --y");
  if (!a.save.empty()) check_output("--save", a.save, a);
}

}  // namespace

std::optional<arguments> read_arguments(int argc, const char* const* argv) {
  CLI::App app("Tunes LSTMs, GRUs or your own models in parallel, and ranks them on held-out data.",
               "./dev run");
  arguments given;
  for (const auto add : {add_data, add_models, add_search, add_run}) add(app, given);
  try {
    app.parse(argc, argv);
    check(app, given);
  } catch (const CLI::CallForHelp&) {
    std::fputs(app.help().c_str(), stdout);
    return std::nullopt;
  } catch (const CLI::ParseError& e) {
    throw std::runtime_error(std::string(e.what()) + "; see --help");
  }
  return given;
}

array_name::array_name(const std::string& text) : file(text) {
  const std::size_t colon = text.rfind(':');
  if (colon == std::string::npos || fs::exists(text)) return;
  file = text.substr(0, colon);
  name = text.substr(colon + 1);
}

bool is_in_a_trial(const fs::path& path) {
  const auto trials = weakly_canonical(absolute(path)).parent_path().parent_path();
  return trials.filename() == "trials" && exists(trials.parent_path() / "journal");
}

}  // namespace example
