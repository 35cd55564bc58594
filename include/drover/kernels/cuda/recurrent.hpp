#pragma once

// One direction of an LSTM or GRU layer on a GPU, for all the members of a stack, as text for
// NVRTC.
//
// A block has a few samples of one member, and a thread has one unit of one sample. The block keeps
// the weights in shared memory, and runs the whole time loop. The forward pass stores the outputs,
// and an LSTM's cell only at the start of each chunk of steps. The backward pass computes a chunk's
// gates again. Each block writes its own sums for the weights, so nothing is atomic.

#include <algorithm>
#include <compare>
#include <cstdint>
#include <string>
#include <string_view>

#include <drover/os/text.hpp>

namespace drover::detail::kernels::cuda {

// NOLINTBEGIN(bugprone-macro-parentheses, google-runtime-int, modernize-avoid-c-arrays): NVRTC has
// no library
#define DROVER_FOR_HOST_AND_GPU(...) \
  __VA_ARGS__ inline constexpr std::string_view job_source = #__VA_ARGS__;

DROVER_FOR_HOST_AND_GPU(
    struct sequences {
      const float* data;
      long long member, step, sample;  // strides; that of a feature is 1
    };

    // What has no strides is contiguous, with the members first. Some may be null.
    struct job {
      long long steps, batch, reverse;
      sequences input;
      const float* weights[4];  // of the input and of the state, and then their biases
      long long weight_strides[4];
      const float *first_h, *first_c;
      float *output, *cells;  // [steps, batch, units] and [chunks, batch, units]
      float *last_h, *last_c;
      sequences output_slopes;
      const float *last_h_slopes, *last_c_slopes;
      float *input_slopes, *first_h_slopes, *first_c_slopes;
      float* weight_slopes;  // for each block, those of all four in turn
    };)

#undef DROVER_FOR_HOST_AND_GPU
// NOLINTEND(bugprone-macro-parentheses, google-runtime-int, modernize-avoid-c-arrays)

/// All that is built into a pair of kernels.
struct layer_shape {
  int gates = 4;  ///< 3 for a GRU
  int units = 1;
  int inputs = 1;

  static constexpr int most_units = 32;
  static constexpr int most_inputs = 64;

  /// The values that a step multiplies by weights: the state, the input, and a 1 for each bias.
  [[nodiscard]] constexpr int rows() const noexcept { return units + inputs + 2; }
  [[nodiscard]] constexpr int weights() const noexcept { return gates * units * rows(); }
  /// Of a block.
  [[nodiscard]] constexpr int samples() const noexcept { return std::clamp(128 / units, 8, 16); }
  [[nodiscard]] constexpr int threads() const noexcept { return samples() * units; }
  [[nodiscard]] constexpr int chunk() const noexcept { return rows() <= 50 ? 8 : 4; }
  /// In floats. Odd counts of four keep neighbours in different banks.
  [[nodiscard]] constexpr int pitch() const noexcept { return 4 * (((rows() + 3) / 4) | 1); }
  [[nodiscard]] constexpr int shared_bytes() const noexcept {
    return (16 * (units | 1) * (rows() + (2 * samples()))) +
           (4 * (chunk() + 1) * samples() * pitch());
  }
  /// `pass` is "forward" or "backward".
  [[nodiscard]] std::string name_of(const char* pass) const {
    return concat(pass, '_', gates, '_', units, '_', inputs);
  }

  friend auto operator<=>(const layer_shape&, const layer_shape&) = default;
};

inline constexpr std::string_view recurrent_source = R"cuda(
// An LSTM's four gates. A GRU has its reset and update gates, and then what the input and what the
// state add to its third.
struct alignas(16) four { float of[4]; };

struct block_memory {
  four weights[ROWS][UNITS | 1];
  four slopes[2][SAMPLES][UNITS | 1];
  float values[CHUNK + 1][SAMPLES][PITCH];
};
static_assert(sizeof(block_memory) == SHARED_BYTES, "layer_shape::shared_bytes is wrong");

__device__ inline float sigmoid(float x) { return 1 / (1 + expf(-x)); }

// Which of the job's weights a row is in.
__device__ inline int part_of(int row) { return row < UNITS ? 1 : row < UNITS + INPUTS ? 0 : row - UNITS - INPUTS + 2; }

// Where one weight is in its part, or -1 for a place that a GRU leaves empty.
__device__ inline int index_of(int row, int unit, int slot) {
  const int part = part_of(row);
  if (GATES == 3 && slot >= 2 && slot % 2 != part % 2) return -1;
  const int gate = (GATES == 3 && slot == 3 ? 2 : slot) * UNITS + unit;
  return part == 0 ? gate * INPUTS + row - UNITS : part == 1 ? gate * UNITS + row : gate;
}

struct worker {
  const job& in;
  block_memory& shared;
  int own = threadIdx.x / UNITS;
  int unit = threadIdx.x % UNITS;
  long long member = blockIdx.y;
  long long sample = (long long)blockIdx.x * SAMPLES + own;
  bool live = sample < in.batch;
  int chunks = (int)((in.steps + CHUNK - 1) / CHUNK);

  // The step that comes at this turn.
  __device__ long long step_at(long long turn) const { return in.reverse ? in.steps - 1 - turn : turn; }
  // In an array of [members, count, batch, ...].
  __device__ long long row_at(long long index, long long count) const { return (member * count + index) * in.batch + sample; }
  __device__ long long state_at(long long index = 0, long long count = 1) const { return row_at(index, count) * UNITS + unit; }
  __device__ float state_in(const float* all) const { return live && all ? all[state_at()] : 0; }
  __device__ void store_state(float* all, float value) const { if (live && all) all[state_at()] = value; }
  __device__ float feature_of(const sequences& all, long long turn, int feature) const {
    if (!live || !all.data || turn >= in.steps) return 0;
    return all.data[member * all.member + step_at(turn) * all.step + sample * all.sample + feature];
  }

  __device__ void load_weights() const {
#pragma unroll
    for (int part = 0; part != 4; ++part) {
      for (int row = own; row < ROWS; row += SAMPLES) {
        if (part_of(row) != part) continue;
#pragma unroll
        for (int slot = 0; slot != 4; ++slot) {
          const int index = in.weights[part] ? index_of(row, unit, slot) : -1;
          shared.weights[row][unit].of[slot] = index < 0 ? 0 : in.weights[part][member * in.weight_strides[part] + index];
        }
      }
    }
    for (int k = unit; k < 2 * CHUNK; k += UNITS) shared.values[k / 2][own][ROWS - 2 + k % 2] = 1;
  }

  __device__ void load_inputs(long long first) const {
    for (int feature = unit; feature < INPUTS; feature += UNITS) {
#pragma unroll
      for (int u = 0; u != CHUNK; ++u) shared.values[u][own][UNITS + feature] = feature_of(in.input, first + u, feature);
    }
  }

  // Of step u of the chunk, after their activations. A GRU's last stays as it was.
  __device__ four gates_at(int u) const {
    four a = {};
#pragma unroll 8
    for (int row = 0; row < ROWS; ++row) {
      const four weight = shared.weights[row][unit];
      const float value = shared.values[u][own][row];
#pragma unroll
      for (int slot = 0; slot != 4; ++slot) a.of[slot] += weight.of[slot] * value;
    }
    const float first = sigmoid(a.of[0]);
    if (GATES == 4) return {{first, sigmoid(a.of[1]), tanhf(a.of[2]), sigmoid(a.of[3])}};
    return {{first, sigmoid(a.of[1]), tanhf(a.of[2] + first * a.of[3]), a.of[3]}};
  }

  // The slope of one of the values that step u multiplied.
  __device__ float slope_of(int row, int u) const {
    four sum = {};
#pragma unroll 4
    for (int other = 0; other < UNITS; ++other) {
      const four weight = shared.weights[row][other];
      const four slope = shared.slopes[u % 2][own][other];
#pragma unroll
      for (int slot = 0; slot != 4; ++slot) sum.of[slot] += weight.of[slot] * slope.of[slot];
    }
    return (sum.of[0] + sum.of[1]) + (sum.of[2] + sum.of[3]);
  }
};

KERNEL FORWARD(const job in) {
  const worker me{in, SHARED_MEMORY};
  float h = me.state_in(in.first_h);
  float c = me.state_in(in.first_c);
  me.load_weights();
  for (int chunk = 0; chunk != me.chunks; ++chunk) {
    const long long first = (long long)chunk * CHUNK;
    if (me.live && in.cells) in.cells[me.state_at(chunk, me.chunks)] = c;
    me.shared.values[0][me.own][me.unit] = h;
    me.load_inputs(first);
    __syncthreads();
    for (int u = 0; u != CHUNK && first + u != in.steps; ++u) {
      const four g = me.gates_at(u);
      if (GATES == 4) c = g.of[1] * c + g.of[0] * g.of[2];
      h = GATES == 4 ? g.of[3] * tanhf(c) : g.of[2] + g.of[1] * (h - g.of[2]);
      me.shared.values[u + 1][me.own][me.unit] = h;
      if (me.live) in.output[me.state_at(me.step_at(first + u), in.steps)] = h;
      __syncthreads();
    }
  }
  me.store_state(in.last_h, h);
  me.store_state(in.last_c, c);
}

KERNEL BACKWARD(const job in) {
  constexpr int OWN_ROWS = (ROWS + SAMPLES - 1) / SAMPLES;  // whose weights' slopes this thread adds up
  const worker me{in, SHARED_MEMORY};
  four sums[OWN_ROWS] = {};
  float dh = me.state_in(in.last_h_slopes);
  float dc = me.state_in(in.last_c_slopes);
  me.load_weights();
  for (int chunk = me.chunks - 1; chunk >= 0; --chunk) {
    const long long first = (long long)chunk * CHUNK;
    float from_output[CHUNK];
#pragma unroll
    for (int u = 0; u != CHUNK; ++u) {
      const long long turn = first + u;
      from_output[u] = me.feature_of(in.output_slopes, turn, me.unit);
      me.shared.values[u][me.own][me.unit] = turn == 0 ? me.state_in(in.first_h)
          : me.live && turn < in.steps ? in.output[me.state_at(me.step_at(turn - 1), in.steps)] : 0;
    }
    me.load_inputs(first);
    float cells[CHUNK + 1];
    cells[0] = me.live && in.cells ? in.cells[me.state_at(chunk, me.chunks)] : 0;
    __syncthreads();
    four gates[CHUNK];
#pragma unroll
    for (int u = 0; u != CHUNK; ++u) {
      gates[u] = me.gates_at(u);
      cells[u + 1] = gates[u].of[1] * cells[u] + gates[u].of[0] * gates[u].of[2];
    }
#pragma unroll
    for (int u = CHUNK - 1; u >= 0; --u) {
      if (first + u >= in.steps) continue;
      const float a = gates[u].of[0], b = gates[u].of[1], n = gates[u].of[2], d = gates[u].of[3];
      dh += from_output[u];
      four slope;
      if (GATES == 4) {
        const float squashed = tanhf(cells[u + 1]);
        dc += dh * d * (1 - squashed * squashed);
        slope = {{dc * n * a * (1 - a), dc * cells[u] * b * (1 - b), dc * a * (1 - n * n), dh * squashed * d * (1 - d)}};
        dc *= b;
        dh = 0;
      } else {
        const float dn = dh * (1 - b) * (1 - n * n);
        slope = {{dn * d * a * (1 - a), dh * (me.shared.values[u][me.own][me.unit] - n) * b * (1 - b), dn, dn * a}};
        dh *= b;
      }
      me.shared.slopes[u % 2][me.own][me.unit] = slope;
      __syncthreads();
      dh += me.slope_of(me.unit, u);
      for (int feature = me.unit; me.live && in.input_slopes && feature < INPUTS; feature += UNITS) {
        in.input_slopes[me.row_at(me.step_at(first + u), in.steps) * INPUTS + feature] = me.slope_of(UNITS + feature, u);
      }
#pragma unroll 2
      for (int sample = 0; sample < SAMPLES; ++sample) {
        const four other = me.shared.slopes[u % 2][sample][me.unit];
#pragma unroll
        for (int k = 0; k != OWN_ROWS; ++k) {
          const int row = me.own + k * SAMPLES;
          const float value = row < ROWS ? me.shared.values[u][sample][row] : 0;
#pragma unroll
          for (int slot = 0; slot != 4; ++slot) sums[k].of[slot] += other.of[slot] * value;
        }
      }
    }
    __syncthreads();
  }
  me.store_state(in.first_h_slopes, dh);
  me.store_state(in.first_c_slopes, dc);
  float* const slopes = in.weight_slopes + (me.member * gridDim.x + blockIdx.x) * (GATES * UNITS * ROWS);
#pragma unroll
  for (int k = 0; k != OWN_ROWS; ++k) {
    const int row = me.own + k * SAMPLES;
    const int part = part_of(row);
    const int start = GATES * UNITS * (part == 0 ? 0 : part == 1 ? INPUTS : row);
#pragma unroll
    for (int slot = 0; slot != 4; ++slot) {
      const int index = row < ROWS ? index_of(row, me.unit, slot) : -1;
      if (index >= 0) slopes[start + index] = sums[k].of[slot];
    }
  }
}
)cuda";

/// What the source needs to know of a GPU. Tests give it other words, to run it on the host.
inline constexpr std::string_view on_gpu = R"cuda(
#define KERNEL extern "C" __global__ void __launch_bounds__(SAMPLES * UNITS, 1)
extern __shared__ float4 shared_memory[];
#define SHARED_MEMORY *(block_memory*)shared_memory
)cuda";

/// The whole program for one shape.
inline std::string source_for(const layer_shape& of, std::string_view platform = on_gpu) {
  return concat("constexpr int GATES = ", of.gates, ", UNITS = ", of.units,
                ", INPUTS = ", of.inputs, ", ROWS = ", of.rows(), ", SAMPLES = ", of.samples(),
                ", CHUNK = ", of.chunk(), ", PITCH = ", of.pitch(),
                ", SHARED_BYTES = ", of.shared_bytes(), ";\n#define FORWARD ",
                of.name_of("forward"), "\n#define BACKWARD ", of.name_of("backward"), '\n',
                platform, job_source, recurrent_source);
}

}  // namespace drover::detail::kernels::cuda
