#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <nlohmann/json.hpp>

#include <drover/arena/arena.hpp>
#include <drover/arena/tensor_ref.hpp>
#include <drover/os/error.hpp>
#include <drover/sweep/detail/store/digest.hpp>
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

json encode_number(bool value) { return value; }

json encode_number(std::int64_t value) { return value; }

json encode_number(std::uint64_t value) { return value; }

json encode_number(double value) {
  if (std::isnan(value)) return "nan";
  if (std::isinf(value)) return value > 0 ? "inf" : "-inf";
  return value;
}

json encode_number(float value) {
  std::array<char, 32> text{};
  double shortest = 0;
  std::from_chars(text.data(), std::to_chars(text.data(), &text.back(), value).ptr, shortest);
  return encode_number(static_cast<float>(shortest) == value ? shortest : double{value});
}

bool decode_bool(const json& stored) { return stored.get<bool>(); }

double decode_real(const json& stored) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  if (!stored.is_string()) return stored.get<double>();
  if (stored == "nan") return std::numeric_limits<double>::quiet_NaN();
  if (stored == "inf") return infinity;
  return stored == "-inf" ? -infinity : stored.get<double>();
}

std::uint64_t decode_integer(const json& stored, std::size_t bits, bool is_signed) {
  const std::size_t digits = bits - (is_signed ? 1 : 0);
  if (stored.is_number_integer()) {
    const auto value = stored.get<std::uint64_t>();
    const bool negative = !stored.is_number_unsigned() && stored.get<std::int64_t>() < 0;
    const bool small = digits >= 64 || (negative ? ~value : value) >> digits == 0;
    if (small && (is_signed || !negative)) return value;
  }
  fail_json("a value is not a whole number that fits in ", bits, " bits");
}

json encode_text(const std::string& text, std::size_t room) {
  return as_utf8(text) == text ? json(text) : within(room, json::object({{"hex", to_hex(text)}}));
}

std::string decode_text(const json& stored) {
  return stored.is_object() ? from_hex(stored.at("hex").get<std::string>())
                            : stored.get<std::string>();
}

json encode_tensor(const tensor_ref& tensor, purpose why) {
  digest hash;
  std::string hex;
  for_each_run(tensor, [&](const std::byte* run, std::size_t size) {
    const std::string_view bytes(reinterpret_cast<const char*>(run), size);
    if (why == purpose::fingerprint) hash.add(bytes);
    if (why == purpose::record) hex += to_hex(bytes);
  });
  return {{"dtype", static_cast<int>(tensor.dtype())},
          {"shape", tensor.shape()},
          {"data", why == purpose::record ? hex : to_hex(hash.value(), 8)}};
}

shared_tensor decode_tensor(const json& stored) {
  const std::string bytes = from_hex(stored.at("data").get_ref<const std::string&>());
  const auto code = decode_integer(stored.at("dtype"), 8, false);
  shape sizes;
  for (const json& each : stored.at("shape").get_ref<const json::array_t&>()) {
    sizes.push_back(static_cast<std::int64_t>(decode_integer(each, 64, true)));
  }
  if (code >= dtype_count || dense_bytes(static_cast<dtype>(code), sizes) != bytes.size()) {
    fail("a recorded tensor is damaged");
  }
  const writable_tensor tensor = arena().allocate(static_cast<dtype>(code), std::move(sizes));
  bytes.copy(reinterpret_cast<char*>(tensor.data()), bytes.size());
  return tensor.freeze();
}

void sort_items(json& items) {
  std::multimap<std::string, json> sorted;
  for (json& each : items) {
    std::string text = each.dump();
    sorted.emplace(std::move(text), std::move(each));
  }
  items.clear();
  for (auto& [text, each] : sorted) items.push_back(std::move(each));
}

}  // namespace drover::detail::trials
