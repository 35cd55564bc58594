// Part of recurrent.hpp: the forward pass over blocks of samples.

inline constexpr std::int64_t segment_steps = work_plan::segment_steps;
inline constexpr std::int64_t most_staged = 3;

/// What both passes need in order to step through one block at a time.
template <class Cell>
struct stepper {
  /// One that never `runs` is spared its copy of the weights, and one whose records are `taped`
  /// its scratch.
  stepper(const recurrent_layer& of, bool runs, bool taped)
      : layer(of),
        plan(of.shape, block_samples),
        at(of.shape, plan),
        block(of),
        cell(of, runs ? of.shape.hidden : 0),
        staging(runs && of.shape.inputs <= most_staged ? segment_steps * of.shape.inputs : 0),
        scratch(!taped ? (smaller(segment_steps, of.shape.steps) + 1) * plan.record_rows : 0) {}

  /// Where the tape has a segment's records, or else the state before it, in rows.
  [[nodiscard, gnu::always_inline]] std::int64_t on_tape(std::int64_t number,
                                                         std::int64_t turn) const noexcept {
    return (number * plan.block_tape_rows) +
           (plan.keeps_records ? turn * plan.record_rows : turn / segment_steps * plan.state_rows);
  }

  [[nodiscard, gnu::always_inline]] std::int64_t steps_from(std::int64_t turn) const noexcept {
    return smaller(segment_steps, block.turns() - turn);
  }

  /// Fills in the records of the segment that starts at `turn`, from the state in the first. If
  /// they are on a tape, which ends at `tape_end`, it fetches each before it is written.
  void run(std::int64_t turn, row* records, const row* tape_end = nullptr) const noexcept {
    const record_layout layout = at;
    const std::int64_t stride = plan.record_rows;
    const std::int64_t portions = cell.portions(layout.units);
    const std::int64_t steps = steps_from(turn);
    const std::int64_t inputs = layer.shape.inputs;
    // Transposing needs four features, which a narrow input has only in several steps together.
    const bool staged = inputs <= most_staged && block.has_runs(layer.input, turn + steps);
    if (staged) gather(block.rows_at(layer.input, turn), steps * inputs, staging.data());
    for (std::int64_t s = 0; s != steps; ++s) {
      row* const record = records + (s * stride);
      row* const next = record + stride;
      const bool fetches = tape_end != nullptr && tape_end - next >= 2 * stride;
      if (staged) {
        copy(staging.data() + (s * inputs), inputs, record);
      } else {
        gather(block.rows_at(layer.input, turn + s), inputs, record);
      }
      cell.forward(layout, record,
                   fetches ? lookahead(next + stride, stride, portions) : lookahead());
    }
  }

  /// Reads the states of the samples with from `least` to `most` steps, and zeros for the others.
  void read(const states<const float>& from, std::int64_t least, std::int64_t most,
            row* state) const noexcept {
    gather(block.rows_of(from.h, least, most), at.units, state);
    if (plan.state_rows != at.units) {
      gather(block.rows_of(from.c, least, most), at.units, state + at.units);
    }
  }

  void write(const row* state, std::int64_t least, std::int64_t most,
             const states<float>& to) const noexcept {
    if (to.h != nullptr) scatter(state, at.units, block.rows_of(to.h, least, most));
    if (to.c != nullptr) scatter(state + at.units, at.units, block.rows_of(to.c, least, most));
  }

  recurrent_layer layer;
  work_plan plan;
  record_layout at;
  sample_block block;
  Cell cell;
  row_buffer staging;  ///< for the inputs of one segment
  row_buffer scratch;  ///< for the records of one segment
};

/// Runs a block's segment from the state in `record`, and returns where its records are. `tape` may
/// be null.
template <class Cell>
row* run_segment(const stepper<Cell>& part, row* tape, std::int64_t number, std::int64_t turn,
                 row* record) noexcept {
  const work_plan& plan = part.plan;
  if (tape != nullptr && plan.keeps_records) {
    part.run(turn, record, tape + part.on_tape(plan.blocks, 0));
    return record;
  }
  const row* const state = record + part.at.h;
  if (tape != nullptr) copy(state, plan.state_rows, tape + part.on_tape(number, turn));
  copy(state, plan.state_rows, part.scratch.data() + part.at.h);
  part.run(turn, part.scratch.data());
  return part.scratch.data();
}

template <class Cell>
void forward_groups(const forward_job& job, std::int64_t first, std::int64_t last) {
  const bool keeps = job.tape != nullptr && work_plan(job.layer.shape, block_samples).keeps_records;
  stepper<Cell> part(job.layer, true, keeps);
  const work_plan& plan = part.plan;
  auto* const tape = reinterpret_cast<row*>(job.tape);
  const std::int64_t h = part.at.h;
  const std::int64_t end = smaller(last * plan.group_blocks, plan.blocks);
  for (std::int64_t number = first * plan.group_blocks; number < end; ++number) {
    part.block.move_to(number);
    row* record = keeps ? tape + part.on_tape(number, 0) : part.scratch.data();
    part.read(job.initial, 1, job.layer.shape.steps, record + h);
    for (std::int64_t turn = 0; turn != part.block.turns(); ++turn) {
      if (turn % segment_steps == 0) record = run_segment(part, tape, number, turn, record);
      record += plan.record_rows;
      if (job.output.data != nullptr) {
        scatter(record + h, part.at.units, part.block.rows_at(job.output, turn));
      }
      if (part.block.may_end_at(turn)) part.write(record + h, turn + 1, turn + 1, job.final);
    }
  }
}

inline void forward(const forward_job& job, std::int64_t first, std::int64_t last) {
  job.layer.shape.kind == cell::lstm ? forward_groups<lstm_cell>(job, first, last)
                                     : forward_groups<gru_cell>(job, first, last);
}
