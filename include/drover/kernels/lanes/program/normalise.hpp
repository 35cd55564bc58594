// Part of program.hpp: a layer norm without its weights. Each of `count` groups has `depth` rows.

/// `memory` is moved on to the first of the vectors.
template <std::int64_t Vectors>
void normalise_tile(const instruction& in, float* memory, std::int64_t group) noexcept {
  const std::int32_t* const x = in.in[0] + (group * in.depth);
  const float share = 1 / static_cast<float>(in.depth);
  floats mean[std::size_t{Vectors}]{};
  floats scale[std::size_t{Vectors}]{};
  for (std::int64_t k = 0; k != in.depth; ++k) {
#pragma GCC unroll 4
    for (std::int64_t v = 0; v != Vectors; ++v) mean[v] += row_at(memory, x[k])[v];
  }
#pragma GCC unroll 4
  for (floats& each : mean) each *= share;
  for (std::int64_t k = 0; k != in.depth; ++k) {
#pragma GCC unroll 4
    for (std::int64_t v = 0; v != Vectors; ++v) {
      const floats centred = row_at(memory, x[k])[v] - mean[v];
      scale[v] = multiply_add(centred, centred, scale[v]);
    }
  }
  const float eps = start_of<const float>(in.first)[in.first.rows[0]];
#pragma GCC unroll 4
  for (std::int64_t v = 0; v != Vectors; ++v) {
    scale[v] = 1 / square_root((scale[v] * share) + eps);
    row_at(memory, in.out[(in.count * in.depth) + group])[v] = scale[v];
  }
  for (std::int64_t k = 0; k != in.depth; ++k) {
    const floats* const from = row_at(memory, x[k]);
    floats* const to = row_at(memory, in.out[(group * in.depth) + k]);
#pragma GCC unroll 4
    for (std::int64_t v = 0; v != Vectors; ++v) to[v] = (from[v] - mean[v]) * scale[v];
  }
}

template <std::int64_t Vectors>
void normalise_gradient_tile(const instruction& in, float* memory, std::int64_t group) noexcept {
  const std::int64_t first = group * in.depth;
  const std::int64_t last = first + in.depth;
  floats mean[std::size_t{Vectors}]{};
  floats along[std::size_t{Vectors}]{};
  for (std::int64_t k = first; k != last; ++k) {
#pragma GCC unroll 4
    for (std::int64_t v = 0; v != Vectors; ++v) {
      const floats gradient = row_at(memory, in.in[1][k])[v];
      mean[v] += gradient;
      along[v] = multiply_add(gradient, row_at(memory, in.in[0][k])[v], along[v]);
    }
  }
  const floats share = splat(-1 / static_cast<float>(in.depth));
  const floats* const scale = row_at(memory, in.in[0][(in.count * in.depth) + group]);
  for (std::int64_t k = first; k != last; ++k) {
    const floats* const y = row_at(memory, in.in[0][k]);
    const floats* const gradient = row_at(memory, in.in[1][k]);
    floats* const to = row_at(memory, in.out[k]);
#pragma GCC unroll 4
    for (std::int64_t v = 0; v != Vectors; ++v) {
      to[v] = multiply_add(multiply_add(y[v], along[v], mean[v]), share, gradient[v]) * scale[v];
    }
  }
}

using group_tile = void (*)(const instruction&, float*, std::int64_t) noexcept;

inline bool by_groups(const instruction& in, float* memory, group_tile four, group_tile one) {
  const std::int64_t vectors = vectors_for(in.samples);
  for (std::int64_t group = 0; group != in.count; ++group) {
    std::int64_t v = 0;
    for (; v + 4 <= vectors; v += 4) four(in, memory + (v * lanes), group);
    for (; v != vectors; ++v) one(in, memory + (v * lanes), group);
  }
  return true;
}

/// `first` is added to the variance. The results are followed by a row with each group's factor.
inline bool normalise(const instruction& in, float* memory) {
  return by_groups(in, memory, normalise_tile<4>, normalise_tile<1>);
}

/// From all that `normalise` wrote, and the gradients `in[1]`.
inline bool normalise_gradient(const instruction& in, float* memory) {
  return by_groups(in, memory, normalise_gradient_tile<4>, normalise_gradient_tile<1>);
}
