// Part of recurrent.hpp: the forward and the backward pass over blocks of samples.

inline constexpr std::int64_t segment_steps = work_plan::segment_steps;

/// What both passes need in order to step through one block at a time.
template <class Cell>
struct stepper {
  /// One that never `runs` is spared its copy of the weights.
  stepper(const recurrent_layer& of, bool runs)
      : layer(of),
        plan(of.shape, lanes),
        at(of.shape, plan),
        block(of),
        cell(of, runs ? of.shape.hidden : 0),
        scratch(runs ? (smaller(segment_steps, of.shape.steps) * plan.record_rows) + plan.state_rows
                     : 0) {}

  /// Where the tape has the state before a segment's first turn, in vectors.
  [[nodiscard, gnu::always_inline]] std::int64_t on_tape(std::int64_t number,
                                                         std::int64_t turn) const noexcept {
    return (number * plan.block_tape_rows) +
           (plan.keeps_records ? turn * plan.record_rows : turn / segment_steps * plan.state_rows);
  }

  [[nodiscard, gnu::always_inline]] std::int64_t steps_from(std::int64_t turn) const noexcept {
    return smaller(segment_steps, block.turns() - turn);
  }

  /// Fills in the records of the segment that starts at `turn`, from the state in the first.
  void run(std::int64_t turn, floats* records) const noexcept {
    const record_layout layout = at;
    const std::int64_t stride = plan.record_rows;
    floats* const end = records + (steps_from(turn) * stride);
    for (floats* record = records; record != end; record += stride) {
      record[layout.one] = splat(1);
      gather(block.rows_at(layer.input, turn++), layer.shape.inputs, record + layout.x);
    }
    for (floats* record = records; record != end; record += stride) {
      cell.forward(layout, record, record + stride);
    }
  }

  /// Reads the states of the samples with from `least` to `most` steps, and zeros for the others.
  void read(const states<const float>& from, std::int64_t least, std::int64_t most,
            floats* state) const noexcept {
    if (at.h != 0) gather(block.rows_of(from.c, least, most), at.units, state);
    gather(block.rows_of(from.h, least, most), at.units, state + at.h);
  }

  void write(const floats* state, std::int64_t least, std::int64_t most,
             const states<float>& to) const noexcept {
    if (to.c != nullptr) scatter(state, at.units, block.rows_of(to.c, least, most));
    if (to.h != nullptr) scatter(state + at.h, at.units, block.rows_of(to.h, least, most));
  }

  recurrent_layer layer;
  work_plan plan;
  record_layout at;
  sample_block block;
  Cell cell;
  buffer scratch;  ///< for the records of one segment
};

template <class Cell>
void forward_groups(const forward_job& job, std::int64_t first, std::int64_t last) {
  stepper<Cell> part(job.layer, true);
  const work_plan& plan = part.plan;
  auto* const tape = reinterpret_cast<floats*>(job.tape);
  const bool keeps = tape != nullptr && plan.keeps_records;
  const std::int64_t end = smaller(last * plan.group_blocks, plan.blocks);
  for (std::int64_t number = first * plan.group_blocks; number < end; ++number) {
    part.block.move_to(number);
    floats* record = keeps ? tape + part.on_tape(number, 0) : part.scratch.data();
    part.read(job.initial, 1, job.layer.shape.steps, record);
    for (std::int64_t turn = 0; turn != part.block.turns(); ++turn) {
      if (turn % segment_steps == 0) {
        if (!keeps) {
          if (tape != nullptr) copy(record, plan.state_rows, tape + part.on_tape(number, turn));
          copy(record, plan.state_rows, part.scratch.data());
          record = part.scratch.data();
        }
        part.run(turn, record);
      }
      record += plan.record_rows;
      if (job.output.data != nullptr) {
        scatter(record + part.at.h, part.at.units, part.block.rows_at(job.output, turn));
      }
      if (part.block.may_end_at(turn)) part.write(record, turn + 1, turn + 1, job.final);
    }
  }
}

template <class Cell>
class backward_pass {
 public:
  explicit backward_pass(const backward_job& job)
      : job_(job),
        part_(job.layer, !work_plan(job.layer.shape, lanes).keeps_records),
        units_(job.layer.shape.hidden),
        inputs_(job.layer.shape.inputs),
        to_hidden_(job.layer.weights.hidden, units_, part_.plan.gate_rows, 1, units_),
        to_input_(job.layer.weights.input, job.input.data != nullptr ? inputs_ : 0,
                  part_.plan.gate_rows, 1, inputs_),
        hidden_weights_(job.weights.hidden != nullptr ? part_.plan.gate_rows : 0, units_ + 1),
        input_weights_(job.weights.hidden != nullptr ? part_.plan.gate_rows : 0, 1 + inputs_),
        // Odd, or for some sizes the steps would all compete for the same few lines of the cache.
        gate_stride_((Cell::gradient_rows * units_) | 1),
        gates_((smaller(segment_steps, job.layer.shape.steps) * gate_stride_) + outer_rows),
        state_(part_.plan.state_rows + overrun),
        spare_(part_.plan.state_rows + inputs_ + overrun),
        zeros_(inputs_ + overrun) {}

  /// A partial sum is [gate rows, hidden + 1] and then [gate rows, 1 + inputs].
  void run(std::int64_t first, std::int64_t last, float* partials) noexcept {
    const work_plan& plan = part_.plan;
    for (std::int64_t group = first; group != last; ++group) {
      const std::int64_t end = smaller((group + 1) * plan.group_blocks, plan.blocks);
      for (std::int64_t number = group * plan.group_blocks; number != end; ++number) {
        undo_block(number);
      }
      if (job_.weights.hidden == nullptr) continue;
      float* const partial = partials + (group * plan.partial_floats);
      hidden_weights_.drain(partial);
      input_weights_.drain(partial + (plan.gate_rows * (units_ + 1)));
    }
  }

 private:
  void undo_block(std::int64_t number) noexcept {
    const auto* const tape = reinterpret_cast<const floats*>(job_.tape);
    part_.block.move_to(number);
    clear(state_.data(), part_.plan.state_rows);
    for (std::int64_t first = (part_.block.turns() - 1) / segment_steps * segment_steps; first >= 0;
         first -= segment_steps) {
      const floats* records = tape + part_.on_tape(number, first);
      if (!part_.plan.keeps_records) {
        copy(records, part_.plan.state_rows, part_.scratch.data());
        part_.run(first, part_.scratch.data());
        records = part_.scratch.data();
      }
      const std::int64_t steps = part_.steps_from(first);
      const std::int64_t stride = part_.plan.record_rows;
      for (std::int64_t s = steps - 1; s >= 0; --s) {
        undo_step(first + s, records + (s * stride), gates_.data() + (s * gate_stride_));
      }
      hidden_weights_.add(gates_.data() + (Cell::hidden_gradient_row * units_), gate_stride_,
                          records + part_.at.h, stride, steps);
      input_weights_.add(gates_.data(), gate_stride_, records + part_.at.one, stride, steps);
    }
    part_.write(state_.data(), 1, job_.layer.shape.steps, job_.initial);
  }

  [[gnu::always_inline]] void undo_step(std::int64_t turn, const floats* record,
                                        floats* gates) noexcept {
    floats* const state = state_.data();
    floats* const h = state + part_.at.h;
    floats* const spare = spare_.data();
    if (job_.output.data != nullptr) {
      gather(part_.block.rows_at(job_.output, turn), units_, spare);
      for (std::int64_t j = 0; j != units_; ++j) h[j] += spare[j];
    }
    if (part_.block.may_end_at(turn)) {
      part_.read(job_.final, turn + 1, turn + 1, spare);
      for (std::int64_t j = 0; j != part_.plan.state_rows; ++j) state[j] += spare[j];
    }
    Cell::backward(part_.at, record, state, gates);
    to_hidden_.multiply(gates + (Cell::hidden_gradient_row * units_), h, h);
    if (job_.input.data != nullptr) {
      to_input_.multiply(gates, zeros_.data(), spare);
      scatter(spare, inputs_, part_.block.rows_at(job_.input, turn));
    }
  }

  backward_job job_;
  stepper<Cell> part_;
  std::int64_t units_;
  std::int64_t inputs_;
  packed_matrix to_hidden_;
  packed_matrix to_input_;
  outer_sum hidden_weights_;
  outer_sum input_weights_;
  std::int64_t gate_stride_;
  // Gradients.
  buffer gates_;
  buffer state_;
  buffer spare_;
  buffer zeros_;
};

inline void forward(const forward_job& job, std::int64_t first, std::int64_t last) {
  job.layer.shape.kind == cell::lstm ? forward_groups<lstm_cell>(job, first, last)
                                     : forward_groups<gru_cell>(job, first, last);
}

inline void backward(const backward_job& job, std::int64_t first, std::int64_t last,
                     float* partials) {
  job.layer.shape.kind == cell::lstm ? backward_pass<lstm_cell>(job).run(first, last, partials)
                                     : backward_pass<gru_cell>(job).run(first, last, partials);
}

inline void total(const backward_job& job, float* partials) {
  const work_plan plan(job.layer.shape, lanes);
  for (std::int64_t group = 1; group < plan.groups; ++group) {
    const float* const partial = partials + (group * plan.partial_floats);
    std::int64_t i = 0;
    for (; i + 4 <= plan.partial_floats; i += 4) {
      *reinterpret_cast<quad*>(partials + i) += *reinterpret_cast<const quad*>(partial + i);
    }
    for (; i != plan.partial_floats; ++i) partials[i] += partial[i];
  }
  const layer_weights<float>& to = job.weights;
  const std::int64_t units = job.layer.shape.hidden;
  const std::int64_t inputs = job.layer.shape.inputs;
  for (std::int64_t r = 0; r != plan.gate_rows; ++r) {
    const float* const hidden = partials + (r * (units + 1));
    const float* const input = partials + (plan.gate_rows * (units + 1)) + (r * (1 + inputs));
    for (std::int64_t k = 0; k != units; ++k) to.hidden[(r * units) + k] = hidden[k];
    for (std::int64_t k = 0; k != inputs; ++k) to.input[(r * inputs) + k] = input[1 + k];
    if (to.hidden_bias != nullptr) to.hidden_bias[r] = hidden[units];
    if (to.input_bias != nullptr) to.input_bias[r] = input[0];
  }
}
