// Part of dense.hpp: the passes through a chain of linear layers.

/// The rows that go through all the layers together.
inline constexpr std::int64_t block_rows = 128;

/// Rows of any layout.
struct any_rows {
  const float* data = nullptr;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 1;
};

[[gnu::always_inline]] inline any_rows rows_from(const strided_matrices& all, std::int64_t member,
                                                 std::int64_t row) noexcept {
  return {all.data + (member * all.member_stride) + (row * all.row_stride), all.row_stride,
          all.column_stride};
}

inline void copy_rows(const any_rows& from, std::int64_t rows, std::int64_t columns, float* to,
                      std::int64_t pitch) noexcept {
  const std::int64_t whole = from.column_stride == 1 ? columns / lanes * lanes : 0;
  const float* row = from.data;
  for (std::int64_t r = 0; r != rows; ++r, row += from.row_stride, to += pitch) {
    for (std::int64_t c = 0; c != whole; c += lanes) store(load(row + c), to + c);
    for (std::int64_t c = whole; c != columns; ++c) to[c] = row[c * from.column_stride];
  }
}

/// The rows themselves if they are whole vectors, and otherwise a copy in `spare`.
inline whole_rows<const float> readable(const any_rows& from, std::int64_t rows,
                                        std::int64_t columns, float* spare) noexcept {
  if (from.column_stride == 1 && columns % lanes == 0) return {from.data, from.row_stride};
  copy_rows(from, rows, columns, spare, row_pitch(columns));
  return {spare, row_pitch(columns)};
}

/// Where a product writes what is meant for contiguous rows at `to`. `deliver` brings it there.
[[gnu::always_inline]] inline whole_rows<float> writable(float* to, std::int64_t columns,
                                                         float* spare) noexcept {
  if (columns % lanes == 0) return {to, columns};
  return {spare, row_pitch(columns)};
}

inline void deliver(const whole_rows<float>& written, std::int64_t rows, std::int64_t columns,
                    float* to) noexcept {
  if (written.data != to) copy_rows({written.data, written.pitch}, rows, columns, to, columns);
}

/// The memory of one call, which serves each of its members in turn.
class workspace {
 public:
  explicit workspace(const dense_job& job)
      : job_(&job), memory_(vectors_for(room_before(job.depth))) {}

  /// Three blocks of rows, each as wide as any layer.
  [[nodiscard]] float* block(std::int64_t which) const noexcept {
    return memory_.scalars() + (which * block_floats_);
  }
  /// Room for a row of outputs, and then twice for the weights, either way up.
  [[nodiscard]] float* bias(std::int64_t layer) const noexcept {
    return memory_.scalars() + room_before(layer);
  }
  [[nodiscard]] float* matrix(std::int64_t layer, std::int64_t which) const noexcept {
    const dense_layer& own = job_->layers[layer];
    return bias(layer) + row_pitch(own.outputs) + (which * matrix_floats(own));
  }

  /// The outputs of a layer that is not the last, from this row on.
  [[nodiscard]] whole_rows<float> taped(std::int64_t member, std::int64_t layer,
                                        std::int64_t row) const noexcept {
    const std::int64_t pitch = row_pitch(job_->layers[layer].outputs);
    const std::int64_t before = (member * pitches_before(job_->depth - 1)) + pitches_before(layer);
    return {job_->tape + (before * job_->rows) + (row * pitch), pitch};
  }

 private:
  static std::int64_t matrix_floats(const dense_layer& layer) noexcept {
    return row_pitch(layer.inputs) * vectors_for(layer.outputs) * lanes;
  }

  [[nodiscard]] std::int64_t widest() const noexcept {
    std::int64_t most = row_pitch(job_->layers[0].inputs);
    for (std::int64_t l = 0; l != job_->depth; ++l) {
      const std::int64_t pitch = row_pitch(job_->layers[l].outputs);
      most = pitch > most ? pitch : most;
    }
    return most;
  }

  [[nodiscard]] std::int64_t pitches_before(std::int64_t layer) const noexcept {
    std::int64_t sum = 0;
    for (std::int64_t l = 0; l != layer; ++l) sum += row_pitch(job_->layers[l].outputs);
    return sum;
  }

  [[nodiscard]] std::int64_t room_before(std::int64_t layer) const noexcept {
    std::int64_t sum = (3 * block_floats_) + pitches_before(layer);
    for (std::int64_t l = 0; l != layer; ++l) sum += 2 * matrix_floats(job_->layers[l]);
    return sum;
  }

  const dense_job* job_;
  std::int64_t block_floats_ = smaller(block_rows, job_->rows) * widest();
  buffer memory_;
};

/// Puts each vector's worth of outputs into a column of `inputs` vectors.
inline void transpose_weights(const dense_layer& layer, std::int64_t member, float* to) noexcept {
  const float* const weights = layer.weights + (member * layer.outputs * layer.inputs);
  for (std::int64_t top = 0; top < layer.outputs; top += lanes) {
    lane_rows<const float> rows;
    for (std::int64_t l = 0; l != lanes; ++l) {
      rows.of[l] = weights + (smaller(top + l, layer.outputs - 1) * layer.inputs);
    }
    gather(rows, layer.inputs, reinterpret_cast<floats*>(to + (top * layer.inputs)));
  }
}

/// A last layer with one output would fill one lane of a tile, so its lanes go along the inputs.
inline void forward_to_one(const dense_layer& layer, std::int64_t member, any_rows input,
                           std::int64_t rows, float* spare, float* output) noexcept {
  if (input.column_stride != 1) {
    copy_rows(input, rows, layer.inputs, spare, layer.inputs);
    input = {spare, layer.inputs};
  }
  const float* const weights = layer.weights + (member * layer.inputs);
  const float bias = layer.bias != nullptr ? layer.bias[member] : 0;
  for (std::int64_t r = 0; r != rows; ++r) {
    const float sum = bias + dot(input.data + (r * input.row_stride), weights, layer.inputs);
    output[r] = layer.rectified && sum < 0 ? 0 : sum;
  }
}

inline void forward_block(const dense_job& job, const workspace& space, std::int64_t member,
                          std::int64_t top) noexcept {
  const std::int64_t rows = smaller(block_rows, job.rows - top);
  any_rows input = rows_from(job.input, member, top);
  for (std::int64_t l = 0; l != job.depth; ++l) {
    const dense_layer& layer = job.layers[l];
    const bool last = l == job.depth - 1;
    float* const output =
        last ? job.output + (((member * job.rows) + top) * layer.outputs) : nullptr;
    if (last && layer.outputs == 1) {
      forward_to_one(layer, member, input, rows, space.block(2), output);
      return;
    }
    whole_rows<float> result{space.block(l % 2), row_pitch(layer.outputs)};
    if (last) result = writable(output, layer.outputs, result.data);
    if (!last && job.tape != nullptr) result = space.taped(member, l, top);
    multiply({.rows = rows,
              .depth = layer.inputs,
              .columns = layer.outputs,
              .left = input.data,
              .left_row = input.row_stride,
              .left_step = input.column_stride,
              .right = {space.matrix(l, 0), lanes},
              .right_vector = layer.inputs * lanes,
              .start = {layer.bias != nullptr ? space.bias(l) : nullptr, 0},
              .result = result,
              .rectified = layer.rectified});
    if (last) deliver(result, rows, layer.outputs, output);
    input = {result.data, result.pitch};
  }
}

inline void forward(const dense_job& job, std::int64_t first, std::int64_t last) {
  const workspace space(job);
  for (std::int64_t member = first; member != last; ++member) {
    for (std::int64_t l = 0; l != job.depth; ++l) {
      const dense_layer& layer = job.layers[l];
      transpose_weights(layer, member, space.matrix(l, 0));
      if (layer.bias == nullptr) continue;
      copy_rows({layer.bias + (member * layer.outputs)}, 1, layer.outputs, space.bias(l), 0);
    }
    for (std::int64_t top = 0; top < job.rows; top += block_rows) {
      forward_block(job, space, member, top);
    }
  }
}

/// The gradients of the last layer's sums, before any ReLU.
inline whole_rows<const float> last_gradients(const dense_job& job, std::int64_t member,
                                              std::int64_t top, float* spare) noexcept {
  const dense_layer& layer = job.layers[job.depth - 1];
  const std::int64_t rows = smaller(block_rows, job.rows - top);
  const any_rows given = rows_from(job.output_gradients, member, top);
  if (!layer.rectified) return readable(given, rows, layer.outputs, spare);
  const std::int64_t pitch = row_pitch(layer.outputs);
  copy_rows(given, rows, layer.outputs, spare, pitch);
  const float* output = job.output + (((member * job.rows) + top) * layer.outputs);
  for (float* row = spare; row != spare + (rows * pitch); row += pitch, output += layer.outputs) {
    std::int64_t c = 0;
    for (; c + lanes <= layer.outputs; c += lanes) {
      store(load(output + c) <= floats{} ? floats{} : load(row + c), row + c);
    }
    for (; c != layer.outputs; ++c) row[c] = output[c] <= 0 ? 0 : row[c];
  }
  return {spare, pitch};
}

/// Adds a product over the rows from `top` on to a member's matrix among those at `all`.
inline void add_block(product p, const dense_job& job, std::int64_t member, std::int64_t top,
                      float* all, float* spare) noexcept {
  if (all == nullptr) return;
  float* const to = all + (member * p.rows * p.columns);
  p.depth = smaller(block_rows, job.rows - top);
  p.result = writable(to, p.columns, spare);
  if (top > 0) p.start = {p.result.data, p.result.pitch};
  (p.rows == 1 ? multiply_row : multiply)(p);
  if (top + p.depth == job.rows) deliver(p.result, p.rows, p.columns, to);
}

inline void backward_block(const dense_job& job, const workspace& space, std::int64_t member,
                           std::int64_t top) noexcept {
  const std::int64_t rows = smaller(block_rows, job.rows - top);
  whole_rows<const float> gradients = last_gradients(job, member, top, space.block(job.depth % 2));
  for (std::int64_t l = job.depth - 1; l >= 0; --l) {
    const dense_layer& layer = job.layers[l];
    whole_rows<const float> input;
    if (l > 0) {
      const whole_rows<float> taped = space.taped(member, l - 1, top);
      input = {taped.data, taped.pitch};
    } else if (layer.weight_gradients != nullptr) {
      input = readable(rows_from(job.input, member, top), rows, layer.inputs, space.block(2));
    }
    add_block({.rows = layer.outputs,
               .columns = layer.inputs,
               .left = gradients.data,
               .left_row = 1,
               .left_step = gradients.pitch,
               .right = input},
              job, member, top, layer.weight_gradients, space.matrix(l, 0));
    const float one = 1;
    add_block({.rows = 1, .columns = layer.outputs, .left = &one, .right = gradients}, job, member,
              top, layer.bias_gradients, space.bias(l));
    if (l == 0 && job.input_gradients == nullptr) return;

    const float* const weights = layer.weights + (member * layer.outputs * layer.inputs);
    float* const wanted =
        l == 0 ? job.input_gradients + (((member * job.rows) + top) * layer.inputs) : nullptr;
    whole_rows<float> result{space.block(l % 2), row_pitch(layer.inputs)};
    if (l == 0) result = writable(wanted, layer.inputs, result.data);
    multiply({.rows = rows,
              .depth = layer.outputs,
              .columns = layer.inputs,
              .left = gradients.data,
              .left_row = gradients.pitch,
              .left_step = 1,
              .right = readable({weights, layer.inputs}, layer.outputs, layer.inputs,
                                space.matrix(l, 1)),
              .result = result,
              .gate = l > 0 && job.layers[l - 1].rectified ? input : whole_rows<const float>{}});
    if (l == 0) deliver(result, rows, layer.inputs, wanted);
    gradients = {result.data, result.pitch};
  }
}

inline void backward(const dense_job& job, std::int64_t first, std::int64_t last) {
  const workspace space(job);
  for (std::int64_t member = first; member != last; ++member) {
    for (std::int64_t top = 0; top < job.rows; top += block_rows) {
      backward_block(job, space, member, top);
    }
  }
}
