#pragma once

// A node's arguments as the values that an operator's schema asks for.

#include <array>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include <ATen/ScalarOps.h>
#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>
#include <ATen/core/jit_type.h>

#include <drover/model/detail/exported/format/graph.hpp>
#include <drover/os/error.hpp>

namespace drover::detail::exported {

/// A file's numbers start at 1.
template <class Enum, std::size_t Count>
Enum numbered(const std::array<Enum, Count>& all, std::int64_t code, std::string_view remedy) {
  if (code < 1 || std::cmp_greater(code, Count)) fail("it has number ", code, " for a ", remedy);
  return all[static_cast<std::size_t>(code - 1)];
}

inline at::ScalarType scalar_type_of(enumerator type) {
  return numbered(std::array{at::kByte, at::kChar, at::kShort, at::kInt, at::kLong, at::kHalf,
                             at::kFloat, at::kDouble, at::kComplexHalf, at::kComplexFloat,
                             at::kComplexDouble, at::kBool, at::kBFloat16},
                  type.code, "dtype, such as float8 or uint16. Convert those tensors");
}

inline c10::IValue value_of(enumerator given) {
  if (given.of == enumerator::family::dtype) return scalar_type_of(given);
  if (given.of == enumerator::family::layout) {
    return numbered(std::array{at::kSparse, at::kSparseCsr, at::kSparseCsc, at::kSparseBsr,
                               at::kSparseBsc, at::kMkldnn, at::kStrided},
                    given.code, "layout. Use dense tensors");
  }
  using enum at::MemoryFormat;
  return numbered(std::array{Contiguous, ChannelsLast, ChannelsLast3d, Preserve}, given.code,
                  "memory format. Use contiguous tensors");
}

/// The values of one call of a graph, by their numbers.
struct frame {
  /// Empty when arguments are only tried out, and then each value has a stand-in.
  std::vector<c10::IValue> values{};
  at::Device device = at::kCPU;

  [[nodiscard]] c10::IValue operator[](const item& given) const {
    return std::visit(
        [this]<class T>(const T& each) -> c10::IValue {
          if constexpr (std::is_same_v<T, reference>) {
            if (!values.empty()) return values[each.value];
            return each.is_tensor ? c10::IValue(at::Tensor()) : c10::IValue(1);
          } else if constexpr (std::is_same_v<T, enumerator>) {
            return value_of(each);
          } else if constexpr (std::is_same_v<T, own_device>) {
            return device;
          } else if constexpr (std::is_same_v<T, std::complex<double>>) {
            return c10::complex<double>(each);
          } else if constexpr (std::is_same_v<T, std::monostate>) {
            return {};
          } else {
            return each;
          }
        },
        given);
  }
};

[[noreturn]] inline void fail_argument(const c10::Argument& formal) {
  fail("its argument ", formal.name(), " is no ", formal.type()->str());
}

/// Converts as Python's bindings do: 2 serves for 2.0, say, and for a tensor.
inline c10::IValue converted(c10::IValue value, const c10::Type& type,
                             const c10::Argument& formal) {
  using c10::TypeKind;
  const TypeKind kind = type.kind();
  if (kind == TypeKind::OptionalType) {
    return value.isNone() ? value : converted(std::move(value), *type.containedType(0), formal);
  }
  if (kind == TypeKind::TensorType) {
    if (value.isTensor()) return value;
    if (value.isNone()) return at::Tensor();
    if (value.isScalar()) return at::native::wrapped_scalar_tensor(value.toScalar());
  } else if (value.isScalar()) {
    if (kind == TypeKind::NumberType) return value;
    if (kind == TypeKind::FloatType) return value.toScalar().toDouble();
    if (kind == TypeKind::BoolType) return value.toScalar().toBool();
    if (kind == TypeKind::IntType && !value.isDouble()) return value.toScalar().toLong();
  } else if ((kind == TypeKind::StringType && value.isString()) ||
             (kind == TypeKind::DeviceObjType && value.isDevice())) {
    return value;
  }
  fail_argument(formal);
}

/// Throws `error` if `given` does not suit `formal`.
inline c10::IValue argument_value(const operand& given, const c10::Argument& formal,
                                  const frame& from) {
  const c10::Type* type = formal.type().get();
  if (type->kind() == c10::TypeKind::OptionalType) {
    if (given.as<std::monostate>() != nullptr) return {};
    type = type->containedType(0).get();
  }
  if (type->kind() != c10::TypeKind::ListType) {
    if (given.is_list) fail_argument(formal);
    return converted(from[given.items.front()], *type, formal);
  }
  if (!given.is_list && !formal.N()) fail_argument(formal);
  const c10::TypePtr element = type->containedType(0);
  c10::impl::GenericList list(element);
  for (const item& each : given.items) list.push_back(converted(from[each], *element, formal));
  // One number serves for each dimension, as in kernel_size=3.
  if (!given.is_list) list.resize(static_cast<std::size_t>(*formal.N()), list.get(0));
  return list;
}

}  // namespace drover::detail::exported
