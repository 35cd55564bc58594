// The prefetch queue alone: noisy windows over a series feed a small linear forecaster.

#include <array>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <iostream>
#include <utility>
#include <vector>

#include <drover/prefetch.hpp>

namespace {

constexpr std::size_t window = 16;
using model = std::array<float, window>;

std::vector<float> make_series() {
  std::vector<float> series(20'000);
  for (float time = 0; float& value : series) {
    value = std::sin(0.2F * time) + 0.5F * std::sin(0.7F * time);
    ++time;
  }
  return series;
}

/// Takes one step of gradient descent on each batch, and returns the mean squared error.
double run(model& weights, auto batches, float rate) {
  double squares = 0;
  std::int64_t samples = 0;
  for (const drover::batch<2>& batch : batches) {
    const auto& [inputs, targets] = batch;
    const auto x = inputs.view<float, 2>();
    const auto y = targets.view<float, 1>();
    model gradient{};
    for (std::int64_t row = 0; row != batch.size(); ++row) {
      float miss = -y(row);
      for (std::size_t i = 0; i != window; ++i) miss += weights[i] * x(row, i);
      for (std::size_t i = 0; i != window; ++i) gradient[i] += miss * x(row, i);
      squares += miss * miss;
    }
    const float step = rate / static_cast<float>(batch.size());
    for (std::size_t i = 0; i != window; ++i) weights[i] -= step * gradient[i];
    samples += batch.size();
  }
  return squares / static_cast<double>(samples);
}

}  // namespace

int main() try {
  auto [early, late] =
      drover::time_split(drover::windows(make_series(), {.length = window, .horizon = 3}), 0.8);
  drover::prefetch_queue train{std::move(early),
                               {.batch_size = 128, .shuffle = true},
                               drover::gaussian_noise{.field = 0, .stddev = 0.1}};
  drover::prefetch_queue validation{std::move(late), {.batch_size = 1024}};

  model weights{};
  for (int epoch = 0; epoch != 5; ++epoch) {
    std::cout << "epoch " << epoch << ": training error " << run(weights, train.epoch(epoch), 0.01F)
              << ", validation error " << run(weights, validation.epoch(0), 0) << '\n';
  }

  using milliseconds = std::chrono::duration<double, std::milli>;
  const drover::queue_stats stats = train.stats();
  std::cout << stats.batches << " batches; the loop waited "
            << milliseconds(stats.consumer_wait).count() << " ms for data, and producers "
            << milliseconds(stats.producer_wait).count() << " ms for the loop\n";
} catch (const std::exception& e) {
  std::cerr << e.what() << '\n';
  return 1;
}
