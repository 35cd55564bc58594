// Part of recurrent.hpp: one step of an LSTM or a GRU, forward and back.

/// Where each part of a step's record starts, in rows. A record opens with the input, and the
/// state before the step: h, and then an LSTM's c. Four rows for each unit follow.
struct record_layout {
  record_layout(const recurrent_shape& shape, const work_plan& plan) noexcept
      : units(shape.hidden),
        h(shape.inputs),
        gates(h + plan.state_rows),
        next_h(plan.record_rows + h) {}

  std::int64_t units;
  std::int64_t h;
  std::int64_t gates;
  std::int64_t next_h;  ///< in the next record
};

/// A contiguous matrix with so many columns.
inline strided_columns by_rows(const float* values, std::int64_t columns) noexcept {
  return {values, columns, columns, 1};
}

/// Applies a function to so many rows, and fetches a portion for each.
template <auto Function>
[[gnu::always_inline]] inline void activate(floats* values, std::int64_t rows,
                                            lookahead& ahead) noexcept {
  for (; rows != 0; --rows, values += row_vectors) {
    ahead.fetch_portion();
#pragma GCC unroll 4
    for (std::int64_t v = 0; v != row_vectors; ++v) values[v] = Function(values[v]);
  }
}

// A cell's `forward` fills in a record from its input and state, and writes the state in the next.
// Its `backward` takes the gradient of that later state, and writes `gradient_rows` times the units
// as the gradients of its gates. It leaves as the state's gradient the part that does not pass
// through a weight.

/// Keeps the gates i, f, g and o.
class lstm_cell {
 public:
  static constexpr std::int64_t gradient_rows = 4;
  /// The first of those that are the gradient of `weights.hidden * h`. Those of
  /// `weights.input * x` come first, so here they are the same.
  static constexpr std::int64_t hidden_gradient_row = 0;
  /// Whether some of h's gradient does not pass through a weight. If not, `backward` leaves it
  /// stale.
  static constexpr bool passes_h_on = false;

  lstm_cell(const recurrent_layer& layer, std::int64_t units)
      : weights_(4 * units, layer.shape.inputs + units) {
    weights_.add(0, by_rows(layer.weights.input, layer.shape.inputs));
    weights_.add(layer.shape.inputs, by_rows(layer.weights.hidden, units));
    weights_.add_bias(layer.weights.input_bias);
    weights_.add_bias(layer.weights.hidden_bias);
  }

  /// How often `forward` fetches a portion.
  [[nodiscard]] std::int64_t portions(std::int64_t units) const noexcept {
    return weights_.panels() + (3 * units);
  }

  [[gnu::always_inline]] void forward(const record_layout& at, row* record,
                                      lookahead ahead) const noexcept {
    const std::int64_t n = at.units * row_vectors;
    floats* const i = vectors(record + at.gates);
    floats* const f = i + n;
    floats* const g = f + n;
    floats* const o = g + n;
    const floats* const c = i - n;
    floats* const next_h = vectors(record + at.next_h);
    floats* const next_c = next_h + n;
    weights_.multiply(record, record + at.gates, ahead);
    activate<tanh>(g, at.units, ahead);
    activate<logistic>(i, 2 * at.units, ahead);
    for (std::int64_t j = 0; j != n; ++j) {
      o[j] = logistic(o[j]);
      next_c[j] = multiply_add(f[j], c[j], i[j] * g[j]);
    }
    for (std::int64_t j = 0; j != n; ++j) next_h[j] = o[j] * tanh(next_c[j]);
  }

  [[gnu::always_inline]] static void backward(const record_layout& at, const row* record,
                                              floats* state, floats* gates) noexcept {
    const std::int64_t n = at.units * row_vectors;
    for (std::int64_t j = 0; j != n; ++j) {
      const floats* const kept = vectors(record + at.gates) + j;
      const floats c = kept[-n];
      const floats i = kept[0];
      const floats f = kept[n];
      const floats g = kept[2 * n];
      const floats o = kept[3 * n];
      const floats h = vectors(record + at.next_h)[j];
      // That is tanh of the new c, for less than it costs to keep it. If o is zero, so is h.
      const floats squashed = h / (o + least_normal);
      const floats dh = state[j];
      const floats dc = multiply_add(dh * o, tanh_slope(squashed), state[n + j]);
      const floats through_i = dc * i;
      const floats through_f = dc * f;
      gates[j] = through_i * g * (1 - i);
      gates[n + j] = through_f * c * (1 - f);
      gates[(2 * n) + j] = through_i * tanh_slope(g);
      gates[(3 * n) + j] = dh * h * (1 - o);
      state[n + j] = through_f;
    }
  }

 private:
  static constexpr float least_normal = 0x1p-126F;

  packed_matrix weights_;
};

/// Keeps the gates r and z, n's part of `weights.hidden * h + bias`, and n.
class gru_cell {
 public:
  static constexpr std::int64_t gradient_rows = 6;
  static constexpr std::int64_t hidden_gradient_row = 3;
  static constexpr bool passes_h_on = true;

  gru_cell(const recurrent_layer& layer, std::int64_t units)
      : from_input_(3 * units, by_rows(layer.weights.input, layer.shape.inputs)),
        from_hidden_(3 * units, by_rows(layer.weights.hidden, units)),
        input_sums_(3 * units) {
    from_input_.add_bias(layer.weights.input_bias);
    from_hidden_.add_bias(layer.weights.hidden_bias);
  }

  [[nodiscard]] std::int64_t portions(std::int64_t /*units*/) const noexcept {
    return 2 * from_input_.panels();
  }

  [[gnu::always_inline]] void forward(const record_layout& at, row* record,
                                      lookahead ahead) const noexcept {
    const std::int64_t n = at.units * row_vectors;
    floats* const r = vectors(record + at.gates);
    floats* const z = r + n;
    floats* const recurrent = z + n;
    floats* const candidate = recurrent + n;
    const floats* const h = r - n;
    const floats* const input = vectors(input_sums_.data());
    floats* const next = vectors(record + at.next_h);
    from_input_.multiply(record, input_sums_.data(), ahead);
    from_hidden_.multiply(record + at.h, record + at.gates, ahead);
    for (std::int64_t j = 0; j != 2 * n; ++j) r[j] = logistic(input[j] + r[j]);
    for (std::int64_t j = 0; j != n; ++j) {
      candidate[j] = tanh(multiply_add(r[j], recurrent[j], input[(2 * n) + j]));
      next[j] = multiply_add(z[j], h[j] - candidate[j], candidate[j]);
    }
  }

  [[gnu::always_inline]] static void backward(const record_layout& at, const row* record,
                                              floats* state, floats* gates) noexcept {
    const std::int64_t n = at.units * row_vectors;
    for (std::int64_t j = 0; j != n; ++j) {
      const floats* const kept = vectors(record + at.gates) + j;
      const floats h = kept[-n];
      const floats r = kept[0];
      const floats z = kept[n];
      const floats candidate = kept[3 * n];
      const floats dh = state[j];
      const floats dn = dh * (1 - z) * tanh_slope(candidate);
      gates[j] = gates[(3 * n) + j] = dn * kept[2 * n] * logistic_slope(r);
      gates[n + j] = gates[(4 * n) + j] = dh * (h - candidate) * logistic_slope(z);
      gates[(2 * n) + j] = dn;
      gates[(5 * n) + j] = dn * r;
      state[j] = dh * z;
    }
  }

 private:
  packed_matrix from_input_;
  packed_matrix from_hidden_;
  row_buffer input_sums_;
};
