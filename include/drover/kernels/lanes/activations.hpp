// Part of all.hpp: the logistic function and tanh, to a few units in the last place of the
// result however small it is. Both saturate exactly, and pass a NaN on.

/// 2^t as `scale * (even + odd) / (even - odd)`. Leaving it as a fraction lets each function do
/// with one division.
struct power_of_two {
  floats scale;
  floats even;
  floats odd;
};

/// For `t = x * factor`, from -126 to 128, where the scale is infinite.
[[gnu::always_inline]] inline power_of_two two_to(floats x, float factor) noexcept {
  // A sum with this has no fraction bits, and its last eight are the exponent field of 2^round(t).
  constexpr float shifter = 0x1.8p23F + 127;
  const floats shifted = multiply_add(x, splat(factor), splat(shifter));
  const floats r = multiply_add(x, splat(factor), shifter - shifted);
  // The series of r coth(r ln(2) / 2).
  const floats square = r * r;
  const floats tail = multiply_add(square, splat(-9.25068478e-4F), splat(0.115524530F));
  return {.scale = reinterpret_cast<floats>(reinterpret_cast<bits>(shifted) << 23U),
          .even = multiply_add(square, tail, splat(2.88539008F)),
          .odd = r};
}

inline constexpr float log2_e = std::numbers::log2e_v<float>;

[[gnu::always_inline]] inline floats logistic(floats x) noexcept {
  const power_of_two e = two_to(clamp(x, splat(-88.7F), splat(32)), -log2_e);
  const floats below = e.even - e.odd;
  return below / multiply_add(e.scale, e.even + e.odd, below);
}

/// Near zero the scale is 1, and nothing cancels.
[[gnu::always_inline]] inline floats tanh(floats x) noexcept {
  const power_of_two e = two_to(clamp(x, splat(-12), splat(12)), 2 * log2_e);
  const floats less = e.scale - 1;
  const floats more = e.scale + 1;
  return multiply_add(less, e.even, more * e.odd) / multiply_add(more, e.even, less * e.odd);
}

/// The derivatives, from the functions' values.
[[gnu::always_inline]] inline floats logistic_slope(floats y) noexcept { return y * (1 - y); }
[[gnu::always_inline]] inline floats tanh_slope(floats y) noexcept {
  return multiply_add(-y, y, splat(1));
}
