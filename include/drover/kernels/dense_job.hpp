#pragma once

// What the kernels of a stack are asked to do, on plain pointers. Each member's numbers come from
// its own alone, by sums whose order depends only on one member's shape.

#include <cstdint>

namespace drover::detail::kernels {

/// A matrix for each member. Strides count floats, and may be zero.
struct strided_matrices {
  const float* data = nullptr;
  std::int64_t member_stride = 0;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;
};

/// A linear layer for each member. All its arrays are contiguous.
struct dense_layer {
  std::int64_t inputs = 0;
  std::int64_t outputs = 0;
  bool rectified = false;             ///< whether a ReLU follows
  const float* weights = nullptr;     ///< [members, outputs, inputs]
  const float* bias = nullptr;        ///< [members, outputs], or null
  float* weight_gradients = nullptr;  ///< null if they are not wanted
  float* bias_gradients = nullptr;    ///< likewise
};

/// The floats from one row of the kernel's own matrices to the next: whole vectors of any form, and
/// no multiple of 512 bytes, at which a column would fill only a few sets of the cache.
[[gnu::always_inline]] constexpr std::int64_t row_pitch(std::int64_t columns) noexcept {
  const std::int64_t whole = (columns + 15) / 16 * 16;
  return whole % 128 == 0 ? whole + 16 : whole;
}

/// Layers in a row. A member goes through all of them before the next begins, so what passes
/// between them stays in the cache.
struct dense_job {
  const dense_layer* layers = nullptr;
  std::int64_t depth = 0;
  std::int64_t rows = 0;
  strided_matrices input{};
  /// [members, rows, outputs]. The backward pass reads it only if the last layer is rectified.
  float* output = nullptr;
  /// For each member, `rows * row_pitch(outputs)` floats of each layer but the last. Null if no
  /// pass goes back.
  float* tape = nullptr;
  strided_matrices output_gradients{};
  float* input_gradients = nullptr;  ///< [members, rows, inputs]; null if they are not wanted
};

/// One member's step of SGD, Adam or AdamW:
///
///     g = gradient + decay * weight
///     first = first_keep * first + first_add * g
///     second = second_keep * second + second_add * g * g
///     SGD:  weight -= rate * first + gradient_rate * g
///     Adam: weight = shrink * weight - rate * first / (root_scale * sqrt(second) + eps)
struct update_rule {
  double decay = 0;
  double first_keep = 0;
  double first_add = 1;
  double rate = 0;
  double gradient_rate = 0;
  double second_keep = 0;
  double second_add = 0;
  double shrink = 1;
  double root_scale = 1;
  double eps = 0;
};

/// Its arrays are contiguous, [members, count].
struct update_job {
  const update_rule* rules = nullptr;  ///< one for each member
  std::int64_t count = 0;
  float* weights = nullptr;
  const float* gradients = nullptr;
  float* first = nullptr;
  float* second = nullptr;  ///< null for SGD
};

/// The kernels for one instruction set. Each does members `first` to `last`.
struct dense_form {
  const char* name;
  void (*forward)(const dense_job&, std::int64_t first, std::int64_t last);
  void (*backward)(const dense_job&, std::int64_t first, std::int64_t last);
  void (*update)(const update_job&, std::int64_t first, std::int64_t last);
  /// For clipping: the sum of the squares of `count` floats, and their product with a factor.
  double (*squares)(const float*, std::int64_t count);
  void (*scale)(float*, std::int64_t count, float factor);
};

}  // namespace drover::detail::kernels
