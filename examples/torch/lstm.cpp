// ./dev run: tunes LSTMs, GRUs or models from Python with drover::fit. The folder lstm/ has the
// models, and all that is about the command line and its files.

#include <algorithm>
#include <cstddef>
#include <cstdio>
#include <exception>
#include <optional>
#include <string>
#include <vector>

#include <drover/fit.hpp>

#include "lstm/arguments.hpp"
#include "lstm/data.hpp"
#include "lstm/folder.hpp"
#include "lstm/models.hpp"
#include "lstm/saved_model.hpp"
#include "lstm/search.hpp"
#include "lstm/table.hpp"
#include "lstm/upgrade.hpp"

namespace example {
namespace {

recipe recipe_for(const arguments& args) {
  recipe how{.least_classes = args.classify ? 2 : 0,
             .patience = args.patience,
             .scale = !args.no_scale && !args.fine_tune,
             .fine_tune = args.fine_tune,
             .step = {.clip_norm = 1, .graph = args.graph}};
  if (args.precision != "float32")
    how.step.precision = args.precision == "float16" ? torch::kFloat16 : torch::kBFloat16;
  for (const std::string& file : args.files) how.files.emplace(file, bytes_of(file));
  return how;
}

/// A folder knows its files by their bytes, so one that has `begun` with a doubtful file could not
/// go on with a better one.
void check_file(const std::string& file, const arguments& args, bool begun) try {
  drover::exported_module net(file, {.trust_eval = args.trust_eval,
                                     .architecture = drover::architectures_in(file).front()});
  net.eval();
  if (args.fine_tune || net.draws() >= args.repeats) return;
  std::printf(
      "%s has %ld draw(s) of first weights, so some repeats start alike. For more, give the "
      "exporter a function that builds the model.\n",
      file.c_str(), net.draws());
} catch (const drover::error& doubt) {
  const std::string why = doubt.what();
  if (!begun) reject(why, why.ends_with("trust_eval") ? " with --trust-eval" : "");
  std::printf("%s goes on with %s, as it began. A new run would refuse it: %s\n", args.dir.c_str(),
              file.c_str(), why.c_str());
}

void print_plan(const arguments& args, const arrays& given, const drover::validated<>& data) {
  const int last = data.folds() - 1;
  std::printf("%s%zu samples for training and %zu%s held out.\n",
              last > 0 ? "The last fold has " : "", data.train(last).size(),
              data.validation(last).size(), data.walks_forward() ? " later ones" : "");
  if (given.cut.length > 0)
    std::printf("A sample that ends at row t predicts from row t + %ld of Y.\n", given.cut.horizon);
  if (!args.classify && !drover::as_torch(given.y).is_floating_point()) {
    std::puts("Y is fitted as numbers. If it holds class labels, add --classify.");
  }
  std::fflush(stdout);
}

template <class Config>
void print_and_save(const arguments& args, const drover::fit_results<Config>& ranked,
                    const recipe& how, const arrays& given) {
  const std::string metric = args.classify ? "val_accuracy" : "val_rmse";
  print_table(ranked, metric);
  if (args.ensemble || !args.save.empty()) {
    const drover::fitted_model model = args.ensemble ? ranked.ensemble() : ranked.model();
    if (args.ensemble) {
      const auto scores = model.metrics();
      std::printf("%15.4g  %12.4g  %21sthe ensemble, of:\n%s", scores.at("val_loss"),
                  scores.at(metric), "", model.describe().c_str());
    }
    if (!args.save.empty()) save(model, ranked, args.save, how, given);
  }
}

/// Returns the program's exit code.
template <auto Make, class Config>
int train(const arguments& args, const choices<Config>& among) {
  const std::vector<Config> grid = args.search == "grid" ? first_of(among.grid, args) : among.grid;
  const arrays given = load_arrays(args);
  recipe how = recipe_for(args);
  drover::validation_options validation = validation_for(args, given);
  const std::vector<Config> earlier =
      args.dir.empty() ? std::vector<Config>() : drover::upgrade_to_fit<Config>(args.dir);
  if (!earlier.empty()) train_as_before(args, given, how, validation);
  const int begun_with = args.dir.empty() ? 0 : first_epochs<Config>(args.dir, args.epochs);
  how.epochs = begun_with > 0 ? begun_with : args.epochs;
  for (const std::string& file : args.files)
    check_file(file, args, begun_with > 0 || !earlier.empty());
  const drover::validated<> data = divide(given, validation);
  print_plan(args, given, data);

  drover::process_pool pool{{.workers = args.workers, .devices = args.devices}};
  drover::sweep_options options{.dir = args.dir.empty() ? new_folder().string() : args.dir,
                                .repeats = args.repeats};
  if (args.epochs > how.epochs) options.train_longer = {.epochs = args.epochs};
  if (args.time_limit) options.time_limit = drover::seconds(*args.time_limit);
  const std::size_t trials = args.models > 0 || args.time_limit ? args.models : 20;
  const drover::fit_results<Config> ranked =
      args.search == "grid"
          ? drover::fit<Make>(pool, grid, data, options, how)
          : drover::fit<Make>(pool, drover::tpe{among.space, {.trials = trials, .start = earlier}},
                              data, options, how);

  if (!ranked.finished() && args.dir.empty())
    std::printf("To continue, add --dir %s\n", options.dir.c_str());
  if (ranked.size() == 0 || !ranked[0].score) return 1;
  print_and_save(args, ranked, how, given);
  const auto failed = [](const auto& each) { return each.status == drover::trial_status::failed; };
  return std::ranges::any_of(ranked, failed) ? 1 : 0;
}

}  // namespace
}  // namespace example

int main(int argc, char** argv) try {
  using namespace example;
  drover::init(argc, argv);
  const std::optional<arguments> args = read_arguments(argc, argv);
  if (!args) return 0;
  if (args->predict.empty()) {
    return args->files.empty() ? train<make_recurrent>(*args, recurrent_choices(*args))
                               : train<make_exported>(*args, exported_choices(*args));
  }
  predict(*args);
} catch (const c10::Error& e) {
  std::fprintf(stderr, "lstm: %s\n", e.what_without_backtrace());
  return 1;
} catch (const std::exception& e) {
  std::fprintf(stderr, "lstm: %s\n", e.what());
  return 1;
}
