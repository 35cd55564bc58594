// Part of program.hpp: the words that bring numbers into rows, and take them out again.

using wholes = std::int32_t __attribute__((vector_size(sizeof(floats))));

[[gnu::always_inline]] inline floats* row_at(float* memory, std::int32_t offset) noexcept {
  return reinterpret_cast<floats*>(memory + offset);
}

template <class T>
[[gnu::always_inline]] inline T* start_of(const elements& of) noexcept {
  return of.base != nullptr ? static_cast<T*>(*of.base) : nullptr;
}

/// The sample in each lane of a row's vector `v`.
[[gnu::always_inline]] inline wholes samples_in(std::int64_t v) noexcept {
  wholes numbers{};
#pragma GCC unroll 16
  for (std::int32_t l = 0; l != lanes; ++l) numbers[l] = l;
  return numbers + static_cast<std::int32_t>(v * lanes);
}

[[gnu::always_inline]] inline quad folded(floats x) noexcept {
  quad sums{x[0], x[1], x[2], x[3]};
#pragma GCC unroll 4
  for (std::int64_t l = 4; l != lanes; l += 4) sums += quad{x[l], x[l + 1], x[l + 2], x[l + 3]};
  return sums;
}

[[gnu::always_inline]] inline float lane_total(floats x) noexcept {
  const quad sums = folded(x);
  return (sums[0] + sums[2]) + (sums[1] + sums[3]);
}

[[gnu::always_inline]] inline void fill_spare_lanes(float* row, std::int64_t samples,
                                                    float value) noexcept {
  for (std::int64_t s = samples; s % lanes != 0; ++s) row[s] = value;
}

/// Whether the next four of `count` offsets follow one another.
[[gnu::always_inline]] inline bool four_in_a_row(const std::int64_t* offsets,
                                                 std::int64_t count) noexcept {
  return count >= 4 && offsets[1] == offsets[0] + 1 && offsets[2] == offsets[0] + 2 &&
         offsets[3] == offsets[0] + 3;
}

/// Loads the samples of four neighbouring rows four at a time, and returns how many that was.
[[gnu::always_inline]] inline std::int64_t load_transposed(const float* from, std::int64_t step,
                                                           std::int64_t samples, float* memory,
                                                           const std::int32_t* out) noexcept {
  float* const to[4]{memory + out[0], memory + out[1], memory + out[2], memory + out[3]};
  std::int64_t done = 0;
  for (; done + 4 <= samples; done += 4) {
    const float* const top = from + (done * step);
    transpose(top, top + step, top + (2 * step), top + (3 * step),
              {to[0] + done, to[1] + done, to[2] + done, to[3] + done});
  }
  return done;
}

/// Sample `s` of row `r` becomes `first[rows[r] + s * step]`.
template <class T, bool Gradient>
bool load_rows(const instruction& in, float* memory) {
  const std::int64_t samples = in.samples;
  const std::int64_t step = in.first.step;
  for (std::int64_t r = 0, taken = 0; r != in.count; r += taken) {
    const T* const from = start_of<const T>(in.first) + in.first.rows[r];
    const std::int32_t* const out = in.out + r;
    std::int64_t done = 0;
    taken = 1;
    if (step == 0) {
      const floats value = splat(static_cast<float>(*from));
      for (; done < samples; done += lanes) store(value, memory + *out + done);
    } else if constexpr (std::is_same_v<T, float>) {
      if (step == 1) {
        for (; done + lanes <= samples; done += lanes)
          store(load(from + done), memory + *out + done);
      } else if (four_in_a_row(in.first.rows + r, in.count - r)) {
        taken = 4;
        done = load_transposed(from, step, samples, memory, out);
      }
    }
    for (std::int64_t k = 0; k != taken; ++k) {
      float* const to = memory + out[k];
      for (std::int64_t s = done; s < samples; ++s)
        to[s] = static_cast<float>(from[(s * step) + k]);
      fill_spare_lanes(to, samples, Gradient ? 0 : to[samples - 1]);
    }
  }
  return true;
}

/// Adds four samples of four rows to the rows of a matrix.
[[gnu::always_inline]] inline void add_transposed(const float* memory, const std::int32_t* rows,
                                                  float* const (&to)[4]) noexcept {
  float turned[4][4];
  transpose(memory + rows[0], memory + rows[1], memory + rows[2], memory + rows[3],
            {turned[0], turned[1], turned[2], turned[3]});
#pragma GCC unroll 4
  for (std::int64_t i = 0; i != 4; ++i) {
    *reinterpret_cast<quad*>(to[i]) += *reinterpret_cast<const quad*>(turned[i]);
  }
}

[[gnu::always_inline]] inline float row_total(const floats* row, std::int64_t samples) noexcept {
  const std::int64_t last = vectors_for(samples) - 1;
  floats sums[2]{samples_in(last) < static_cast<std::int32_t>(samples) ? row[last] : floats{}, {}};
  std::int64_t v = 0;
  for (; v + 2 <= last; v += 2) {
    sums[0] += row[v];
    sums[1] += row[v + 1];
  }
  if (v != last) sums[1] += row[v];
  return lane_total(sums[0] + sums[1]);
}

/// The transpose of `load_rows`: it adds to those numbers.
inline bool store_rows(const instruction& in, float* memory) {
  const std::int64_t samples = in.samples;
  const std::int64_t step = in.first.step;
  for (std::int64_t r = 0, taken = 0; r != in.count; r += taken) {
    float* const to = start_of<float>(in.first) + in.first.rows[r];
    const std::int32_t* const rows = in.in[0] + r;
    std::int64_t done = 0;
    taken = 1;
    if (step == 0) {
      *to += row_total(row_at(memory, *rows), samples);
      continue;
    }
    if (step == 1) {
      for (; done + lanes <= samples; done += lanes) {
        store(load(to + done) + load(memory + *rows + done), to + done);
      }
    } else if (four_in_a_row(in.first.rows + r, in.count - r)) {
      for (taken = 4; done + 4 <= samples; done += 4) {
        float* const top = to + (done * step);
        add_transposed(memory + done, rows, {top, top + step, top + (2 * step), top + (3 * step)});
      }
    }
    for (std::int64_t k = 0; k != taken; ++k) {
      for (std::int64_t s = done; s != samples; ++s) to[(s * step) + k] += memory[rows[k] + s];
    }
  }
  return true;
}

/// The rows of the table `first` that four indices choose.
template <class Float>
[[gnu::always_inline]] inline lane_rows<Float, 4> chosen(const elements& table,
                                                         const float* indices) noexcept {
  Float* const top = start_of<Float>(table) + table.rows[0];
  lane_rows<Float, 4> found;
#pragma GCC unroll 4
  for (std::int64_t i = 0; i != 4; ++i) {
    found.of[i] = top + (static_cast<std::int64_t>(indices[i]) * table.step);
  }
  return found;
}

/// Each of `count` rows of indices gives `depth` rows, from a table whose rows are `step` apart.
inline bool look_up(const instruction& in, float* memory) {
  for (std::int64_t r = 0; r != in.count; ++r) {
    const std::int32_t* const out = in.out + (r * in.depth);
    for (std::int64_t s = 0; s != vectors_for(in.samples) * lanes; s += 4) {
      const auto from = chosen<const float>(in.first, memory + in.in[0][r] + s);
      float* const to = memory + s;
      std::int64_t k = 0;
      for (; k + 4 <= in.depth; k += 4) {
        transpose(from.of[0] + k, from.of[1] + k, from.of[2] + k, from.of[3] + k,
                  {to + out[k], to + out[k + 1], to + out[k + 2], to + out[k + 3]});
      }
      for (; k != in.depth; ++k) {
        for (std::int64_t i = 0; i != 4; ++i) to[out[k] + i] = from.of[i][k];
      }
    }
  }
  return true;
}

/// Adds the rows `in[1]` to the table.
inline bool look_up_gradient(const instruction& in, float* memory) {
  for (std::int64_t r = 0; r != in.count; ++r) {
    const std::int32_t* const rows = in.in[1] + (r * in.depth);
    for (std::int64_t s = 0; s < in.samples; s += 4) {
      const auto to = chosen<float>(in.first, memory + in.in[0][r] + s);
      std::int64_t k = 0;
      for (; k + 4 <= in.depth; k += 4) {
        add_transposed(memory + s, rows + k,
                       {to.of[0] + k, to.of[1] + k, to.of[2] + k, to.of[3] + k});
      }
      for (; k != in.depth; ++k) {
        for (std::int64_t i = 0; i != 4; ++i) to.of[i][k] += memory[rows[k] + s + i];
      }
    }
  }
  return true;
}

/// Zero with the probability `first`, and otherwise what keeps the mean. It hashes each element's
/// number, counted from `depth`, with the two keys `second`, so all forms give the same mask.
inline bool dropout_mask(const instruction& in, float* memory) {
  const float chance = start_of<const float>(in.first)[in.first.rows[0]];
  const auto below = static_cast<std::int32_t>(chance * 0x1p24F);
  const floats kept = splat(1 / (1 - chance));
  const std::uint32_t first_key = start_of<const std::uint32_t>(in.second)[0];
  const std::uint32_t second_key = start_of<const std::uint32_t>(in.second)[1];
  const std::int64_t vectors = vectors_for(in.samples);
  const wholes last = wholes{} + static_cast<std::int32_t>(in.samples - 1);
  for (std::int64_t r = 0; r != in.count; ++r) {
    floats* const out = row_at(memory, in.out[r]);
    const auto start = static_cast<std::uint32_t>(in.depth + (r * in.samples)) + first_key;
    for (std::int64_t v = 0; v != vectors; ++v) {
      const wholes sample = samples_in(v);
      bits hash = reinterpret_cast<bits>(sample < last ? sample : last) + start;
      hash = (hash ^ (hash >> 16U)) * 0x21f0aaadU;
      hash = (hash ^ (hash >> 15U) ^ second_key) * 0x735a2d97U;
      out[v] = reinterpret_cast<wholes>(hash >> 8U) < below ? floats{} : kept;
    }
  }
  return true;
}

/// Fails unless every sample of the rows `in[0]` is from `depth` to `positions`.
inline bool require(const instruction& in, float* memory) {
  const floats low = splat(static_cast<float>(in.depth));
  const floats high = splat(static_cast<float>(in.positions));
  floats outside{};
  for (std::int64_t r = 0; r != in.count; ++r) {
    const floats* const row = row_at(memory, in.in[0][r]);
    for (std::int64_t v = 0; v != vectors_for(in.samples); ++v) {
      outside = clamp(row[v], low, high) == row[v] ? outside : splat(1);
    }
  }
  return lane_total(outside) == 0;
}
