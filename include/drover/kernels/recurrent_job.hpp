#pragma once

// What the recurrent kernel is asked to do: one layer, in one direction, on plain pointers.

#include <cstdint>

namespace drover::detail::kernels {

enum class cell : std::uint8_t { lstm, gru };

/// A row of features for each step of each sample. Strides count floats; a row is contiguous.
template <class Float>
struct sequences {
  Float* data = nullptr;  ///< null if there are none
  std::int64_t step_stride = 0;
  std::int64_t sample_stride = 0;
};

/// Contiguous [batch, hidden] matrices. One that is null reads as zeros, and is not written.
template <class Float>
struct states {
  Float* h = nullptr;
  Float* c = nullptr;
};

/// Contiguous, with the gates in PyTorch's order. Both biases may be null.
template <class Float>
struct layer_weights {
  Float* input = nullptr;   ///< [gates * hidden, inputs]
  Float* hidden = nullptr;  ///< [gates * hidden, hidden]
  Float* input_bias = nullptr;
  Float* hidden_bias = nullptr;
};

struct recurrent_shape {
  cell kind = cell::lstm;
  std::int64_t steps = 0;
  std::int64_t batch = 0;
  std::int64_t inputs = 0;
  std::int64_t hidden = 0;
};

struct recurrent_layer {
  recurrent_shape shape;
  layer_weights<const float> weights;
  sequences<const float> input;
  bool reverse = false;
  /// The steps of each sample, from 1 to `shape.steps`; null if all are full. Later steps are
  /// neither read nor written.
  const std::int64_t* lengths = nullptr;
  /// For packed sequences: step `t` starts at `step_starts[t] * step_stride`.
  const std::int64_t* step_starts = nullptr;
};

struct forward_job {
  recurrent_layer layer;
  states<const float> initial;
  sequences<float> output;
  states<float> final;
  float* tape = nullptr;  ///< `tape_floats` of them, aligned to a vector; null if no pass goes back
};

/// The layer and the tape are those of a forward job, and stay as they are. The rest are gradients.
struct backward_job {
  recurrent_layer layer;
  const float* tape = nullptr;
  sequences<const float> output;
  states<const float> final;
  sequences<float> input;
  states<float> initial;
  layer_weights<float> weights;  ///< all null, if none is wanted
};

/// How the work is cut up. It follows from the shape and the lanes alone, and so does the order of
/// every sum.
///
/// A block is as many samples as a form has lanes. A group is the blocks that add to one partial
/// sum of the weights' gradients, and is what a thread takes. A record is what one step of a block
/// leaves for the backward pass. A small job's tape has them all. A large one's has only the state
/// before each segment of steps, from which the backward pass computes them again.
struct work_plan {
  static constexpr std::int64_t segment_steps = 16;

  constexpr work_plan(const recurrent_shape& shape, std::int64_t lanes) noexcept
      : gate_rows((shape.kind == cell::lstm ? 4 : 3) * shape.hidden),
        state_rows((shape.kind == cell::lstm ? 2 : 1) * shape.hidden),
        // Odd, or for some sizes the steps would all compete for the same few lines of the cache.
        record_rows((shape.inputs + state_rows + (4 * shape.hidden)) | 1),
        blocks(divide_up(shape.batch, lanes)),
        group_blocks(blocks * shape.steps > most_groups * least_group_steps
                         ? divide_up(blocks, most_groups)
                         : divide_up(least_group_steps, shape.steps)),
        groups(divide_up(blocks, group_blocks)),
        partial_floats(gate_rows *
                       (shape.hidden + shape.inputs + (shape.kind == cell::lstm ? 1 : 2))),
        record_floats(blocks * (shape.steps + 1) * record_rows * lanes),
        keeps_records(record_floats <= most_kept_floats),
        block_tape_rows(keeps_records ? (shape.steps + 1) * record_rows
                                      : divide_up(shape.steps, segment_steps) * state_rows),
        tape_floats(blocks * block_tape_rows * lanes) {}

  static constexpr std::int64_t divide_up(std::int64_t a, std::int64_t b) noexcept {
    return (a + b - 1) / b;
  }

  // A row is one float for each sample of a block.
  std::int64_t gate_rows;
  std::int64_t state_rows;
  std::int64_t record_rows;
  std::int64_t blocks;
  std::int64_t group_blocks;
  std::int64_t groups;
  std::int64_t partial_floats;  ///< for each group
  std::int64_t record_floats;   ///< of all the records, whether or not they are kept
  bool keeps_records;
  std::int64_t block_tape_rows;
  std::int64_t tape_floats;

 private:
  // A partial sum costs the time of a few steps, and the memory of a set of weights.
  static constexpr std::int64_t least_group_steps = 64;
  static constexpr std::int64_t most_groups = 32;

  /// 16 MiB. Past that, the memory matters more than the time of a second forward pass.
  static constexpr std::int64_t most_kept_floats = std::int64_t{4} << 20U;
};

/// The kernel for one instruction set and width. The passes do groups `first` to `last`.
struct recurrent_form {
  const char* name;
  std::int64_t lanes;
  void (*forward)(const forward_job&, std::int64_t first, std::int64_t last);
  void (*backward)(const backward_job&, std::int64_t first, std::int64_t last, float* partials);
  /// Adds up the groups' partial sums, in order, as the job's `weights`.
  void (*total)(const backward_job&, float* partials);
};

}  // namespace drover::detail::kernels
