#pragma once

// An optimiser's step, on plain pointers.

#include <cstdint>

namespace drover::detail::kernels {

/// One step of SGD, Adam or AdamW:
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

/// Each of its arrays has `count` floats.
struct update_job {
  std::int64_t count = 0;
  float* weights = nullptr;
  const float* gradients = nullptr;
  float* first = nullptr;
  float* second = nullptr;  ///< null for SGD
};

/// The kernels for one instruction set.
struct update_form {
  void (*update)(const update_rule&, const update_job&);
  /// For clipping: the sum of the squares of `count` floats, and their product with a factor.
  double (*squares)(const float*, std::int64_t count);
  void (*scale)(float*, std::int64_t count, float factor);
};

}  // namespace drover::detail::kernels
