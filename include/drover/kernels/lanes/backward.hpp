// Part of recurrent.hpp: the backward pass over blocks of samples.

/// The steps whose gradients are added to the weights' together. They stay in the nearest cache.
inline constexpr std::int64_t summed_steps = segment_steps / row_vectors;

/// The gradients of a layer's weights over a group of blocks. A partial sum has, for each gate,
/// those of the input's weights, of h's weights and of the bias. A GRU's two products have
/// different gradients, so it has the input's weights and bias for every gate, and then the same
/// for h.
template <class Cell>
class weight_gradients {
 public:
  weight_gradients(const recurrent_shape& shape, std::int64_t gate_rows)
      : inputs_(shape.inputs),
        units_(shape.hidden),
        first_(gate_rows, inputs_ + (apart ? 0 : units_)),
        second_(apart ? gate_rows : 0, units_) {}

  /// How often `add` fetches a portion.
  [[nodiscard]] std::int64_t tiles() const noexcept { return first_.tiles() + second_.tiles(); }

  void add(step_rows gates, step_rows records, std::int64_t steps, lookahead& ahead) noexcept {
    first_.add(gates, records, steps, ahead);
    second_.add({gates.first + (Cell::hidden_gradient_row * units_), gates.stride},
                {records.first + inputs_, records.stride}, steps, ahead);
  }

  void drain(float* partial) noexcept { second_.drain(first_.drain(partial)); }

  static void unpack(const float* partial, const recurrent_shape& shape, std::int64_t gate_rows,
                     const layer_weights<float>& to) noexcept {
    const std::int64_t inputs = shape.inputs;
    const std::int64_t units = shape.hidden;
    const std::int64_t width = inputs + (apart ? 0 : units) + 1;
    for (std::int64_t r = 0; r != gate_rows; ++r) {
      const float* const input = partial + (r * width);
      const float* const hidden =
          apart ? partial + (gate_rows * width) + (r * (units + 1)) : input + inputs;
      for (std::int64_t k = 0; k != inputs; ++k) to.input[(r * inputs) + k] = input[k];
      for (std::int64_t k = 0; k != units; ++k) to.hidden[(r * units) + k] = hidden[k];
      if (to.input_bias != nullptr) to.input_bias[r] = input[width - 1];
      if (to.hidden_bias != nullptr) to.hidden_bias[r] = hidden[units];
    }
  }

 private:
  static constexpr bool apart = Cell::hidden_gradient_row != 0;

  std::int64_t inputs_;
  std::int64_t units_;
  outer_sum first_;
  outer_sum second_;
};

template <class Cell>
class backward_pass {
 public:
  backward_pass(const backward_job& job, bool taped)
      : job_(job),
        part_(job.layer, !taped, taped),
        units_(job.layer.shape.hidden),
        inputs_(job.layer.shape.inputs),
        to_hidden_(units_, {job.layer.weights.hidden, part_.plan.gate_rows, 1, units_}),
        to_input_(job.input.data != nullptr ? inputs_ : 0,
                  {job.layer.weights.input, part_.plan.gate_rows, 1, inputs_}),
        weights_(job.layer.shape, job.weights.hidden != nullptr ? part_.plan.gate_rows : 0),
        gate_stride_((Cell::gradient_rows * units_) | 1),  // odd, as a record's rows are
        gates_((smaller(summed_steps, job.layer.shape.steps) * gate_stride_) + outer_rows),
        state_(part_.plan.state_rows),
        spare_(part_.plan.state_rows + inputs_) {}

  void run(std::int64_t first, std::int64_t last, float* partials) noexcept {
    const work_plan& plan = part_.plan;
    // From the end, where the forward pass left the tape in the cache.
    for (std::int64_t group = last - 1; group >= first; --group) {
      const std::int64_t end = smaller((group + 1) * plan.group_blocks, plan.blocks);
      for (std::int64_t number = end - 1; number >= group * plan.group_blocks; --number) {
        undo_block(number);
      }
      if (job_.weights.hidden != nullptr) weights_.drain(partials + (group * plan.partial_floats));
    }
  }

 private:
  void undo_block(std::int64_t number) noexcept {
    const auto* const tape = reinterpret_cast<const row*>(job_.tape);
    const std::int64_t stride = part_.plan.record_rows;
    const std::int64_t portions =
        (summed_steps * (to_hidden_.panels() + to_input_.panels())) + weights_.tiles();
    part_.block.move_to(number);
    state_.clear();
    for (std::int64_t first = (part_.block.turns() - 1) / segment_steps * segment_steps; first >= 0;
         first -= segment_steps) {
      const row* records = tape + part_.on_tape(number, first);
      const row* start = tape;  // of the array that holds them
      if (!part_.plan.keeps_records) {
        copy(records, part_.plan.state_rows, part_.scratch.data() + part_.at.h);
        part_.run(first, part_.scratch.data());
        start = records = part_.scratch.data();
      }
      for (std::int64_t end = part_.steps_from(first); end != 0;) {
        const std::int64_t begin = (end - 1) / summed_steps * summed_steps;
        const row* const summed = records + (begin * stride);
        const std::int64_t earlier = smaller(summed_steps * stride, summed - start);
        lookahead ahead(summed - earlier, earlier, portions);
        for (std::int64_t s = end - begin - 1; s >= 0; --s) {
          undo_step(first + begin + s, summed + (s * stride), gates_.data() + (s * gate_stride_),
                    ahead);
        }
        weights_.add({gates_.data(), gate_stride_}, {summed, stride}, end - begin, ahead);
        end = begin;
      }
    }
    part_.write(state_.data(), 1, job_.layer.shape.steps, job_.initial);
  }

  [[gnu::always_inline]] void undo_step(std::int64_t turn, const row* record, row* gates,
                                        lookahead& ahead) noexcept {
    row* const state = state_.data();
    row* const spare = spare_.data();
    if (job_.output.data != nullptr) {
      gather(part_.block.rows_at(job_.output, turn), units_, spare);
      add(spare, units_, state);
    }
    if (part_.block.may_end_at(turn)) {
      part_.read(job_.final, turn + 1, turn + 1, spare);
      add(spare, part_.plan.state_rows, state);
    }
    Cell::backward(part_.at, record, vectors(state), vectors(gates));
    to_hidden_.multiply(gates + (Cell::hidden_gradient_row * units_),
                        Cell::passes_h_on ? spare : state, ahead);
    if constexpr (Cell::passes_h_on) {
      add(spare, units_, state);
    }
    if (job_.input.data != nullptr) {
      to_input_.multiply(gates, spare, ahead);
      scatter(spare, inputs_, part_.block.rows_at(job_.input, turn));
    }
  }

  backward_job job_;
  stepper<Cell> part_;
  std::int64_t units_;
  std::int64_t inputs_;
  packed_matrix to_hidden_;
  packed_matrix to_input_;
  // Gradients.
  weight_gradients<Cell> weights_;
  std::int64_t gate_stride_;
  row_buffer gates_;
  row_buffer state_;
  row_buffer spare_;
};

inline void backward(const backward_job& job, std::int64_t first, std::int64_t last,
                     float* partials) {
  const bool taped = work_plan(job.layer.shape, block_samples).keeps_records;
  job.layer.shape.kind == cell::lstm
      ? backward_pass<lstm_cell>(job, taped).run(first, last, partials)
      : backward_pass<gru_cell>(job, taped).run(first, last, partials);
}

inline void total(const backward_job& job, float* partials) {
  const work_plan plan(job.layer.shape, block_samples);
  for (std::int64_t group = 1; group < plan.groups; ++group) {
    const float* const partial = partials + (group * plan.partial_floats);
    std::int64_t i = 0;
    for (; i + 4 <= plan.partial_floats; i += 4) {
      *reinterpret_cast<quad*>(partials + i) += *reinterpret_cast<const quad*>(partial + i);
    }
    for (; i != plan.partial_floats; ++i) partials[i] += partial[i];
  }
  const auto unpack = job.layer.shape.kind == cell::lstm ? weight_gradients<lstm_cell>::unpack
                                                         : weight_gradients<gru_cell>::unpack;
  unpack(partials, job.layer.shape, plan.gate_rows, job.weights);
}
