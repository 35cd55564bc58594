// Part of program.hpp: functions of elements. Each gives its value, and the gradients of its
// arguments from `g`, that of its value. The compiler keeps only the part that a kernel needs.

struct given {
  floats a;  ///< for the gradient of a word that keeps its result, that
  floats b;
  floats c;
  floats g;
};

struct gives {
  floats value;
  floats to_a{};
  floats to_b{};
};

inline constexpr float infinity = __builtin_inff();

[[gnu::always_inline]] inline floats magnitude(floats x) noexcept {
  return reinterpret_cast<floats>(reinterpret_cast<bits>(x) & 0x7fffffffU);
}

[[gnu::always_inline]] inline power_of_two e_to(floats x) noexcept {
  return two_to(clamp(x, splat(-87.3F), splat(88.7F)), log2_e);
}

[[gnu::always_inline]] inline floats exponential(floats x) noexcept {
  const power_of_two e = e_to(x);
  return x < -87.3F ? floats{} : e.scale * ((e.even + e.odd) / (e.even - e.odd));
}

/// With x = m * 2^n and m near 1, by the series of 2 atanh((m - 1) / (m + 1)).
[[gnu::always_inline]] inline floats logarithm(floats x) noexcept {
  constexpr std::int32_t root_of_half = 0x3f3504f3;
  const wholes n = reinterpret_cast<wholes>(reinterpret_cast<bits>(x) - root_of_half) >> 23;
  const auto m =
      reinterpret_cast<floats>(reinterpret_cast<bits>(x) - (reinterpret_cast<bits>(n) << 23U));
  const floats s = (m - 1) / (m + 1);
  const floats t = s * s;
  floats series = multiply_add(t, splat(2.0F / 9), splat(2.0F / 7));
  series = multiply_add(t, multiply_add(t, series, splat(2.0F / 5)), splat(2.0F / 3));
  floats result =
      multiply_add(__builtin_convertvector(n, floats), splat(std::numbers::ln2_v<float>),
                   s * multiply_add(t, series, splat(2)));
  result = x < infinity ? result : x;
  result = x == 0 ? splat(-infinity) : result;
  return x < 0 ? splat(__builtin_nanf("")) : result;
}

/// For functions that are too rare to have a vector form.
template <float (*Function)(float)>
[[gnu::always_inline]] inline floats by_lane(floats x) noexcept {
  for (std::int64_t l = 0; l != lanes; ++l) x[l] = Function(x[l]);
  return x;
}

/// As LibTorch's, it lets a NaN through.
[[gnu::always_inline]] inline gives relu(const given& x) noexcept {
  return {x.a < 0 ? floats{} : x.a, x.a <= 0 ? floats{} : x.g};
}

/// It reaches 1 where LibTorch's does, which matters to a logarithm of the rest.
[[gnu::always_inline]] inline gives sigmoid(const given& x) noexcept {
  return {1 / (1 + exponential(-x.a)), x.g * logistic_slope(x.a)};
}

[[gnu::always_inline]] inline gives hyperbolic_tangent(const given& x) noexcept {
  return {tanh(x.a), x.g * tanh_slope(x.a)};
}

/// The normal distribution's tail is formula 26.2.17 of Abramowitz and Stegun, which is within
/// 1e-7.
[[gnu::always_inline]] inline gives gelu(const given& x) noexcept {
  const floats density = 0.39894228F * exponential(-0.5F * x.a * x.a);
  const floats t = 1 / multiply_add(magnitude(x.a), splat(0.2316419F), splat(1));
  floats series = multiply_add(t, splat(1.330274429F), splat(-1.821255978F));
  series = multiply_add(t, multiply_add(t, series, splat(1.781477937F)), splat(-0.356563782F));
  const floats tail = density * t * multiply_add(t, series, splat(0.319381530F));
  const floats below = x.a < 0 ? tail : 1 - tail;
  return {x.a * below, x.g * multiply_add(x.a, density, below)};
}

[[gnu::always_inline]] inline gives exp(const given& x) noexcept {
  return {exponential(x.a), x.g * x.a};
}

[[gnu::always_inline]] inline gives expm1(const given& x) noexcept {
  const power_of_two e = e_to(x.a);
  const floats near = multiply_add(e.scale - 1, e.even, (e.scale + 1) * e.odd) / (e.even - e.odd);
  return {x.a > 20 ? exponential(x.a) : near, x.g * exponential(x.a)};
}

[[gnu::always_inline]] inline gives log(const given& x) noexcept {
  return {logarithm(x.a), x.g / x.a};
}

/// The ratio makes up for what the sum has rounded away.
[[gnu::always_inline]] inline gives log1p(const given& x) noexcept {
  const floats sum = 1 + x.a;
  const floats value = logarithm(sum) * (sum < 0x1p24F ? x.a / (sum - 1) : splat(1));
  return {sum == 1 ? x.a : value, x.g / sum};
}

[[gnu::always_inline]] inline gives sqrt(const given& x) noexcept {
  return {square_root(x.a), x.g / (2 * x.a)};
}

[[gnu::always_inline]] inline gives square(const given& x) noexcept {
  return {x.a * x.a, x.g * (2 * x.a)};
}

[[gnu::always_inline]] inline gives abs(const given& x) noexcept {
  const floats sign = (x.a > 0 ? splat(1) : floats{}) - (x.a < 0 ? splat(1) : floats{});
  return {magnitude(x.a), x.g * sign};
}

[[gnu::always_inline]] inline gives sin(const given& x) noexcept {
  return {by_lane<::sinf>(x.a), x.g * by_lane<::cosf>(x.a)};
}

[[gnu::always_inline]] inline gives cos(const given& x) noexcept {
  return {by_lane<::cosf>(x.a), -x.g * by_lane<::sinf>(x.a)};
}

/// The exponent is not 0, and has no gradient.
[[gnu::always_inline]] inline gives pow(const given& x) noexcept {
  gives all{};
  for (std::int64_t l = 0; l != lanes; ++l) {
    all.value[l] = ::powf(x.a[l], x.b[l]);
    all.to_a[l] = x.g[l] * (x.b[l] * ::powf(x.a[l], x.b[l] - 1));
  }
  return all;
}

[[gnu::always_inline]] inline gives multiply(const given& x) noexcept {
  return {x.a * x.b, x.g * x.b, x.g * x.a};
}

[[gnu::always_inline]] inline gives divide(const given& x) noexcept {
  return {x.a / x.b, x.g / x.b, -x.g * (x.a / x.b / x.b)};
}

/// `a`, unless `b` is larger or a NaN. That one gets the gradient.
[[gnu::always_inline]] inline gives first_largest(const given& x) noexcept {
  const floats order = x.b <= infinity ? x.a : splat(-infinity);
  const floats later = x.b <= infinity ? x.b : floats{};
  return {order < later ? x.b : x.a, order < later ? floats{} : x.g,
          order < later ? x.g : floats{}};
}

/// Equals share the gradient.
[[gnu::always_inline]] inline gives maximum(const given& x) noexcept {
  const floats share = x.a == x.b ? x.g / 2 : x.g;
  return {first_largest(x).value, x.a < x.b ? floats{} : share, x.a > x.b ? floats{} : share};
}

[[gnu::always_inline]] inline gives second_learns(const given& x) noexcept {
  return {x.a, floats{}, x.g};
}

[[gnu::always_inline]] inline gives less(const given& x) noexcept {
  return {x.a < x.b ? splat(1) : floats{}};
}

[[gnu::always_inline]] inline gives less_or_equal(const given& x) noexcept {
  return {x.a <= x.b ? splat(1) : floats{}};
}

[[gnu::always_inline]] inline gives equal(const given& x) noexcept {
  return {x.a == x.b ? splat(1) : floats{}};
}

/// `a` where `c` is not 0, and elsewhere `b`.
[[gnu::always_inline]] inline gives choose(const given& x) noexcept {
  return {x.c == 0 ? x.b : x.a, x.c == 0 ? floats{} : x.g, x.c == 0 ? x.g : floats{}};
}

template <gives (*Function)(const given&) noexcept, floats gives::* Part>
bool map(const instruction& in, float* memory) {
  const std::int64_t vectors = vectors_for(in.samples);
  for (std::int64_t r = 0; r != in.count; ++r) {
    const floats* const a = row_at(memory, in.in[0][r]);
    const floats* const b = row_at(memory, in.in[1][r]);
    const floats* const c = row_at(memory, in.in[2][r]);
    const floats* const g = row_at(memory, in.in[3][r]);
    floats* const out = row_at(memory, in.out[r]);
#pragma GCC unroll 2
    for (std::int64_t v = 0; v != vectors; ++v) out[v] = Function({a[v], b[v], c[v], g[v]}).*Part;
  }
  return true;
}

template <gives (*Function)(const given&) noexcept>
bool map_with_slope(const instruction& in, float* memory) {
  const std::int64_t vectors = vectors_for(in.samples);
  for (std::int64_t r = 0; r != in.count; ++r) {
    const floats* const a = row_at(memory, in.in[0][r]);
    floats* const values = row_at(memory, in.out[r]);
    floats* const slopes = row_at(memory, in.out[in.count + r]);
#pragma GCC unroll 2
    for (std::int64_t v = 0; v != vectors; ++v) {
      const gives found = Function({a[v], a[v], a[v], splat(1)});
      values[v] = found.value;
      slopes[v] = found.to_a;
    }
  }
  return true;
}

/// The word of a function whose first `Gradients` arguments have one.
template <gives (*Function)(const given&) noexcept, int Gradients,
          keeping Keeps = keeping::argument>
consteval word function(const char* name) {
  word made{.name = name, .forward = map<Function, &gives::value>, .keeps = Keeps};
  if constexpr (Keeps == keeping::slope) {
    made.backward[0] = map_with_slope<Function>;
  } else if constexpr (Gradients > 0) {
    made.backward[0] = map<Function, &gives::to_a>;
  }
  if constexpr (Gradients > 1) made.backward[1] = map<Function, &gives::to_b>;
  return made;
}
