// The source of the recurrent kernel for CUDA, run on the host beside a plain layer in float64.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <numeric>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>

#include <drover/generator.hpp>

#include "simulator/host_launcher.hpp"

namespace gpu_recurrent {
namespace {

using simulator::layer_shape;
using floats = std::vector<float>;
using doubles = std::vector<double>;

enum operand : std::size_t {
  input_weights,
  hidden_weights,
  input_bias,
  hidden_bias,
  input,
  first_h,
  first_c,
  operand_count
};

/// One member's layer, and the slopes of a loss by its outputs and its last state.
class layer {
 public:
  layer(layer_shape shape, std::size_t steps, std::size_t batch, bool reverse)
      : shape_(shape), steps_(steps), batch_(batch), reverse_(reverse) {}

  /// The largest error in the outputs, and in the loss's slope along a random change of each
  /// operand.
  double error(int dropped_barrier = 0) {
    floats output(output_slopes_.size());
    std::array<floats, operand_count> slopes = run_kernel(output, dropped_barrier);
    std::array<doubles, operand_count> exact;
    std::ranges::transform(given_, exact.begin(),
                           [](const floats& each) { return doubles(each.begin(), each.end()); });
    double worst = 0;
    const auto note = [&](double found, double wanted) {
      const double off = std::abs(found - wanted) / std::max(std::abs(wanted), 1.0);
      worst = std::isnan(off) ? INFINITY : std::max(worst, off);
    };
    doubles wanted(output.size());
    const double loss = plain_loss(exact, wanted);
    for (std::size_t i = 0; i != output.size(); ++i) note(output[i], wanted[i]);
    for (std::size_t each = 0; each != (lstm() ? operand_count : first_c); ++each) {
      constexpr double nudge = 1e-8;
      const floats change = drawn(given_.at(each).size());
      auto moved = exact;
      for (std::size_t i = 0; i != change.size(); ++i) moved.at(each)[i] += nudge * change[i];
      note(std::inner_product(change.begin(), change.end(), slopes.at(each).begin(), 0.0),
           (plain_loss(moved, wanted) - loss) / nudge);
    }
    return worst;
  }

 private:
  [[nodiscard]] bool lstm() const { return shape_.gates == 4; }

  floats drawn(std::size_t count) {
    floats all(count);
    for (float& each : all) each = static_cast<float>(random_.uniform() - 0.5);
    return all;
  }

  std::array<floats, operand_count> run_kernel(floats& output, int dropped_barrier) const {
    const auto blocks =
        (static_cast<unsigned>(batch_) + static_cast<unsigned>(shape_.samples()) - 1) /
        static_cast<unsigned>(shape_.samples());
    const auto rows_of = [&](const floats& all, std::size_t width) {
      return drover::detail::kernels::cuda::sequences{
          all.data(), 0, static_cast<long long>(batch_ * width), static_cast<long long>(width)};
    };
    std::array<floats, operand_count> slopes;
    std::ranges::transform(given_, slopes.begin(),
                           [](const floats& each) { return floats(each.size()); });
    floats cells((((steps_ - 1) / static_cast<std::size_t>(shape_.chunk())) + 1) * batch_ * units_);
    floats sums(blocks * static_cast<std::size_t>(shape_.weights()));
    simulator::job work{};
    work.steps = static_cast<long long>(steps_);
    work.batch = static_cast<long long>(batch_);
    work.reverse = reverse_ ? 1 : 0;
    work.input = rows_of(given_[input], inputs_);
    for (std::size_t part = 0; part != input; ++part) work.weights[part] = given_.at(part).data();
    work.first_h = given_[first_h].data();
    work.output = output.data();
    work.output_slopes = rows_of(output_slopes_, units_);
    work.last_h_slopes = state_slopes_.data();
    work.input_slopes = slopes[input].data();
    work.first_h_slopes = slopes[first_h].data();
    work.weight_slopes = sums.data();
    if (lstm()) {
      work.first_c = given_[first_c].data();
      work.cells = cells.data();
      work.last_c_slopes = state_slopes_.data();
      work.first_c_slopes = slopes[first_c].data();
    }
    for (const char* pass : {"forward", "backward"})
      simulator::host_kernel_for(shape_, pass, dropped_barrier)(work, blocks, 1);
    for (auto sum = sums.begin(); sum != sums.end();) {
      for (std::size_t part = 0; part != input; ++part) {
        for (float& each : slopes.at(part)) each += *sum++;
      }
    }
    return slopes;
  }

  double plain_loss(const std::array<doubles, operand_count>& in, doubles& output) const {
    const auto sigmoid = [](double x) { return 1 / (1 + std::exp(-x)); };
    const auto affine = [&](operand weights, operand bias, const double* values,
                            std::size_t count) {
      doubles all = in.at(bias);
      for (std::size_t row = 0; row != rows_; ++row)
        all[row] += std::inner_product(values, values + count, &in.at(weights)[row * count], 0.0);
      return all;
    };
    doubles h = in[first_h];
    doubles c = in[first_c];
    for (std::size_t turn = 0; turn != steps_ * batch_; ++turn) {
      const std::size_t sample = turn % batch_;
      const std::size_t row =
          ((reverse_ ? steps_ - 1 - (turn / batch_) : turn / batch_) * batch_) + sample;
      const doubles x = affine(input_weights, input_bias, &in[input][row * inputs_], inputs_);
      const doubles s = affine(hidden_weights, hidden_bias, &h[sample * units_], units_);
      for (std::size_t unit = 0; unit != units_; ++unit) {
        const auto gate = [&](std::size_t g) {
          return x[(g * units_) + unit] + s[(g * units_) + unit];
        };
        const std::size_t at = (sample * units_) + unit;
        const std::size_t third = (2 * units_) + unit;
        c[at] = lstm() ? (sigmoid(gate(1)) * c[at]) + (sigmoid(gate(0)) * std::tanh(gate(2))) : 0;
        h[at] = lstm() ? sigmoid(gate(3)) * std::tanh(c[at])
                       : std::lerp(std::tanh(x[third] + (sigmoid(gate(0)) * s[third])), h[at],
                                   sigmoid(gate(1)));
        output[(row * units_) + unit] = h[at];
      }
    }
    const auto dot = [](const doubles& a, const floats& b) {
      return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
    };
    return dot(output, output_slopes_) + dot(h, state_slopes_) + dot(c, state_slopes_);
  }

  layer_shape shape_;
  std::size_t steps_;
  std::size_t batch_;
  bool reverse_;
  drover::generator random_{1};
  std::size_t units_ = static_cast<std::size_t>(shape_.units);
  std::size_t inputs_ = static_cast<std::size_t>(shape_.inputs);
  std::size_t rows_ = static_cast<std::size_t>(shape_.gates) * units_;
  std::array<floats, operand_count> given_{
      drawn(rows_ * inputs_),           drawn(rows_* units_),  drawn(rows_),         drawn(rows_),
      drawn(steps_ * batch_ * inputs_), drawn(batch_* units_), drawn(batch_* units_)};
  floats output_slopes_ = drawn(steps_ * batch_ * units_);
  floats state_slopes_ = drawn(batch_ * units_);
};

}  // namespace

TEST_CASE("the kernel for CUDA has a plain layer's outputs and gradients") {
  const layer_shape shape =
      GENERATE(layer_shape{4, 9, 3}, layer_shape{3, 1, 5}, layer_shape{3, 32, 64});
  drover::generator random(GENERATE(range(0U, 4U)));
  const auto steps = static_cast<std::size_t>(1 + random.below(18));
  const auto batch = static_cast<std::size_t>(1 + random.below(20));
  CAPTURE(shape.units, steps, batch);
  CHECK(layer(shape, steps, batch, steps % 2 == 0).error() < 1e-4);
}

TEST_CASE("the kernel for CUDA needs each of its barriers") {
  const int dropped = GENERATE(range(0, simulator::barrier_count + 1));
  CAPTURE(dropped);
  CHECK((layer({4, 9, 3}, 19, 5, false).error(dropped) < 1e-4) == (dropped == 0));
}

}  // namespace gpu_recurrent
