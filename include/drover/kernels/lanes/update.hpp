// Part of all.hpp: a step of an optimiser, in one pass over the weights.

namespace optimiser {

/// `count` is a multiple of the lanes.
inline void update_vectors(const update_rule& rule, const update_job& at,
                           std::int64_t count) noexcept {
  const floats decay = splat(static_cast<float>(rule.decay));
  const floats first_keep = splat(static_cast<float>(rule.first_keep));
  const floats first_add = splat(static_cast<float>(rule.first_add));
  const floats rate = splat(static_cast<float>(rule.rate));
  const floats gradient_rate = splat(static_cast<float>(rule.gradient_rate));
  const floats second_keep = splat(static_cast<float>(rule.second_keep));
  const floats second_add = splat(static_cast<float>(rule.second_add));
  const floats shrink = splat(static_cast<float>(rule.shrink));
  const floats root_scale = splat(static_cast<float>(rule.root_scale));
  const floats eps = splat(static_cast<float>(rule.eps));
  for (std::int64_t i = 0; i != count; i += lanes) {
    const floats weight = load(at.weights + i);
    const floats g = multiply_add(decay, weight, load(at.gradients + i));
    const floats first = multiply_add(first_keep, load(at.first + i), first_add * g);
    store(first, at.first + i);
    if (at.second == nullptr) {
      store(weight - multiply_add(rate, first, gradient_rate * g), at.weights + i);
      continue;
    }
    const floats second = multiply_add(second_keep, load(at.second + i), second_add * g * g);
    store(second, at.second + i);
    const floats step = rate * first / multiply_add(root_scale, square_root(second), eps);
    store(multiply_add(shrink, weight, -step), at.weights + i);
  }
}

inline void update(const update_rule& rule, const update_job& job) {
  const bool adaptive = job.second != nullptr;
  const std::int64_t whole = job.count / lanes * lanes;
  update_vectors(rule, job, whole);
  if (whole == job.count) return;
  float rest[4][lanes]{};
  for (std::int64_t i = whole; i != job.count; ++i) {
    rest[0][i - whole] = job.weights[i];
    rest[1][i - whole] = job.gradients[i];
    rest[2][i - whole] = job.first[i];
    if (adaptive) rest[3][i - whole] = job.second[i];
  }
  update_vectors(rule,
                 {.weights = rest[0],
                  .gradients = rest[1],
                  .first = rest[2],
                  .second = adaptive ? rest[3] : nullptr},
                 lanes);
  for (std::int64_t i = whole; i != job.count; ++i) {
    job.weights[i] = rest[0][i - whole];
    job.first[i] = rest[2][i - whole];
    if (adaptive) job.second[i] = rest[3][i - whole];
  }
}

inline double squares(const float* values, std::int64_t count) {
  constexpr std::int64_t piece = 1024;  // after which a float's sum would lose too much
  double total = 0;
  std::int64_t i = 0;
  while (i + lanes <= count) {
    floats sums{};
    for (const std::int64_t end = smaller(i + piece, count); i + lanes <= end; i += lanes) {
      sums = multiply_add(load(values + i), load(values + i), sums);
    }
    for (std::int64_t l = 0; l != lanes; ++l) total += sums[l];
  }
  for (; i != count; ++i) total += values[i] * values[i];
  return total;
}

inline void scale(float* values, std::int64_t count, float factor) {
  std::int64_t i = 0;
  for (; i + lanes <= count; i += lanes) store(load(values + i) * factor, values + i);
  for (; i != count; ++i) values[i] *= factor;
}

inline constexpr update_form form{.update = update, .squares = squares, .scale = scale};

}  // namespace optimiser
