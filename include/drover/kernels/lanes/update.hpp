// Part of dense.hpp: a step of an optimiser, in one pass over each member's weights.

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

inline void update(const update_job& job, std::int64_t first, std::int64_t last) {
  const bool adaptive = job.second != nullptr;
  const std::int64_t whole = job.count / lanes * lanes;
  for (std::int64_t member = first; member != last; ++member) {
    const std::int64_t start = member * job.count;
    const update_job own{.weights = job.weights + start,
                         .gradients = job.gradients + start,
                         .first = job.first + start,
                         .second = adaptive ? job.second + start : nullptr};
    update_vectors(job.rules[member], own, whole);
    if (whole == job.count) continue;
    float rest[4][lanes]{};
    for (std::int64_t i = whole; i != job.count; ++i) {
      rest[0][i - whole] = own.weights[i];
      rest[1][i - whole] = own.gradients[i];
      rest[2][i - whole] = own.first[i];
      if (adaptive) rest[3][i - whole] = own.second[i];
    }
    update_vectors(job.rules[member],
                   {.weights = rest[0],
                    .gradients = rest[1],
                    .first = rest[2],
                    .second = adaptive ? rest[3] : nullptr},
                   lanes);
    for (std::int64_t i = whole; i != job.count; ++i) {
      own.weights[i] = rest[0][i - whole];
      own.first[i] = rest[2][i - whole];
      if (adaptive) own.second[i] = rest[3][i - whole];
    }
  }
}

inline double squares(const float* values, std::int64_t count) {
  constexpr std::int64_t piece = 1024;
  double total = 0;
  for (std::int64_t i = 0; i < count; i += piece)
    total += dot(values + i, values + i, smaller(piece, count - i));
  return total;
}

inline void scale(float* values, std::int64_t count, float factor) {
  std::int64_t i = 0;
  for (; i + lanes <= count; i += lanes) store(load(values + i) * factor, values + i);
  for (; i != count; ++i) values[i] *= factor;
}
