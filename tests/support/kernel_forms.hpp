#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include <drover/kernels/forms.hpp>

// The kernels with AVX-512's sixteen lanes but none of its instructions, so that any machine tests
// that width. It needs -Wno-psabi.
namespace drover::detail::kernels::sixteen_lanes {

inline constexpr const char* form_name = "sixteen lanes";
using floats = float __attribute__((vector_size(64), aligned(64)));

inline floats multiply_add(floats a, floats b, floats c) noexcept { return (a * b) + c; }
inline floats clamp(floats x, floats low, floats high) noexcept {
  x = low > x ? low : x;
  return high < x ? high : x;
}
inline floats square_root(floats x) noexcept {
  for (int i = 0; i != 16; ++i) x[i] = __builtin_sqrtf(x[i]);
  return x;
}
inline floats rounded(floats x) noexcept {
  __asm__("" : "+m"(x));
  return x;
}
#include <drover/kernels/lanes/all.hpp>

namespace wide {
inline constexpr const char* form_name = "sixteen lanes, two vectors";
inline constexpr std::int64_t row_vectors = 2;
#include <drover/kernels/lanes/recurrent.hpp>
}  // namespace wide

}  // namespace drover::detail::kernels::sixteen_lanes

namespace support {

inline std::vector<const drover::detail::kernels::recurrent_form*> kernel_forms() {
  auto forms = drover::detail::kernels::supported_forms();
  forms.push_back(&drover::detail::kernels::sixteen_lanes::form);
  forms.push_back(&drover::detail::kernels::sixteen_lanes::wide::form);
  return forms;
}

}  // namespace support
