// What real sweeps show while they run, and when they end.

#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <future>
#include <string>
#include <thread>

#include <catch2/catch_session.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "made_up.hpp"
#include "sweep/small_sweep.hpp"

namespace runs {
namespace {

using namespace made_up;
using namespace small_sweep;
using drover::detail::read_text;

bool says(const fs::path& file, const std::string& text) {
  return read_text(file).find(text) != std::string::npos;
}

template <class Condition>
void wait_until(Condition holds) {
  while (!holds()) std::this_thread::sleep_for(std::chrono::milliseconds(5));
}

bool page_reloads(const fs::path& dir) {
  return fs::exists(dir / "report.html") && !says(dir / "report.html", R"("renewal":null)");
}

/// The first trial ends only when every output has shown it running.
void watch_own_outputs(drover::trial& trial, int level, std::string folder) {
  const fs::path dir = folder;
  int nothing = 0;
  trial.keep(nothing);
  trial.report("loss", level + 0.25);
  trial.report_step("pace", 7, 0.125);
  trial.save();
  if (level > 0) return;
  wait_until([&] {
    return says(dir / "results.csv", "1,0,unfinished,0.25") &&
           says(dir / "results.csv", "5,4,waiting") && says(dir / "report.html", "[[0,7,0.125]]") &&
           page_reloads(dir) && fs::exists(dir / "tensorboard/0/steps");
  });
}

TEST_CASE("the page, the table and TensorBoard's files show a trial while it runs") {
  const support::scratch dir;
  if (GENERATE(false, true)) ::setenv("DROVER_INLINE", "1", 1);
  const auto restore = drover::detail::on_release([] { ::unsetenv("DROVER_INLINE"); });
  const auto results =
      run_on<watch_own_outputs>(by_loss(dir.path()), {0, 1, 2, 3, 4}, dir.path().string());
  CHECK(results.finished());
  CHECK(says(dir / "results.csv", "5,4,completed"));
  CHECK(says(dir / "report.html", R"("renewal":null)"));
}

double wait_for_word(drover::trial& trial, int level, std::string word) {
  static_cast<void>(trial.dir());
  wait_until([&] { return fs::exists(word); });
  return level;
}

TEST_CASE("the page goes on reloading until the last copy has ended") {
  const support::scratch dir;
  drover::sweep_options options = by_loss(dir.path());
  auto slow = std::async(std::launch::async, [&, options] {
    run_on<wait_for_word>(options, {0}, (dir / "go").string());
  });
  wait_until([&] { return fs::exists(dir / "trials/0"); });
  options.time_limit = drover::seconds(1e-3);
  run_on<wait_for_word>(options, {0}, (dir / "go").string());
  CHECK(page_reloads(dir.path()));
  dir.write("go", "");
  slow.get();
  CHECK_FALSE(page_reloads(dir.path()));
  CHECK(says(dir / "results.csv", "1,0,completed"));
}

void level_off(drover::trial& trial, settings config) {
  double model = trial.repeat() == 1 ? config.lr : config.lr + 1;
  trial.keep(model);
  for ([[maybe_unused]] const int epoch : trial.epochs(9)) trial.report("loss", model);
}

TEST_CASE("the terminal gives names and reasons, and the link goes to the best repeat's model") {
  const support::scratch dir;
  drover::sweep_options options = by_loss(dir.path());
  options.quiet = false;
  options.patience = 1;
  options.repeats = 2;
  const std::string said = said_during([&] {
    run_on<level_off, settings>(options, {{.lr = 5}, {.lr = 2, .act = activation::tanh}});
  });
  CHECK_THAT(said, ContainsSubstring("trial 3 completed by patience after") &&
                       ContainsSubstring("on cpu: lr=2.0 opt=sgd opt.momentum=0.0 act=tanh") &&
                       ContainsSubstring("2 configs in 4 trials: 2 completed (2 by patience)."));
  CHECK_THAT(drover::read_sweep<settings>(dir.path()).summary(), ContainsSubstring("act=tanh"));
  CHECK(fs::read_symlink(dir / "best.safetensors").parent_path() == "trials/3");
  CHECK(model_in(dir / "best.safetensors") == 2);
}

}  // namespace
}  // namespace runs

int main(int argc, char** argv) {
  drover::init(argc, argv);
  return Catch::Session().run(argc, argv);
}
