// Metrics by step, and what TensorBoard gets.

#include <csignal>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <iterator>
#include <stdexcept>
#include <utility>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <drover/sweep/detail/report/event_files.hpp>
#include <drover/sweep/detail/store/step_curves.hpp>

#include "made_up.hpp"
#include "support/python.hpp"
#include "sweep/small_sweep.hpp"

namespace steps {
namespace {

using namespace made_up;
using namespace small_sweep;

using samples = std::vector<std::pair<std::int64_t, double>>;

samples samples_of(const fs::path& dir) {
  samples found;
  for (const step_curve& curve : read_step_curves(trial_folder(dir, 0))) {
    for (const step_sample& each : curve.samples) found.emplace_back(each.step, each.value);
  }
  return found;
}

std::uintmax_t bytes_in(const fs::path& dir) {
  std::uintmax_t bytes = 0;
  for (const auto& entry : fs::recursive_directory_iterator(dir)) {
    if (entry.is_regular_file()) bytes += entry.file_size();
  }
  return bytes;
}

TEST_CASE("a curve keeps an even sample of its steps and the last, and so do its event files") {
  const support::scratch dir;
  std::vector<step_curve> curves{{.metric = "loss"}};
  step_events events;
  for (std::int64_t step = 0; step != 100'000; ++step) {
    curves[0].add({.step = 3 * step});
    if (step % 50 == 0) events.write(dir.path(), 1, curves);
  }
  const std::vector<step_sample>& kept = curves[0].samples;
  CHECK((kept.size() >= 500 && kept.size() <= 1000));
  CHECK(kept.back().step == 299'997);
  for (std::size_t i = 0; i + 1 != kept.size(); ++i) {
    REQUIRE(kept[i].step == (static_cast<std::int64_t>(i * 512) + 2) / 3 * 3);
  }
  CHECK(bytes_in(dir.path()) < 2100 * scalar_event("loss", 299'997, 0, 0).size());
  CHECK(std::distance(fs::directory_iterator(dir.path()), {}) == 2);
}

struct mishap {
  int kill_at = -1;
  bool saves_mid_epoch = false;
  bool keeps_count = true;
};

/// What a killed attempt reported after its last checkpoint is wrong, so that it would show.
void count_steps(drover::trial& trial, mishap plan) {
  trial.report_step("setup", 0, 1);
  int step = 0;
  trial.keep(step);
  const int uncounted = plan.keeps_count ? 0 : step;
  const int last_save = plan.kill_at / (plan.saves_mid_epoch ? 500 : 1000);
  for (const int epoch : trial.epochs(4)) {
    while (step < 1000 * (epoch + 1)) {
      const bool doomed = first_attempt() && plan.kill_at >= 0 &&
                          step / (plan.saves_mid_epoch ? 500 : 1000) == last_save;
      trial.report_step("loss", step - uncounted, doomed ? -1 : step);
      if (doomed && step == plan.kill_at) {
        if (step % 2 == 0) std::raise(SIGKILL);
        throw std::runtime_error("this leaves the file ahead of the checkpoint");
      }
      if (++step % 1000 == 500 && plan.saves_mid_epoch) trial.save_mid_epoch();
    }
    trial.save();
  }
}

drover::sweep_options with_retry(const fs::path& dir) {
  drover::sweep_options options = by_loss(dir);
  options.task.retries = 1;
  return options;
}

TEST_CASE("after a kill and a resume, the steps are those of an unbroken trial") {
  const support::scratch unbroken;
  run_on<count_steps, mishap>(by_loss(unbroken.path()), {{}});
  REQUIRE(samples_of(unbroken.path()).back() == samples::value_type{3999, 3999});

  const support::scratch dir;
  const mishap plan{.kill_at = GENERATE(700, 701, 2700, 2701),
                    .saves_mid_epoch = GENERATE(0, 1) == 1};
  run_on<count_steps, mishap>(with_retry(dir.path()), {plan});
  const auto results = run_on<count_steps, mishap>(with_retry(dir.path()), {plan});
  CHECK(results[0].status == trial_status::completed);
  CHECK(results[0].attempts > 1);
  CHECK(samples_of(dir.path()) == samples_of(unbroken.path()));
}

TEST_CASE("a trial that loses count of its steps is warned, and one that counts back fails") {
  const support::scratch dir;
  const auto forgetful =
      run_on<count_steps, mishap>(with_retry(dir / "a"), {{.kill_at = 2700, .keeps_count = false}});
  CHECK_THAT(forgetful.summary(), ContainsSubstring("Keep the count of steps in the checkpoint"));

  constexpr auto count_back = +[](drover::trial& trial, int next) {
    trial.report_step("loss", 5, 1);
    trial.report_step("loss", next, 2);
  };
  const auto results = run_on<count_back>(by_loss(dir / "b"), {5, 4, -1});
  CHECK(samples_of(dir / "b") == samples{{5, 2}});
  CHECK_THAT(results[1].error, ContainsSubstring("at step 5 and then at 4"));
  CHECK_THAT(results[2].error, ContainsSubstring("cannot be negative"));
}

TEST_CASE("a file of steps that is damaged has no curves") {
  const support::scratch dir;
  dir.write(steps_file, GENERATE("[{", "7", R"([{"metric":"a","stride":0,"samples":[]}])"));
  CHECK(read_step_curves(dir.path()).empty());
}

void report_both(drover::trial& trial, settings config) {
  for (const int epoch : trial.epochs(2)) {
    for (int step = 0; step != 3; ++step) trial.report_step("loss", (3 * epoch) + step, step);
    if (config.note.empty())
      trial.report("loss", config.lr + epoch + static_cast<double>(trial.repeat()));
  }
}

TEST_CASE("TensorBoard serves each config's hyperparameters, epochs and steps") {
  const support::scratch dir;
  drover::sweep_options options = by_loss(dir.path());
  options.repeats = 2;
  run_on<report_both, settings>(options, {{.lr = 0.5, .opt = adam{0.25}, .act = activation::gelu},
                                          {.lr = 2, .opt = sgd{0.75}, .note = "only steps"}});
  support::run_python({REPORT_SCRIPTS "/check_tensorboard.py", dir / "tensorboard"});
}

}  // namespace
}  // namespace steps
