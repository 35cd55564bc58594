#pragma once

// Python's arithmetic, as an exported model uses it on sizes.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <map>
#include <string_view>
#include <variant>

#include <drover/os/error.hpp>

namespace drover::detail::exported {

using number = std::variant<bool, std::int64_t, double>;

/// A function of one or two numbers. With one, it ignores its second argument.
struct arithmetic {
  int arity = 2;
  number (*apply)(number, number) = nullptr;
};

inline double as_real(number value) {
  return std::visit([](auto each) { return static_cast<double>(each); }, value);
}

[[noreturn]] inline void fail_arithmetic() {
  fail("the model's arithmetic on sizes overflows or divides by zero; check its inputs' shapes");
}

/// Rounds towards zero.
inline std::int64_t as_whole(number value) {
  if (const auto* whole = std::get_if<std::int64_t>(&value)) return *whole;
  const double real = as_real(value);
  if (std::isnan(real) || std::abs(real) >= 0x1p63) fail_arithmetic();
  return static_cast<std::int64_t>(real);
}

inline bool is_true(number value) { return as_real(value) != 0; }

namespace python {

inline bool any_real(number a, number b) {
  return std::holds_alternative<double>(a) || std::holds_alternative<double>(b);
}

inline number add(number a, number b) {
  if (any_real(a, b)) return as_real(a) + as_real(b);
  std::int64_t sum = 0;
  if (__builtin_add_overflow(as_whole(a), as_whole(b), &sum)) fail_arithmetic();
  return sum;
}

inline number multiply(number a, number b) {
  if (any_real(a, b)) return as_real(a) * as_real(b);
  std::int64_t product = 0;
  if (__builtin_mul_overflow(as_whole(a), as_whole(b), &product)) fail_arithmetic();
  return product;
}

inline number negate(number a, number /*unused*/ = {}) { return multiply(a, std::int64_t{-1}); }
inline number subtract(number a, number b) { return add(a, negate(b)); }

inline number divide(number a, number b) {
  if (!is_true(b)) fail_arithmetic();
  return as_real(a) / as_real(b);
}

/// It has the sign of `b`.
inline number modulo(number a, number b) {
  if (!is_true(b)) fail_arithmetic();
  const auto signed_like = [](auto rest, auto divisor) {
    return rest != 0 && (rest < 0) != (divisor < 0) ? rest + divisor : rest;
  };
  if (any_real(a, b)) return signed_like(std::fmod(as_real(a), as_real(b)), as_real(b));
  return as_whole(b) == -1 ? 0 : signed_like(as_whole(a) % as_whole(b), as_whole(b));
}

inline number floor_divide(number a, number b) {
  const number multiple = subtract(a, modulo(a, b));
  if (any_real(a, b)) return std::round(as_real(multiple) / as_real(b));
  return as_whole(b) == -1 ? negate(a) : as_whole(multiple) / as_whole(b);
}

inline number power(number a, number b) {
  if (any_real(a, b) || as_whole(b) < 0) return std::pow(as_real(a), as_real(b));
  // Only -1, 0 and 1 outlast 64 factors, and for them only the parity of the count matters.
  const std::int64_t factors = std::min(as_whole(b), 64 + (as_whole(b) % 2));
  number result = std::int64_t{1};
  for (std::int64_t i = 0; i != factors; ++i) result = multiply(result, a);
  return result;
}

/// `Function` on two reals, or else on two whole numbers.
template <class Function>
number promoted(number a, number b) {
  if (any_real(a, b)) return Function{}(as_real(a), as_real(b));
  return Function{}(as_whole(a), as_whole(b));
}

template <class Function>
number bitwise(number a, number b) {
  const std::int64_t bits = Function{}(as_whole(a), as_whole(b));
  if (std::holds_alternative<bool>(a) && std::holds_alternative<bool>(b)) return bits != 0;
  return bits;
}

inline number shift_left(number a, number b) { return multiply(a, power(std::int64_t{2}, b)); }
inline number shift_right(number a, number b) { return floor_divide(a, power(std::int64_t{2}, b)); }

inline number larger(number a, number b) { return promoted<decltype(std::ranges::max)>(a, b); }
inline number smaller(number a, number b) { return promoted<decltype(std::ranges::min)>(a, b); }
inline number same(number a, number /*unused*/) { return a; }
inline number whole(number a, number /*unused*/) { return as_whole(a); }

}  // namespace python

/// The function that Python, PyTorch or SymPy calls `name`, with or without its module; or null.
inline const arithmetic* find_arithmetic(std::string_view name) {
  using namespace python;
  static const std::map<std::string_view, arithmetic> all{
      {"add", {2, add}},
      {"sub", {2, subtract}},
      {"mul", {2, multiply}},
      {"truediv", {2, divide}},
      {"floordiv", {2, floor_divide}},
      {"mod", {2, modulo}},
      {"pow", {2, power}},
      {"neg", {1, negate}},
      {"pos", {1, same}},
      {"eq", {2, promoted<std::equal_to<>>}},
      {"ne", {2, promoted<std::not_equal_to<>>}},
      {"lt", {2, promoted<std::less<>>}},
      {"le", {2, promoted<std::less_equal<>>}},
      {"gt", {2, promoted<std::greater<>>}},
      {"ge", {2, promoted<std::greater_equal<>>}},
      {"and_", {2, bitwise<std::bit_and<>>}},
      {"or_", {2, bitwise<std::bit_or<>>}},
      {"xor", {2, bitwise<std::bit_xor<>>}},
      {"lshift", {2, shift_left}},
      {"rshift", {2, shift_right}},
      {"not", {1, [](number a, number) -> number { return !is_true(a); }}},
      {"max", {2, larger}},
      {"min", {2, smaller}},
      {"abs", {1, [](number a, number) { return larger(a, negate(a)); }}},
      {"int", {1, whole}},
      {"trunc", {1, whole}},
      {"floor", {1, [](number a, number) -> number { return as_whole(std::floor(as_real(a))); }}},
      {"ceil", {1, [](number a, number) -> number { return as_whole(std::ceil(as_real(a))); }}},
      {"float", {1, [](number a, number) -> number { return as_real(a); }}},
      {"sqrt", {1, [](number a, number) -> number { return std::sqrt(as_real(a)); }}},
      {"Integer", {1, whole}},
      {"Add", {2, add}},
      {"Mul", {2, multiply}},
      {"Pow", {2, power}},
      {"FloorDiv", {2, floor_divide}}};
  for (const std::string_view prefix : {"_operator.", "math.", "torch.sym_", "torch._sym_"}) {
    if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
  }
  const auto found = all.find(name);
  return found == all.end() ? nullptr : &found->second;
}

}  // namespace drover::detail::exported
