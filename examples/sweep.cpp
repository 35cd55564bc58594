// Fits a curve by gradient descent with many settings, and prunes the poor ones. It needs no
// LibTorch. Stop or kill it at any moment: the same command carries on.
//
// Usage: example_sweep [FOLDER [TRIALS [STEPS_PER_EPOCH]]]

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdio>
#include <exception>
#include <string>

#include <drover/sweep.hpp>

namespace {

struct config {
  double lr = 0;
  double momentum = 0;
  std::size_t degree = 0;
};

constexpr std::size_t most_terms = 8;
using polynomial = std::array<double, most_terms>;

double miss(const polynomial& weights, double x) {
  double y = 0;
  for (std::size_t i = most_terms; i-- > 0;) y = (y * x) + weights.at(i);
  return y - std::sin(3 * x);
}

double mean_square_miss(const polynomial& weights) {
  double total = 0;
  for (int i = -100; i <= 100; ++i) total += std::pow(miss(weights, i / 100.0), 2);
  return total / 201;
}

polynomial train(drover::trial& trial, config c, int steps) {
  polynomial weights{};
  polynomial velocity{};
  trial.keep(weights, velocity);  // restores them, if this trial ran before

  for (const int epoch : trial.epochs(27)) {  // ends early when pruned
    drover::generator random = drover::generator(trial.seed()).fork(epoch);
    for (int step = 0; step != steps; ++step) {
      const double x = (2 * random.uniform()) - 1;
      double gradient = miss(weights, x);
      for (std::size_t i = 0; i <= c.degree; ++i, gradient *= x) {
        velocity.at(i) = (c.momentum * velocity.at(i)) + gradient;
        weights.at(i) -= c.lr * velocity.at(i);
      }
    }
    trial.report("loss", mean_square_miss(weights));
    trial.save();
  }
  return weights;
}

}  // namespace

int main(int argc, char** argv) try {
  drover::init(argc, argv);
  const std::string folder = argc > 1 ? argv[1] : "runs/curve";
  const std::size_t trials = argc > 2 ? std::stoul(argv[2]) : 40;
  const int steps = argc > 3 ? std::stoi(argv[3]) : 2000;

  const auto configs = drover::random_search<config>(trials)
                           .log_uniform(&config::lr, 1e-4, 1)
                           .uniform(&config::momentum, 0, 0.95)
                           .integer(&config::degree, 3, most_terms - 1);
  drover::process_pool pool;
  const auto results = drover::sweep<train>(
      pool, configs, {.dir = folder, .minimize = "loss", .asha = drover::asha{}}, steps);

  if (!results.finished()) return 0;  // it was stopped
  std::printf("sin 3x is about");
  for (std::size_t i = 0; i <= results.best().config.degree; ++i) {
    std::printf(" %+.3f x^%zu", results.best().value->at(i), i);
  }
  std::puts("");
} catch (const std::exception& e) {
  std::fprintf(stderr, "sweep: %s\n", e.what());
  return 1;
}
