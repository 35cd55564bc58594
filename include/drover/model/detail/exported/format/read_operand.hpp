#pragma once

#include <complex>
#include <functional>
#include <limits>
#include <string>
#include <string_view>

#include <drover/model/detail/exported/format/graph.hpp>
#include <drover/model/detail/exported/format/json.hpp>

namespace drover::detail::exported {

/// What a name in the graph stands for, given whether it is a tensor's.
using name_resolver = std::function<item(const std::string&, bool)>;

inline double read_real(const json& value) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  if (value == "Infinity") return infinity;
  if (value == "-Infinity") return -infinity;
  if (value == "NaN") return std::numeric_limits<double>::quiet_NaN();
  return value.get<double>();
}

inline item read_item(std::string_view tag, const json& stated, const name_resolver& resolve) {
  using enum enumerator::family;
  const json* value = &stated;
  if (tag.starts_with("as_sym_") || tag == "as_optional_tensor") {
    const alternative inner(stated);
    tag = inner.tag;
    value = inner.value;
  }
  if (tag == "as_tensor") return resolve(name_of(value->at("name")), true);
  if (tag == "as_name") return resolve(name_of(*value), false);
  if (tag == "as_none") return {};
  if (tag == "as_bool") return value->get<bool>();
  if (tag == "as_int") return whole_of(*value);
  if (tag == "as_float") return read_real(*value);
  if (tag == "as_string") return text_of(*value);
  if (tag == "as_device") return own_device{};
  if (tag == "as_scalar_type") return enumerator{dtype, whole_of(*value)};
  if (tag == "as_layout") return enumerator{layout, whole_of(*value)};
  if (tag == "as_memory_format") return enumerator{memory_format, whole_of(*value)};
  if (tag == "as_complex") {
    return std::complex(read_real(value->at("real")), read_real(value->at("imag")));
  }
  fail("it has an argument of the kind ", excerpt(tag), ", which drover cannot pass to an ",
       "operator. Write that part of the model with ordinary tensor operations");
}

/// The tag of a list is the plural of its items'.
inline operand read_operand(const json& stated, const name_resolver& resolve) {
  const auto [tag, value] = alternative(stated);
  if (!tag.ends_with('s')) return {.items = {read_item(tag, *value, resolve)}};
  operand list{.is_list = true};
  for (const json& each : items_of(*value)) {
    list.items.push_back(read_item(tag.substr(0, tag.size() - 1), each, resolve));
  }
  return list;
}

}  // namespace drover::detail::exported
