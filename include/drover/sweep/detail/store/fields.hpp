#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <drover/os/text.hpp>
#include <drover/sweep/detail/store/encode.hpp>
#include <drover/sweep/detail/store/value_names.hpp>

// A recorded value as people see it: a list of fields, with names in place of the numbers of enums
// and variants. Whatever does not match its names is shown as it was recorded.
namespace drover::detail::trials {

using flat_fields = std::vector<std::pair<std::string, json>>;

/// Whether the items of a list get fields of their own, beside that of the whole list.
enum class list_items : bool { together, also_apart };

/// How `encode` writes a string that is not UTF-8.
inline bool is_hex_string(const json& value) {
  return value.is_object() && value.size() == 1 && value.begin().key() == "hex" &&
         value.front().is_string();
}

inline const value_names& no_names() {
  static const value_names none;
  return none;
}

inline const value_names& field_names(const value_names& names, const std::string& field) {
  const auto found = std::ranges::find(names.parts, field, &value_names::name);
  const bool known = names.of == value_names::form::structure && found != names.parts.end();
  return known ? *found : no_names();
}

inline const value_names& item_names(const value_names& names, std::size_t index) {
  if (names.of == value_names::form::list) return names.parts.front();
  const bool known = names.of == value_names::form::tuple && index < names.parts.size();
  return known ? names.parts[index] : no_names();
}

/// The alternative that `value` holds; null unless it is a variant.
inline const value_names* alternative_in(const json& value, const value_names& names) {
  const bool sound = names.of == value_names::form::variant && value.is_array() &&
                     value.size() == 2 && value[0].is_number_unsigned() &&
                     value[0].get<std::size_t>() < names.parts.size();
  return sound ? &names.parts[value[0].get<std::size_t>()] : nullptr;
}

/// Alternatives that share a name are told apart by their indices: "options#1".
inline std::string distinct_name(const value_names& alternative, const value_names& variant) {
  if (std::ranges::count(variant.parts, alternative.name, &value_names::name) == 1) {
    return alternative.name;
  }
  return concat(alternative.name, '#', &alternative - variant.parts.data());
}

/// `value` with an enum as `"relu"`, and a variant as `{"adam": {...}}`.
inline json with_names(const json& value, const value_names& names) {
  if (names.of == value_names::form::plain) return value;
  if (names.of == value_names::form::enumeration && value.is_number_integer()) {
    const auto found = names.enumerators.find(value.get<std::int64_t>());
    const bool wrapped = value.is_number_unsigned() && value.get<std::int64_t>() < 0;
    return found == names.enumerators.end() || wrapped ? value : json(found->second);
  }
  if (const value_names* const held = alternative_in(value, names)) {
    if (held->name.empty()) return with_names(value[1], *held);
    json named = json_object();
    add_field(named, distinct_name(*held, names), with_names(value[1], *held));
    return named;
  }
  if (!value.is_structured()) return value;
  json named = value.is_array() ? json_array() : json_object();
  for (auto part = value.begin(); part != value.end(); ++part) {
    if (value.is_array()) {
      add_item(named, with_names(*part, item_names(names, named.size())));
    } else {
      add_field(named, part.key(), with_names(*part, field_names(names, part.key())));
    }
  }
  return named;
}

inline void add_names(std::set<std::string>& found, const json& value, const value_names& names) {
  if (names.of == value_names::form::plain) return;
  if (const value_names* const held = alternative_in(value, names)) {
    found.insert(concat(held->name, '=', value[0].dump()));
    return add_names(found, value[1], *held);
  }
  if (!value.is_structured()) {
    const json name = with_names(value, names);
    if (name != value) found.insert(concat(name.get<std::string>(), '=', value.dump()));
    return;
  }
  std::size_t index = 0;
  for (auto part = value.begin(); part != value.end(); ++part) {
    add_names(found, *part,
              value.is_array() ? item_names(names, index++) : field_names(names, part.key()));
  }
}

/// What the numbers of the enums and variants in `value` stand for, such as "adam=1 relu=0".
inline std::string names_in(const json& value, const value_names& names) {
  std::set<std::string> found;
  add_names(found, value, names);
  std::string text;
  for (const std::string& each : found) text += (text.empty() ? "" : " ") + each;
  return text;
}

inline void add_fields(flat_fields& fields, const std::string& name, const json& value,
                       const value_names& names, list_items items) {
  constexpr std::size_t most_items_apart = 8;
  const auto inner = [&](const std::string& part) {
    return name.empty() ? part : name + '.' + part;
  };
  const auto add = [&](json leaf) {
    fields.emplace_back(name.empty() ? "config" : name, std::move(leaf));
  };
  if (const value_names* const held = alternative_in(value, names)) {
    const bool named = !held->name.empty();
    const bool has_fields = value[1].is_object() && !is_hex_string(value[1]);
    if (named) add(distinct_name(*held, names));
    return add_fields(fields, named && !has_fields ? inner("value") : name, value[1], *held, items);
  }
  if (value.is_object() && !is_hex_string(value)) {
    for (auto part = value.begin(); part != value.end(); ++part) {
      add_fields(fields, inner(part.key()), *part, field_names(names, part.key()), items);
    }
    return;
  }
  add(with_names(value, names));
  if (items == list_items::together || !value.is_array()) return;
  if (names.of == value_names::form::list) fields.emplace_back(inner("size"), value.size());
  for (std::size_t i = 0; i != std::min(value.size(), most_items_apart); ++i) {
    add_fields(fields, inner(std::to_string(i)), value[i], item_names(names, i),
               list_items::together);
  }
}

/// The leaves of a struct, named "optimiser.lr" after `prefix`. A variant is the name of its
/// alternative, and then that alternative's leaves.
inline flat_fields flatten(const json& value, const value_names& names = {},
                           const std::string& prefix = "",
                           list_items items = list_items::together) {
  flat_fields fields;
  add_fields(fields, prefix, value, names, items);
  return fields;
}

/// Whether `leaf` is a number that a double holds exactly.
inline bool is_exact_number(const json& leaf) {
  return leaf.is_number_float() || (leaf.is_number() && std::abs(leaf.get<double>()) < 0x1p53);
}

/// Numbers keep every digit.
inline std::string leaf_text(const json& leaf) {
  if (leaf.is_null()) return "";
  if (is_hex_string(leaf)) return as_utf8(decode<std::string>(leaf));
  return leaf.is_string() ? leaf.get<std::string>() : leaf.dump();
}

}  // namespace drover::detail::trials
