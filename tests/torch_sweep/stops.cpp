// A stop, a kill or a pause changes no result, however the loop is written.

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <vector>

#include <torch/torch.h>

#include <drover/nn.hpp>
#include <drover/sweep.hpp>
#include <drover/torch.hpp>

#include "support/catch_after_torch.hpp"
#include "support/scratch.hpp"

namespace stops {
namespace {

/// Sends this worker a signal, once in a trial, at the call whose number is `at`.
struct mishap {
  const drover::trial* trial;
  int at;
  int signal = SIGTERM;

  void step() {
    if (--at == 0 && std::filesystem::create_directory(trial->dir() / "struck")) std::raise(signal);
  }
};

auto sixteen_batches() {
  return drover::prefetch_queue{drover::rows(std::vector(16, 1.0F)), {.batch_size = 1}};
}

/// Runs `Function` unbroken, and then with its mishap at each of these steps. Returns the first's
/// result.
template <auto Function>
auto require_unchanged(std::vector<int> steps) {
  const support::scratch dir;
  drover::process_pool pool{
      {.workers = 1, .threads_per_worker = 1, .devices = "cpu", .retries = 1}};
  steps.insert(steps.begin(), 0);
  const auto all = drover::sweep<Function>(pool, steps, {.dir = dir.path(), .quiet = true});
  INFO(all.summary());
  REQUIRE(all.finished());
  auto whole = *std::ranges::find(all, 0, [](const auto& each) { return each.config; });
  for (const auto& each : all) {
    CAPTURE(each.config);
    CHECK(each.attempts == (each.config == 0 ? 1 : 2));
    CHECK(each.metrics == whole.metrics);
    CHECK(each.epochs == whole.epochs);
    CHECK(each.value == whole.value);
  }
  return whole;
}

int sums_locally(drover::trial& trial, int at) {
  mishap trouble{&trial, at};
  auto batches = sixteen_batches();
  drover::checkpoint state{trial, batches};
  for (const int epoch : trial.epochs(2)) {
    torch::Tensor last;
    double total = 0;
    for (const auto& [x] : drover::as_torch(batches.epoch(epoch))) {
      total += (last = x).item<double>();
      trouble.step();
    }
    trial.report("mean", total / 16);
    trial.report("last", last.item<double>());
    state.save();
  }
  return 0;
}

int breaks_after_saving(drover::trial& trial, int at) {
  mishap trouble{&trial, at};
  int trained = 0;
  drover::checkpoint state{trial, trained};
  for (const int epoch : trial.epochs(12)) {
    ++trained;
    trouble.step();
    state.save();
    if (epoch == 4) break;
  }
  return trained;
}

int works_after_saving(drover::trial& trial, int at) {
  mishap trouble{&trial, at, SIGKILL};
  int value = 1;
  drover::checkpoint state{trial, value};
  for ([[maybe_unused]] const int epoch : trial.epochs(3)) {
    state.save();
    trouble.step();
    ++value;
  }
  value *= 10;
  state.save();
  trouble.step();
  return value;
}

int watches_for_stops(drover::trial& trial, int at) {
  mishap trouble{&trial, at};
  int steps = 0;
  drover::checkpoint state{trial, steps};
  for ([[maybe_unused]] const int epoch : trial.epochs(2)) {
    for (int i = 0; i != 4 && !drover::this_task::stop_requested(); ++i, ++steps) trouble.step();
    trial.report("steps", steps);
    state.save();
  }
  return steps;
}

int leaves_for_a_stop(drover::trial& trial, int at) {
  mishap trouble{&trial, at};
  int trained = 0;
  drover::checkpoint state{trial, trained};
  for ([[maybe_unused]] const int epoch : trial.epochs(3)) {
    ++trained;
    trouble.step();
    if (drover::this_task::stop_requested()) break;
  }
  state.save_mid_epoch();
  return trained;
}

int returns_from_its_loop(drover::trial& trial, int at) {
  mishap trouble{&trial, at};
  drover::checkpoint state{trial};
  for (const int epoch : trial.epochs(3)) {
    trouble.step();
    state.save();
    if (epoch == 1) return 1;
  }
  return 2;
}

/// With no loop over epochs, it must not lose a step.
int counts_for_itself(drover::trial& trial, int at) {
  mishap trouble{&trial, at};
  int done = 0;
  drover::checkpoint state{trial, done};
  const int before = done;
  for (; done != 5 && !drover::this_task::stop_requested(); ++done) trouble.step();
  state.save();
  return before - at;
}

double forgets_its_schedules(drover::trial& trial, int at) {
  mishap trouble{&trial, at};
  drover::optim::Adam adam({torch::zeros({1}, torch::requires_grad())}, 0.1);
  drover::optim::WarmupLR warm_up(adam, 4);
  drover::optim::ReduceLROnPlateau plateau(adam, {.factor = 0.5, .patience = 2});
  const drover::checkpoint state{trial, adam};
  if (state.resumed()) std::puts("resumed");
  drover::optim::CosineAnnealingLR cosine(adam, 20);
  for ([[maybe_unused]] const int epoch : trial.epochs(8)) {
    trial.report("rate", adam.param_groups()[0].options().get_lr());
    warm_up.step();
    cosine.step();
    plateau.step(1);
    trouble.step();
  }
  return adam.param_groups()[0].options().get_lr();
}

/// It asks to be stopped between batches, and passes over them twice in each epoch.
int passes_twice(drover::trial& trial, int at) {
  mishap trouble{&trial, at};
  auto batches = sixteen_batches();
  int actions = 0;
  batches.between_batches([&] {
    ++actions;
    trouble.step();
    trial.interruption_point();
  });
  drover::checkpoint state{trial, batches, actions};
  for (const int epoch : trial.epochs(2)) {
    for (int pass = 0; pass != 2; ++pass) {
      for ([[maybe_unused]] const auto& batch : batches.epoch(epoch)) {
      }
    }
    state.save();
  }
  return actions;
}

}  // namespace

TEST_CASE("a stop in any batch leaves an epoch's local variables whole") {
  CHECK(require_unchanged<sums_locally>({8, 15, 16}).metrics.at("mean").at(1) == 1);
}

TEST_CASE("a break or a return after save() stands, though the trial is stopped in that epoch") {
  CHECK(require_unchanged<breaks_after_saving>({4, 5}).value == 5);
  CHECK(require_unchanged<returns_from_its_loop>({2}).value == 1);
}

TEST_CASE("work after a save() is done once, within the loop and after it") {
  CHECK(require_unchanged<works_after_saving>({1, 2, 4}).value == 40);
}

TEST_CASE("an epoch that cut itself short for a stop does not count") {
  CHECK(require_unchanged<watches_for_stops>({2, 4, 6}).value == 8);
  CHECK(require_unchanged<leaves_for_a_stop>({2}).value == 3);
}

TEST_CASE("a function with no loop over epochs can save when it learns of a stop") {
  CHECK(require_unchanged<counts_for_itself>({3}).value == 0);
}

TEST_CASE("schedules that the checkpoint was not given go on where they were") {
  auto whole = require_unchanged<forgets_its_schedules>({1, 3, 6});
  CHECK(whole.metrics.at("rate").at(1) == 0.1 / 4);
}

TEST_CASE("a queue keeps its action in a checkpoint, and only its first pass is a place to stop") {
  CHECK(require_unchanged<passes_twice>({5, 16, 20}).value == 64);
}

}  // namespace stops
