#pragma once

// Strict access to the JSON in a .pt2 file. Nothing here copies a value, which would recurse.

#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

#include <drover/io/detail/file_index.hpp>

namespace drover::detail::exported {

using json = nlohmann::json;

inline constexpr std::size_t max_json_bytes = std::size_t{128} << 20U;
inline constexpr std::size_t max_name_bytes = 1024;

/// The remedy for whatever only Python can check.
inline constexpr const char* use_the_exporter =
    "Write the file with drover's exporter, which checks it against the model:\n"
    "  from drover_export import export; export(model, example_inputs, \"model.pt2\")";

/// Returns `read(document)`. Throws `error` if the text is not JSON, or not as `read` expects.
template <class Read>
auto read_json(std::string_view text, Read read) {
  try {
    return read(json::parse(text));
  } catch (const json::exception& e) {
    fail_damaged("its JSON is not as torch.export writes it: ", excerpt(e.what(), 200));
  }
}

inline const json::array_t& items_of(const json& list) {
  return list.get_ref<const json::array_t&>();
}

inline const json::object_t& fields_of(const json& object) {
  return object.get_ref<const json::object_t&>();
}

inline const std::string& text_of(const json& text) { return text.get_ref<const std::string&>(); }

/// Throws `error` unless messages may show it as it is.
inline void check_name(const std::string& name) {
  if (name.size() > max_name_bytes) {
    fail("the name ", excerpt(name), " has over ", max_name_bytes, " bytes. Shorten it");
  }
  for (const char c : name) {
    if (static_cast<unsigned char>(c) < 0x20)
      fail_damaged("the name ", excerpt(name), " has a control character");
  }
}

inline const std::string& name_of(const json& text) {
  check_name(text_of(text));
  return text_of(text);
}

inline std::int64_t whole_of(const json& value) {
  constexpr std::uint64_t most = std::numeric_limits<std::int64_t>::max();
  if (!value.is_number_integer() ||
      (value.is_number_unsigned() && value.get<std::uint64_t>() > most)) {
    fail_damaged("a whole number is expected in its JSON");
  }
  return value.get<std::int64_t>();
}

/// A union is an object with one field, whose name says which alternative it holds.
struct alternative {
  explicit alternative(const json& object) {
    if (fields_of(object).size() != 1) fail_damaged("a union in its JSON is not one value");
    tag = fields_of(object).begin()->first;
    value = &fields_of(object).begin()->second;
  }

  std::string_view tag;
  const json* value;
};

}  // namespace drover::detail::exported
