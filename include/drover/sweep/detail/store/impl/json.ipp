#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

#include <drover/os/error.hpp>
#include <drover/sweep/detail/store/json.hpp>

namespace drover::detail::trials {

json parse_json(std::string_view text) {
  std::size_t depth = 0;
  bool quoted = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      quoted = !quoted;
    } else if (quoted) {
      if (c == '\\') ++i;
    } else if (c == '[' || c == '{') {
      if (++depth > max_text_nesting) fail_json("a value nests over ", max_value_nesting, " deep");
    } else if ((c == ']' || c == '}') && depth > 0) {
      --depth;
    }
  }
  return json::parse(text);
}

std::string json_text(const json& value) { return value.dump(); }

json json_null() { return {}; }

json json_array() { return json::array(); }

json json_object() { return json::object(); }

void add_item(json& array, json item) { array.push_back(std::move(item)); }

void add_field(json& object, std::string_view name, json field) {
  object[std::string(name)] = std::move(field);
}

const json& item_of(const json& array, std::size_t index) { return array.at(index); }

const json& field_of(const json& object, std::string_view name) {
  return object.at(std::string(name));
}

bool has_field(const json& object, std::string_view name) {
  if (!object.is_object()) fail_json("a value is not an object");
  return object.contains(std::string(name));
}

std::span<const json> items_of(const json& array) { return array.get_ref<const json::array_t&>(); }

std::size_t room_inside(std::size_t room) {
  if (room == 0) {
    fail("a value to keep in a sweep's folder nests over ", max_value_nesting,
         " deep. Keep its nodes in one vector, and link them by index");
  }
  return room - 1;
}

void require_room(const json& value, std::size_t room) {
  if (!value.is_structured()) return;
  const std::size_t inner = room_inside(room);
  for (const json& each : value) require_room(each, inner);
}

json within(std::size_t room, json value) {
  require_room(value, room);
  return value;
}

std::string as_utf8(const std::string& text) {
  if (std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; })) return text;
  return json::parse(json(text).dump(-1, ' ', false, json::error_handler_t::replace));
}

}  // namespace drover::detail::trials
