#pragma once

// The JSON that a sweep's folder may hold: valid UTF-8, nested to a bounded depth.

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

#include <drover/arena/tensor_ref.hpp>
#include <drover/os/linkage.hpp>
#include <drover/sweep/detail/store/digest.hpp>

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
DROVER_RUNTIME json parse_json(std::string_view text);

/// Throws `json::exception` if `value` holds text that is not UTF-8.
DROVER_RUNTIME std::string json_text(const json& value);

// The library's own members are templates that are slow to compile, and would be compiled again for
// each source that has a sweep. Code that depends on the user's types calls these instead. Those
// that read throw `json::exception` for a value of another kind, or a part that is missing.

DROVER_RUNTIME json json_null();
DROVER_RUNTIME json json_array();
DROVER_RUNTIME json json_object();
DROVER_RUNTIME void add_item(json& array, json item);
DROVER_RUNTIME void add_field(json& object, std::string_view name, json field);
DROVER_RUNTIME const json& item_of(const json& array, std::size_t index);
DROVER_RUNTIME const json& field_of(const json& object, std::string_view name);
DROVER_RUNTIME bool has_field(const json& object, std::string_view name);
DROVER_RUNTIME std::span<const json> items_of(const json& array);

/// The levels that are left inside an array or object, if `room` are left for it.
DROVER_RUNTIME std::size_t room_inside(std::size_t room);

DROVER_RUNTIME void require_room(const json& value, std::size_t room);

/// `value`, which must nest no more than `room` deep.
DROVER_RUNTIME json within(std::size_t room, json value);

/// `text` with U+FFFD in place of whatever is not UTF-8.
DROVER_RUNTIME std::string as_utf8(const std::string& text);

// Numbers, text and tensors as JSON, exactly. encode.hpp builds every other value from them.

/// A fingerprint only tells values apart, so it has a hash in place of a tensor's elements.
enum class purpose : bool { record, fingerprint };

DROVER_RUNTIME json encode_number(bool value);
DROVER_RUNTIME json encode_number(std::int64_t value);
DROVER_RUNTIME json encode_number(std::uint64_t value);

DROVER_RUNTIME json encode_number(double value);

/// 0.1, not 0.10000000149011612.
DROVER_RUNTIME json encode_number(float value);

DROVER_RUNTIME bool decode_bool(const json& stored);

DROVER_RUNTIME double decode_real(const json& stored);

/// The low 64 bits of a whole number, which must fit in an integer of this width.
DROVER_RUNTIME std::uint64_t decode_integer(const json& stored, std::size_t bits, bool is_signed);

DROVER_RUNTIME json encode_text(const std::string& text, std::size_t room);

DROVER_RUNTIME std::string decode_text(const json& stored);

DROVER_RUNTIME json encode_tensor(const tensor_ref& tensor, purpose why);

DROVER_RUNTIME shared_tensor decode_tensor(const json& stored);

/// Puts the items of a hashed container in an order that depends on them alone.
DROVER_RUNTIME void sort_items(json& items);

}  // namespace drover::detail::trials

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/sweep/detail/store/impl/json.ipp>
#endif
