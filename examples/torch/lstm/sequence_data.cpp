// This work on every element has a source of its own, with no LibTorch, so that it can be optimised
// while the rest of the program builds quickly.

#include "sequence_data.hpp"

#include <cmath>
#include <random>
#include <utility>

namespace example {
namespace {

drover::row_source<2> source_of(const sequence_data& data) {
  return data.window > 0
             ? drover::windows(data.x, data.y, {.length = data.window, .horizon = data.horizon})
             : drover::rows(data.x, data.y);
}

}  // namespace

samples all_samples(const sequence_data& data) {
  const auto all = source_of(data);
  return {all, 0, all.size()};
}

drover::data_split<drover::row_source<2>> split(const sequence_data& data) {
  return data.window == 0 && data.classes > 0
             ? drover::k_fold(source_of(data), {.folds = 5, .shuffle = true})
             : drover::time_split(source_of(data), 0.8);
}

batch_queue batches_of(const sequence_data& data, samples part,
                       const drover::queue_options& options) {
  return batch_queue(std::move(part), options, {0}, data.x_scale, {0}, {1}, data.y_scale, {1});
}

sequence_data generated_series(const drover::arena& arena) {
  constexpr int steps = 4000;
  const auto x = arena.allocate<float>({steps, 3});
  const auto y = arena.allocate<float>({steps});
  const auto input = x.view<float, 2>();
  const auto target = y.values<float>();
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the same series every time
  std::normal_distribution<float> noise;
  for (unsigned t = 0; t != steps; ++t) {
    input(t, 0) = std::sin(static_cast<float>(t) * 0.13F) + (0.1F * noise(random));
    input(t, 1) = (t > 0 ? 0.8F * input(t - 1, 1) : 0.0F) + (0.6F * noise(random));
    input(t, 2) = noise(random);
    if (t >= 8) {
      target[t] =
          (input(t - 8, 0) * input(t - 3, 1)) + (0.5F * input(t - 5, 2)) + (0.1F * noise(random));
    }
  }
  return {.x = x.freeze(), .y = y.freeze(), .window = 16};
}

}  // namespace example
