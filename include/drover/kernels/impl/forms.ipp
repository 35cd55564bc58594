#pragma once

// Compiles the kernels for each instruction set, whatever the program's own options are.
//
// Each form has all its functions inside the target's pragma. The shorter way, one template that is
// inlined into a function for each target, makes Clang refuse wide vectors as arguments and GCC 15
// compare them lane by lane.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <new>
#include <numbers>
#include <type_traits>
#include <vector>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include <drover/kernels/forms.hpp>

// The arithmetic is done as it is written, even under -ffast-math.
#ifdef __clang__
#pragma float_control(precise, on, push)
#pragma clang fp contract(off)
#else
#pragma GCC push_options
#pragma GCC optimize("O2", "no-fast-math", "fp-contract=off", "no-tree-loop-distribute-patterns")
#endif

// NOLINTBEGIN(readability-duplicate-include)
namespace drover::detail::kernels {

namespace portable {
inline constexpr const char* form_name = "portable";
using floats = float __attribute__((vector_size(16)));

[[gnu::always_inline]] inline floats multiply_add(floats a, floats b, floats c) noexcept {
  return (a * b) + c;
}
/// Leaves a NaN as it is.
[[gnu::always_inline]] inline floats clamp(floats x, floats low, floats high) noexcept {
  x = low > x ? low : x;
  return high < x ? high : x;
}
[[gnu::always_inline]] inline floats square_root(floats x) noexcept {
  for (int i = 0; i != 4; ++i) x[i] = __builtin_sqrtf(x[i]);
  return x;
}
/// Hides where a value came from, at no cost, so that the product that made it is not fused into a
/// later sum. Clang's -ffp-contract=fast overrides its pragma.
[[gnu::always_inline]] inline floats rounded(floats x) noexcept {
#if defined(__x86_64__)
  __asm__("" : "+x"(x));
#elif defined(__aarch64__)
  __asm__("" : "+w"(x));
#else
  __asm__("" : "+m"(x));
#endif
  return x;
}
#include <drover/kernels/lanes/all.hpp>
}  // namespace portable

#ifdef __x86_64__

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx2,fma")
#endif
namespace avx2 {
inline constexpr const char* form_name = "AVX2";
using floats = float __attribute__((vector_size(32)));

[[gnu::always_inline]] inline floats multiply_add(floats a, floats b, floats c) noexcept {
  return _mm256_fmadd_ps(a, b, c);
}
[[gnu::always_inline]] inline floats clamp(floats x, floats low, floats high) noexcept {
  return _mm256_min_ps(high, _mm256_max_ps(low, x));
}
[[gnu::always_inline]] inline floats square_root(floats x) noexcept { return _mm256_sqrt_ps(x); }
[[gnu::always_inline]] inline floats rounded(floats x) noexcept {
  __asm__("" : "+x"(x));
  return x;
}
#include <drover/kernels/lanes/all.hpp>

// Each weight that a product loads serves four vectors. With one, AVX2 waits for its loads.
namespace wide {
inline constexpr const char* form_name = "AVX2, four vectors";
inline constexpr std::int64_t row_vectors = 4;
#include <drover/kernels/lanes/recurrent.hpp>
}  // namespace wide
}  // namespace avx2
#ifdef __clang__
#pragma clang attribute pop
#pragma clang attribute push(__attribute__((target("avx512f,fma"))), apply_to = function)
#else
#pragma GCC pop_options
#pragma GCC push_options
#pragma GCC target("avx512f,fma")
#endif
namespace avx512 {
inline constexpr const char* form_name = "AVX-512";
using floats = float __attribute__((vector_size(64)));

[[gnu::always_inline]] inline floats multiply_add(floats a, floats b, floats c) noexcept {
  return _mm512_fmadd_ps(a, b, c);
}
/// With a mask of all lanes: the plain calls make GCC 12 warn of an uninitialised value.
[[gnu::always_inline]] inline floats clamp(floats x, floats low, floats high) noexcept {
  return _mm512_maskz_min_ps(0xffff, high, _mm512_maskz_max_ps(0xffff, low, x));
}
[[gnu::always_inline]] inline floats square_root(floats x) noexcept {
  return _mm512_maskz_sqrt_ps(0xffff, x);
}
[[gnu::always_inline]] inline floats rounded(floats x) noexcept {
  __asm__("" : "+v"(x));
  return x;
}
#include <drover/kernels/lanes/all.hpp>

// Four would be no faster, and would leave half as many blocks to share among threads.
namespace wide {
inline constexpr const char* form_name = "AVX-512, two vectors";
inline constexpr std::int64_t row_vectors = 2;
#include <drover/kernels/lanes/recurrent.hpp>
}  // namespace wide
}  // namespace avx512
#ifdef __clang__
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

#endif  // __x86_64__

}  // namespace drover::detail::kernels
// NOLINTEND(readability-duplicate-include)

#ifdef __clang__
#pragma float_control(pop)
#else
#pragma GCC pop_options
#endif

namespace drover::detail::kernels {

#ifndef __x86_64__
namespace avx2 = portable;
namespace avx512 = portable;
#endif

/// Those of a kernel's forms that this processor runs.
template <class Form>
std::vector<const Form*> supported([[maybe_unused]] const Form& for_avx512,
                                   [[maybe_unused]] const Form& for_avx2, const Form& for_any) {
  std::vector<const Form*> forms;
#ifdef __x86_64__
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx512f")) forms.push_back(&for_avx512);
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) forms.push_back(&for_avx2);
#endif
  forms.push_back(&for_any);
  return forms;
}

std::vector<const recurrent_form*> supported_forms() {
  std::vector<const recurrent_form*> forms = supported(avx512::form, avx2::form, portable::form);
  for (std::size_t i = 0, count = forms.size(); i != count; ++i) {
    if (const auto* const wide = widened(forms[i]); wide != forms[i]) forms.push_back(wide);
  }
  return forms;
}

const recurrent_form* widened(const recurrent_form* form) noexcept {
#ifdef __x86_64__
  if (form == &avx512::form) return &avx512::wide::form;
  if (form == &avx2::form) return &avx2::wide::form;
#endif
  return form;
}

std::vector<const update_form*> supported_update_forms() {
  return supported(avx512::optimiser::form, avx2::optimiser::form, portable::optimiser::form);
}

std::vector<const program_form*> supported_program_forms() {
  return supported(avx512::program::form, avx2::program::form, portable::program::form);
}

std::vector<const noise_form*> supported_noise_forms() {
  return supported(avx512::noise::form, avx2::noise::form, portable::noise::form);
}

#if defined(__clang__) && !defined(__OPTIMIZE__)
const recurrent_form* fastest_form() { return nullptr; }
const update_form* fastest_update_form() { return nullptr; }
const program_form* fastest_program_form() { return nullptr; }
#else
const recurrent_form* fastest_form() { return supported_forms().front(); }
const update_form* fastest_update_form() { return supported_update_forms().front(); }
const program_form* fastest_program_form() { return supported_program_forms().front(); }
#endif

}  // namespace drover::detail::kernels
