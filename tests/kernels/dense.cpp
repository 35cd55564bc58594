// The kernels of a stack without LibTorch, so that the sanitizers see them. tests/torch_stack
// compares them with LibTorch's layers and optimisers.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>

#include <drover/generator.hpp>
#include <drover/kernels/forms.hpp>

#include "support/kernel_forms.hpp"

namespace {
namespace stacked {

using namespace drover::detail::kernels;
using numbers = std::vector<float>;

std::vector<const dense_form*> all_forms() {
  auto all = supported_dense_forms();
  all.push_back(&sixteen_lanes::dense::form);
  return all;
}

/// Small whole numbers, whose sums are exact in any order.
numbers drawn(drover::generator& random, std::int64_t count) {
  numbers all(static_cast<std::size_t>(count));
  for (float& each : all) each = static_cast<float>(random.below(3) - 1);
  return all;
}

/// A layer's arrays for two members, each of exactly its size, and what they should hold.
struct checked_layer {
  numbers weights, bias;
  numbers weight_gradients, bias_gradients;
  numbers input{}, output{};
};

constexpr std::int64_t members = 2;

/// Calls `visit(index among the inputs, among the weights, among the outputs)` for each product.
template <class Visit>
void for_each_product(const dense_layer& layer, std::int64_t rows, Visit visit) {
  for (std::int64_t r = 0; r != members * rows; ++r) {
    for (std::int64_t o = 0; o != layer.outputs; ++o) {
      const std::int64_t weights = ((r / rows * layer.outputs) + o) * layer.inputs;
      for (std::int64_t i = 0; i != layer.inputs; ++i) {
        visit(static_cast<std::size_t>((r * layer.inputs) + i),
              static_cast<std::size_t>(weights + i),
              static_cast<std::size_t>((r * layer.outputs) + o));
      }
    }
  }
}

numbers expected_output(const dense_layer& layer, const checked_layer& own, std::int64_t rows) {
  const auto inputs = static_cast<std::size_t>(layer.inputs);
  numbers sums(static_cast<std::size_t>(members * rows * layer.outputs));
  for_each_product(layer, rows, [&](std::size_t x, std::size_t w, std::size_t y) {
    sums[y] += (own.input[x] * own.weights[w]) + (w % inputs == 0 ? own.bias[w / inputs] : 0);
  });
  for (float& each : sums) each = layer.rectified ? std::fmax(each, 0.0F) : each;
  return sums;
}

/// Checks the gradients of a layer's weights, and returns what those of its input should be.
numbers check_gradients(const dense_layer& layer, const checked_layer& own, std::int64_t rows,
                        const numbers& of_output) {
  const auto inputs = static_cast<std::size_t>(layer.inputs);
  numbers of_input(own.input.size());
  numbers of_weights(own.weights.size());
  numbers of_bias(own.bias.size());
  for_each_product(layer, rows, [&](std::size_t x, std::size_t w, std::size_t y) {
    if (layer.rectified && own.output[y] == 0) return;
    of_input[x] += of_output[y] * own.weights[w];
    of_weights[w] += of_output[y] * own.input[x];
    if (w % inputs == 0) of_bias[w / inputs] += of_output[y];
  });
  REQUIRE((own.weight_gradients == of_weights && own.bias_gradients == of_bias));
  return of_input;
}

TEST_CASE("a chain of linear layers is exact on whole numbers, and keeps within its arrays") {
  const dense_form& form = *GENERATE(from_range(all_forms()));
  drover::generator random(17);
  for (int round = 0; round != 25; ++round) {
    const auto width = [&] {
      return random.below(3) == 0 ? 16 * (1 + random.below(5)) : 1 + random.below(40);
    };
    const std::int64_t rows = round % 8 == 0 ? 129 + random.below(8) : 1 + random.below(12);
    std::vector<dense_layer> layers(static_cast<std::size_t>(1 + random.below(3)));
    std::vector<checked_layer> arrays;
    arrays.reserve(layers.size());
    std::int64_t columns = width();
    std::int64_t pitches = 0;
    numbers passing = drawn(random, members * rows * columns);
    for (dense_layer& layer : layers) {
      if (!arrays.empty()) pitches += row_pitch(columns);
      layer = {.inputs = columns, .outputs = width(), .rectified = random.below(2) == 0};
      if (round % 3 == 2 && &layer == &layers.back()) layer.outputs = 1;
      columns = layer.outputs;
      const auto like_weights = [&] { return drawn(random, members * columns * layer.inputs); };
      checked_layer& own = arrays.emplace_back(
          checked_layer{like_weights(), drawn(random, members * columns), like_weights(),
                        drawn(random, members * columns), passing});
      layer.weights = own.weights.data();
      layer.bias = own.bias.data();
      layer.weight_gradients = own.weight_gradients.data();
      layer.bias_gradients = own.bias_gradients.data();
      passing = own.output = expected_output(layer, own, rows);
    }
    CAPTURE(form.name, round);

    numbers output(passing.size());
    numbers tape(static_cast<std::size_t>(members * rows * pitches));
    numbers input_gradients(arrays.front().input.size());
    const std::int64_t inputs = layers.front().inputs;
    dense_job job{.layers = layers.data(),
                  .depth = std::ssize(layers),
                  .rows = rows,
                  .input = {arrays.front().input.data(), rows * inputs, inputs, 1},
                  .output = output.data()};
    form.forward(job, 0, members);
    REQUIRE(output == passing);
    job.tape = tape.data();
    form.forward(job, 0, members);
    REQUIRE(output == passing);
    passing = drawn(random, std::ssize(passing));
    job.output_gradients = {passing.data(), rows * columns, columns, 1};
    job.input_gradients = input_gradients.data();
    form.backward(job, 0, members);

    for (std::size_t l = layers.size(); l-- > 0;) {
      passing = check_gradients(layers[l], arrays[l], rows, passing);
    }
    REQUIRE(input_gradients == passing);
  }
}

TEST_CASE("an update follows each member's own rule, and keeps within its arrays") {
  const dense_form& form = *GENERATE(from_range(all_forms()));
  const std::size_t count = GENERATE(1U, 16U, 37U);
  const bool adaptive = GENERATE(false, true);
  const update_rule rule{.decay = 1,
                         .first_keep = 2,
                         .rate = 2,
                         .gradient_rate = 1,
                         .second_keep = 7,
                         .second_add = 1,
                         .shrink = 3,
                         .root_scale = 2,
                         .eps = 2};
  const std::vector<update_rule> rules{rule, {.second_add = 1}};
  numbers weights(2 * count, 1);
  const numbers gradients(2 * count, 2);
  numbers first = weights;
  numbers second = weights;
  form.update({rules.data(), static_cast<std::int64_t>(count), weights.data(), gradients.data(),
               first.data(), adaptive ? second.data() : nullptr},
              0, 2);
  for (std::size_t i = 0; i != count; ++i) {
    CHECK(
        (first[i] == 5 && second[i] == (adaptive ? 16 : 1) && weights[i] == (adaptive ? 2 : -12)));
    CHECK((first[count + i] == 2 && weights[count + i] == 1));
  }
}

}  // namespace stacked
}  // namespace
