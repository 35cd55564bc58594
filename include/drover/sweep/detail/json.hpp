#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

#include <drover/os/error.hpp>

// The JSON that a sweep's folder may hold: valid UTF-8, nested to a bounded depth.
namespace drover::detail::trials {

using json = nlohmann::ordered_json;

/// How deep the arrays and objects of one value may nest. JSON is copied and printed by recursion.
inline constexpr std::size_t max_value_nesting = 1000;
/// The same for text, in which a value lies inside a record or a checkpoint's list of parts.
inline constexpr std::size_t max_text_nesting = max_value_nesting + 2;

/// Throws `json::exception`, as the JSON library does for a value of the wrong kind.
template <class... Parts>
[[noreturn]] void fail_json(const Parts&... parts) {
  throw json::type_error::create(302, concat(parts...), nullptr);
}

/// Parses text from a file. Throws `json::exception` if it is damaged or nests too deep.
inline json parse_json(std::string_view text) {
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

/// The levels that are left inside an array or object, if `room` are left for it.
inline std::size_t room_inside(std::size_t room) {
  if (room == 0) {
    fail("a value to keep in a sweep's folder nests over ", max_value_nesting,
         " deep. Keep its nodes in one vector, and link them by index");
  }
  return room - 1;
}

inline void require_room(const json& value, std::size_t room) {
  if (!value.is_structured()) return;
  const std::size_t inner = room_inside(room);
  for (const json& each : value) require_room(each, inner);
}

/// `value`, which must nest no more than `room` deep.
inline json within(std::size_t room, json value) {
  require_room(value, room);
  return value;
}

/// `text` with U+FFFD in place of whatever is not UTF-8.
inline std::string as_utf8(const std::string& text) {
  if (std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; })) return text;
  return json::parse(json(text).dump(-1, ' ', false, json::error_handler_t::replace));
}

}  // namespace drover::detail::trials
