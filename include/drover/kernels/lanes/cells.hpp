// Part of recurrent.hpp: one step of an LSTM or a GRU, forward and back.

/// Where each part of a step's record starts, in vectors. A record opens with the state before the
/// step: an LSTM's c, and then h. The constant 1 between `h` and `x` is the input of both biases.
struct record_layout {
  record_layout(const recurrent_shape& shape, const work_plan& plan) noexcept
      : units(shape.hidden),
        h(plan.state_rows - units),
        one(plan.state_rows),
        x(one + 1),
        gates(x + shape.inputs) {}

  std::int64_t units;
  std::int64_t h;
  std::int64_t one;
  std::int64_t x;
  std::int64_t gates;
};

/// `weights * x + bias`
class affine_map {
 public:
  affine_map(const float* weights, const float* bias, std::int64_t rows, std::int64_t columns)
      : matrix_(weights, rows, columns, columns, 1), bias_(rows + overrun), rows_(rows) {
    add_bias(bias);
  }

  void add_bias(const float* bias) noexcept {
    for (std::int64_t r = 0; bias != nullptr && r != rows_; ++r) bias_.data()[r] += bias[r];
  }

  [[gnu::always_inline]] void apply(const floats* x, floats* result) const noexcept {
    matrix_.multiply(x, bias_.data(), result);
  }

 private:
  packed_matrix matrix_;
  buffer bias_;
  std::int64_t rows_;
};

// A cell's `forward` fills in a record from its state and input, and writes the state of the record
// after it. Its `backward` takes the gradient of that later state, and writes `gradient_rows` times
// the units as the gradients of its gates. It leaves as the state's gradient the part that does not
// pass through a weight.

/// Keeps the gates i, f, g and o, and tanh of the new c.
class lstm_cell {
 public:
  static constexpr std::int64_t gradient_rows = 4;
  /// The first of those that are the gradient of `weights.hidden * h`.
  static constexpr std::int64_t hidden_gradient_row = 0;

  lstm_cell(const recurrent_layer& layer, std::int64_t units)
      : from_input_(layer.weights.input, layer.weights.input_bias, 4 * units, layer.shape.inputs),
        from_hidden_(layer.weights.hidden, 4 * units, units, units, 1) {
    from_input_.add_bias(layer.weights.hidden_bias);
  }

  [[gnu::always_inline]] void forward(const record_layout& at, floats* record,
                                      floats* next) const noexcept {
    const std::int64_t n = at.units;
    floats* const i = record + at.gates;
    floats* const f = i + n;
    floats* const g = f + n;
    floats* const o = g + n;
    floats* const squashed = o + n;
    from_input_.apply(record + at.x, i);
    from_hidden_.multiply(record + at.h, i, i);
    for (std::int64_t j = 0; j != 2 * n; ++j) i[j] = logistic(i[j]);
    for (std::int64_t j = 0; j != n; ++j) g[j] = tanh(g[j]);
    for (std::int64_t j = 0; j != n; ++j) o[j] = logistic(o[j]);
    for (std::int64_t j = 0; j != n; ++j) {
      next[j] = multiply_add(f[j], record[j], i[j] * g[j]);
      squashed[j] = tanh(next[j]);
      next[n + j] = o[j] * squashed[j];
    }
  }

  [[gnu::always_inline]] static void backward(const record_layout& at, const floats* record,
                                              floats* state, floats* gates) noexcept {
    const std::int64_t n = at.units;
    for (std::int64_t j = 0; j != n; ++j) {
      const floats* const kept = record + at.gates + j;
      const floats i = kept[0];
      const floats f = kept[n];
      const floats g = kept[2 * n];
      const floats o = kept[3 * n];
      const floats squashed = kept[4 * n];
      const floats dh = state[n + j];
      const floats dc = multiply_add(dh * o, tanh_slope(squashed), state[j]);
      gates[j] = dc * g * logistic_slope(i);
      gates[n + j] = dc * record[j] * logistic_slope(f);
      gates[(2 * n) + j] = dc * i * tanh_slope(g);
      gates[(3 * n) + j] = dh * squashed * logistic_slope(o);
      state[j] = dc * f;
      state[n + j] = floats{};
    }
  }

 private:
  affine_map from_input_;
  packed_matrix from_hidden_;
};

/// Keeps the gates r, z and n, and then the three parts of `weights.hidden * h + bias`.
class gru_cell {
 public:
  static constexpr std::int64_t gradient_rows = 6;
  static constexpr std::int64_t hidden_gradient_row = 3;

  gru_cell(const recurrent_layer& layer, std::int64_t units)
      : from_input_(layer.weights.input, layer.weights.input_bias, 3 * units, layer.shape.inputs),
        from_hidden_(layer.weights.hidden, layer.weights.hidden_bias, 3 * units, units) {}

  [[gnu::always_inline]] void forward(const record_layout& at, floats* record,
                                      floats* next) const noexcept {
    const std::int64_t n = at.units;
    floats* const r = record + at.gates;
    floats* const z = r + n;
    floats* const candidate = z + n;
    floats* const recurrent = candidate + n;
    from_input_.apply(record + at.x, r);
    from_hidden_.apply(record, recurrent);
    for (std::int64_t j = 0; j != 2 * n; ++j) r[j] = logistic(r[j] + recurrent[j]);
    for (std::int64_t j = 0; j != n; ++j) {
      candidate[j] = tanh(multiply_add(r[j], recurrent[(2 * n) + j], candidate[j]));
      next[j] = multiply_add(z[j], record[j] - candidate[j], candidate[j]);
    }
  }

  [[gnu::always_inline]] static void backward(const record_layout& at, const floats* record,
                                              floats* state, floats* gates) noexcept {
    const std::int64_t n = at.units;
    for (std::int64_t j = 0; j != n; ++j) {
      const floats* const kept = record + at.gates + j;
      const floats r = kept[0];
      const floats z = kept[n];
      const floats candidate = kept[2 * n];
      const floats dh = state[j];
      const floats dn = dh * (1 - z) * tanh_slope(candidate);
      gates[j] = gates[(3 * n) + j] = dn * kept[5 * n] * logistic_slope(r);
      gates[n + j] = gates[(4 * n) + j] = dh * (record[j] - candidate) * logistic_slope(z);
      gates[(2 * n) + j] = dn;
      gates[(5 * n) + j] = dn * r;
      state[j] = dh * z;
    }
  }

 private:
  affine_map from_input_;
  affine_map from_hidden_;
};
