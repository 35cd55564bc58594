// The recurrent kernel without LibTorch, so that the sanitizers see it. tests/torch_nn compares it
// with LibTorch's layers.

#include <algorithm>
#include <array>
#include <cfenv>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <random>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>

#include <drover/kernels/float_mode.hpp>
#include <drover/kernels/forms.hpp>

#ifndef ONLY_SHIPPED_FORMS
#include "support/kernel_forms.hpp"
#endif

namespace {

using namespace drover::detail::kernels;

std::vector<const recurrent_form*> forms() {
#ifdef ONLY_SHIPPED_FORMS
  return supported_forms();
#else
  return support::kernel_forms();
#endif
}

/// The arrays of a layer, or their gradients, each of exactly its size.
enum part : std::uint8_t { x, h0, c0, w_input, w_hidden, b_input, b_hidden, y, h, c, parts };
template <class T>
using arrays = std::array<std::vector<T>, parts>;

struct problem {
  recurrent_shape shape;
  bool reverse = false;
  std::vector<std::int64_t> lengths{};
  bool batch_first = false;  ///< of `x` and its gradient

  template <class Float>
  [[nodiscard]] sequences<Float> as_input(Float* data) const {
    if (batch_first) return {data, shape.inputs, shape.steps * shape.inputs};
    return {data, shape.batch * shape.inputs, shape.inputs};
  }

  template <class T>
  arrays<T> zeros() const {
    const auto& [kind, steps, batch, inputs, units] = shape;
    const std::int64_t gates = work_plan(shape, 1).gate_rows;
    const std::int64_t cells = kind == cell::lstm ? batch * units : 0;
    const std::array sizes{steps * batch * inputs, batch * units, cells, gates * inputs,
                           gates * units,          gates,         gates, steps * batch * units,
                           batch * units,          cells};
    arrays<T> all;
    for (std::size_t p = 0; p != parts; ++p) all[p].resize(static_cast<std::size_t>(sizes[p]));
    return all;
  }

  /// Fills in `values`' results, and `gradients`' operands from its results.
  void run(const recurrent_form& form, arrays<float>& values, arrays<float>& gradients) const {
    const float_mode mode;
    const work_plan plan(shape, form.lanes);
    const auto release = [](float* memory) { ::operator delete[](memory, std::align_val_t{64}); };
    const std::unique_ptr<float, decltype(release)> tape(
        new (std::align_val_t{64}) float[static_cast<std::size_t>(plan.tape_floats)]);
    std::vector<float> partials(static_cast<std::size_t>(plan.groups * plan.partial_floats));
    const auto v = [&](part p) { return values[p].data(); };
    const auto g = [&](part p) { return gradients[p].data(); };
    const std::int64_t batch = shape.batch;
    const recurrent_layer layer{.shape = shape,
                                .weights = {v(w_input), v(w_hidden), v(b_input), v(b_hidden)},
                                .input = as_input<const float>(v(x)),
                                .reverse = reverse,
                                .lengths = lengths.data()};
    form.forward({.layer = layer,
                  .initial = {v(h0), v(c0)},
                  .output = {v(y), batch * shape.hidden, shape.hidden},
                  .final = {v(h), v(c)},
                  .tape = tape.get()},
                 0, plan.groups);
    const backward_job back{.layer = layer,
                            .tape = tape.get(),
                            .output = {g(y), batch * shape.hidden, shape.hidden},
                            .final = {g(h), g(c)},
                            .input = as_input(g(x)),
                            .initial = {g(h0), g(c0)},
                            .weights = {g(w_input), g(w_hidden), g(b_input), g(b_hidden)}};
    form.backward(back, 0, plan.groups, partials.data());
    form.total(back, partials.data());
  }

  /// The textbook's formulas.
  void run(arrays<double>& values) const {
    const std::int64_t n = shape.hidden;
    const auto logistic = [](double t) { return 1 / (1 + std::exp(-t)); };
    const auto affine = [&](part weights, part bias, const double* of, std::int64_t size) {
      std::vector<double> sums = values[bias];
      const double* weight = values[weights].data();
      for (double& sum : sums) {
        for (const double* next = of; next != of + size; ++next) sum += *weight++ * *next;
      }
      return sums;
    };
    values[h] = values[h0];
    values[c] = values[c0];
    for (std::int64_t sample = 0; const std::int64_t length : lengths) {
      double* const state = values[h].data() + (sample * n);
      for (std::int64_t turn = 0; turn != length; ++turn) {
        const std::int64_t step = reverse ? length - 1 - turn : turn;
        const std::int64_t row = (step * shape.batch) + sample;
        const auto input = as_input(values[x].data());
        const auto from_x = affine(
            w_input, b_input,
            input.data + (step * input.step_stride) + (sample * input.sample_stride), shape.inputs);
        const auto from_h = affine(w_hidden, b_hidden, state, n);
        for (std::int64_t j = 0; j != n; ++j) {
          const double* const a = from_x.data() + j;
          const double* const b = from_h.data() + j;
          const auto gate = [&](std::int64_t k) { return logistic(a[k * n] + b[k * n]); };
          if (shape.kind == cell::lstm) {
            double& kept = values[c][static_cast<std::size_t>((sample * n) + j)];
            kept = (gate(1) * kept) + (gate(0) * std::tanh(a[2 * n] + b[2 * n]));
            state[j] = gate(3) * std::tanh(kept);
          } else {
            state[j] = std::lerp(std::tanh(a[2 * n] + (gate(0) * b[2 * n])), state[j], gate(1));
          }
        }
        std::copy_n(state, n, values[y].data() + (row * n));
      }
      ++sample;
    }
  }
};

template <class A, class B>
double dot(const std::vector<A>& a, const std::vector<B>& b) {
  double sum = 0;
  for (std::size_t i = 0; i != a.size(); ++i) sum += double{a[i]} * double{b[i]};
  return sum;
}

/// `biases` takes the place of the first of the input's.
void check_against_formulas(const recurrent_form& form, const problem& work, std::mt19937& random,
                            const std::vector<float>& biases = {}) {
  std::uniform_real_distribution<float> uniform(-0.5F, 0.5F);
  const auto draw = [&] { return uniform(random); };
  auto values = work.zeros<float>();
  auto gradients = work.zeros<float>();
  auto exact = work.zeros<double>();
  for (const part p : {y, h, c}) std::ranges::generate(gradients[p], draw);
  for (std::size_t p = 0; p != y; ++p) {
    std::ranges::generate(values[p], draw);
    if (p == b_input) std::ranges::copy(biases, values[p].begin());
    std::ranges::copy(values[p], exact[p].begin());
  }
  work.run(form, values, gradients);
  work.run(exact);
  double worst = 0;
  for (const part p : {y, h, c}) {
    for (std::size_t i = 0; i != exact[p].size(); ++i) {
      worst = std::max(worst, std::abs(values[p][i] - exact[p][i]));
    }
  }
  CHECK(worst < 2e-6);

  // Each gradient must predict what a small move in a random direction does.
  const auto loss = [&](const arrays<double>& at) {
    return dot(at[y], gradients[y]) + dot(at[h], gradients[h]) + dot(at[c], gradients[c]);
  };
  for (std::size_t p = 0; p != y; ++p) {
    CAPTURE(p);
    std::vector<double> move(exact[p].size());
    std::ranges::generate(move, draw);
    arrays<double> moved = exact;
    for (std::size_t i = 0; i != move.size(); ++i) moved[p][i] += 1e-7 * move[i];
    work.run(moved);
    CHECK(std::abs(((loss(moved) - loss(exact)) / 1e-7) - dot(move, gradients[p])) <=
          1e-4 * std::sqrt(dot(gradients[p], gradients[p])));
  }
}

}  // namespace

TEST_CASE("each form agrees with the formulas on random shapes") {
  const recurrent_form& form = *GENERATE(from_range(forms()));
  std::mt19937 random(1);
  const auto up_to = [&](std::int64_t most) {
    return std::uniform_int_distribution<std::int64_t>(1, most)(random);
  };
  for (int round = 0; round != 12; ++round) {
    problem work{.shape = {round % 2 == 0 ? cell::lstm : cell::gru, up_to(36),
                           up_to((2 * form.lanes) + 4), up_to(14), up_to(14)},
                 .reverse = round % 4 >= 2,
                 .batch_first = round >= 6};
    while (std::ssize(work.lengths) != work.shape.batch)
      work.lengths.push_back(round % 3 == 0 ? work.shape.steps : up_to(work.shape.steps));
    CAPTURE(form.name, round);
    check_against_formulas(form, work, random);
  }
}

TEST_CASE("an LSTM's gradients are right however far its output gate is shut") {
  const recurrent_form& form = *GENERATE(from_range(forms()));
  // Of two units, the second has an ordinary gate. Near -87 the first's is barely a normal number.
  const float shut = GENERATE(-5.0F, -40.0F, -85.0F, -87.0F, -88.0F, -200.0F);
  const problem work{.shape = {cell::lstm, 9, 3, 2, 2}, .lengths = {9, 9, 9}};
  std::mt19937 random(4);
  CAPTURE(form.name, shut);
  check_against_formulas(form, work, random, {0, 0, 0, 0, 0, 0, shut});
}

TEST_CASE("a job too long to keep its records computes them again") {
  const recurrent_form& form = *GENERATE(from_range(forms()));
  const std::int64_t steps = 4'300'000 / form.lanes / 7;
  const problem work{.shape = {GENERATE(cell::lstm, cell::gru), steps, 2, 1, 1},
                     .lengths = {40, 33}};
  REQUIRE_FALSE(work_plan(work.shape, form.lanes).keeps_records);
  std::mt19937 random(2);
  CAPTURE(form.name);
  check_against_formulas(form, work, random);
}

TEST_CASE("the activations are accurate to a millionth of their value, however small") {
  const recurrent_form& form = *GENERATE(from_range(forms()));
  // From zero state with one step, an LSTM's c is logistic(i) * tanh(g). One of them is 1 here.
  const bool of_tanh = GENERATE(false, true);
  std::vector<float> points;
  for (int power = -600; power != 200; ++power) {
    const auto size = static_cast<float>(std::pow(10, power / (power < 0 ? 20.0 : 200.0)));
    points.insert(points.end(), {size, -size});
  }
  const problem work{.shape = {cell::lstm, 1, std::ssize(points), 1, 1},
                     .lengths = std::vector<std::int64_t>(points.size(), 1)};
  auto values = work.zeros<float>();
  auto gradients = work.zeros<float>();
  values[x] = points;
  values[w_input][of_tanh ? 2 : 0] = 1;
  values[b_input][of_tanh ? 0 : 2] = 1e30F;
  work.run(form, values, gradients);
  double worst = 0;
  for (std::size_t i = 0; i != points.size(); ++i) {
    const double t = points[i];
    worst = std::max(
        worst, std::abs((values[c][i] / (of_tanh ? std::tanh(t) : 1 / (1 + std::exp(-t)))) - 1));
  }
  CAPTURE(form.name, of_tanh);
  CHECK(worst < 1e-6);
}

TEST_CASE("the floating-point mode and flags come back as they were") {
  std::fenv_t original;
  std::fegetenv(&original);
  std::fesetround(FE_UPWARD);
  std::feclearexcept(FE_ALL_EXCEPT);
  volatile float tiny = 1e-30F;
  {
    const float_mode mode;
    const volatile float inexact = 1 + tiny;
    CHECK(inexact == 1);
  }
  const int flags = std::fetestexcept(FE_ALL_EXCEPT);
  const int rounding = std::fegetround();
  tiny = tiny * 1e-10F;
  std::fesetenv(&original);
  CHECK(flags == 0);
  CHECK(rounding == FE_UPWARD);
  CHECK(tiny != 0);
}
