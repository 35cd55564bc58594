#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <limits>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <nlohmann/json.hpp>

#include <drover/io/detail/file_index.hpp>
#include <drover/io/dtype.hpp>
#include <drover/io/metadata.hpp>
#include <drover/io/shape.hpp>
#include <drover/os/error.hpp>

// The header of a safetensors file: a length, then a JSON object with one member for each tensor.
namespace drover::detail::safetensors {

inline constexpr std::size_t prefix_size = 8;
inline constexpr std::size_t max_header_bytes = 100'000'000;  // the format's own limit
inline constexpr std::size_t max_nesting = 16;
inline constexpr std::string_view metadata_key = "__metadata__";

/// The format's code for each dtype; empty where it has none.
inline constexpr std::array<std::string_view, dtype_count> type_codes{
    "BOOL", "U8",  "U16",  "U32", "U64", "I8",  "I16", "I32",
    "I64",  "F16", "BF16", "F32", "F64", "C64", ""};

/// The format has no magic number, so this looks for a plausible length and then an object.
inline bool matches(std::string_view start) {
  const std::size_t first = start.find_first_not_of(" \t\r\n", prefix_size);
  return first != std::string_view::npos && start[first] == '{' && start[prefix_size - 1] == '\0' &&
         start[prefix_size - 2] == '\0';
}

/// Builds the index from the JSON parser's events. With no document tree in between, a repeated
/// key is seen and a hostile header costs memory only in proportion to its tensors.
class index_builder {
 public:
  /// Offsets count from the end of the header, and are not checked yet.
  file_index take() { return std::move(index_); }

  bool start_object(std::size_t /*size*/) {
    if (depth_ == 1) fields_.clear();
    return open(depth_ < 2);
  }
  bool end_object() {
    if (--depth_ == 1 && !in_metadata()) finish_tensor();
    return true;
  }
  bool start_array(std::size_t /*size*/) { return open(depth_ == 2 && in_list()); }
  bool end_array() {
    --depth_;
    return true;
  }

  bool key(std::string& text) {
    if (depth_ > 2) return true;
    if (!(depth_ == 1 ? names_ : fields_).insert(text).second) {
      fail_damaged("its header repeats ", excerpt(text));
    }
    (depth_ == 1 ? name_ : field_) = std::move(text);
    return true;
  }

  bool string(std::string& text) {
    if (depth_ != 2) return check(false);
    if (in_metadata()) {
      index_.metadata.emplace(field_, std::move(text));
      return true;
    }
    if (field_ != "dtype" || text.empty()) return check(false);
    type_ = std::move(text);
    return true;
  }

  bool number_unsigned(std::uint64_t value) {
    if (depth_ != 3 || !in_list()) return check(false);
    auto& list = field_ == "shape" ? sizes_ : extent_;
    list.push_back(static_cast<std::int64_t>(value));
    check(value <= std::numeric_limits<std::int64_t>::max() && extent_.size() <= 2);
    if (sizes_.size() > max_stored_rank) require_stored_rank(sizes_.size(), excerpt(name_));
    return true;
  }

  bool null() { return check(depth_ == 1 && in_metadata()); }
  bool boolean(bool /*value*/) { return check(false); }
  bool number_integer(std::int64_t /*value*/) { return check(false); }
  bool number_float(double /*value*/, const std::string& /*text*/) { return check(false); }
  bool binary(nlohmann::json::binary_t& /*value*/) { return check(false); }

  [[noreturn]] static bool parse_error(std::size_t position, const std::string& token,
                                       const std::exception& /*cause*/) {
    fail_damaged("its header is not JSON in UTF-8 at byte ", position, ", near ",
                 excerpt(token, 24));
  }

 private:
  [[nodiscard]] bool in_metadata() const { return name_ == metadata_key; }
  [[nodiscard]] bool in_list() const {
    return !in_metadata() && (field_ == "shape" || field_ == "data_offsets");
  }

  /// Lets a value pass if it is `expected`, or lies in a field that the format does not define.
  bool check(bool expected) const {  // NOLINT(modernize-use-nodiscard)
    const bool ignored = depth_ >= 2 && !in_metadata() && !in_list() && field_ != "dtype";
    if (!expected && !ignored) {
      fail_damaged("its header has a bad ", depth_ >= 2 ? excerpt(field_) : "value", " for ",
                   excerpt(name_));
    }
    return true;
  }

  bool open(bool expected) {
    check(expected);
    if (++depth_ > max_nesting) fail_damaged("its header nests over ", max_nesting, " deep");
    return true;
  }

  void finish_tensor() {
    if (!fields_.contains("dtype") || !fields_.contains("shape") || extent_.size() != 2 ||
        extent_[0] > extent_[1]) {
      fail_damaged(excerpt(name_), " needs a dtype, a shape and two rising data_offsets");
    }
    stored_tensor& tensor = index_.tensors.emplace_back();
    tensor.name = name_;
    tensor.sizes = std::exchange(sizes_, {});
    tensor.offset = static_cast<std::size_t>(extent_[0]);
    tensor.bytes = static_cast<std::size_t>(extent_[1] - extent_[0]);
    extent_.clear();
    const auto* const known = std::ranges::find(type_codes, type_);
    if (known == type_codes.end()) {
      tensor.foreign_type = type_;
      return;
    }
    tensor.type = static_cast<dtype>(known - type_codes.begin());
    if (const std::size_t bytes = dense_bytes(tensor.type, tensor.sizes); bytes != tensor.bytes) {
      fail_damaged(excerpt(name_), " is ", to_string(tensor.type), ' ', shape_text(tensor.sizes),
                   ", or ", bytes, " bytes, but its data_offsets span ", tensor.bytes);
    }
  }

  file_index index_;
  std::size_t depth_ = 0;  // 1 among the tensors, 2 among one's fields, 3 in a list
  std::set<std::string> names_;
  std::set<std::string> fields_;
  std::string name_;
  std::string field_;
  std::string type_;
  shape sizes_;
  std::vector<std::int64_t> extent_;
};

/// The bytes before the data, going by the file's first eight. Throws `error`.
inline std::size_t header_size(std::string_view start, std::size_t file_size) {
  require_bytes(0, prefix_size, start.size(), "the header");
  const std::size_t length = read_little_endian(start.substr(0, prefix_size));
  require_bytes(prefix_size, length, file_size, "the header");
  if (length > max_header_bytes) {
    fail_damaged("its header claims ", exact_bytes(length), ", over the limit of ",
                 max_header_bytes);
  }
  return prefix_size + length;
}

/// Reads a header, given at least the first `header_size` bytes of the file. Throws `error`.
inline file_index parse(std::string_view start, std::size_t file_size) {
  std::size_t next = header_size(start, file_size);
  const std::size_t data = next;
  const std::string_view text = start.substr(0, data).substr(prefix_size);
  // The JSON parser would take a NUL for the end, and ignore the rest.
  if (const std::size_t at = text.find('\0'); at != std::string_view::npos) {
    fail_damaged("its header is not JSON: byte ", at + 1, " is NUL");
  }
  index_builder builder;
  nlohmann::json::sax_parse(text.begin(), text.end(), &builder);
  file_index index = builder.take();

  std::ranges::sort(index.tensors, {},
                    [](const stored_tensor& t) { return std::pair(t.offset, t.bytes); });
  for (stored_tensor& tensor : index.tensors) {
    tensor.offset += data;
    if (tensor.offset != next) {
      fail_damaged("the data of ", excerpt(tensor.name), " overlaps or leaves a gap");
    }
    require_bytes(next, tensor.bytes, file_size, excerpt(tensor.name));
    next += tensor.bytes;
  }
  if (next != file_size) {
    fail_damaged("it has ", exact_bytes(file_size - next), " after its last tensor");
  }
  return index;
}

inline std::string json_string(const std::string& text) {
  try {
    return nlohmann::json(text).dump();
  } catch (const nlohmann::json::type_error&) {
    fail(excerpt(text), " is not UTF-8, which names and metadata must be");
  }
}

/// The header for tensors whose data follows in this order, padded so that the data is 64-byte
/// aligned. Only their names, types and sizes matter.
inline std::string make_header(std::span<const stored_tensor> tensors, const metadata& notes) {
  std::string text = "{";
  const auto add_key = [&](const std::string& key) {
    text += (text.back() == '{' ? "" : ",") + json_string(key) + ':';
  };
  if (!notes.empty()) {
    add_key(std::string(metadata_key));
    text += '{';
    for (const auto& [key, value] : notes) {
      add_key(key);
      text += json_string(value);
    }
    text += '}';
  }
  std::set<std::string_view> names{metadata_key};
  std::size_t offset = 0;
  for (const stored_tensor& tensor : tensors) {
    const std::string name = excerpt(tensor.name);
    const std::string_view code = type_codes.at(static_cast<std::size_t>(tensor.type));
    if (code.empty()) {
      fail(name, " is ", to_string(tensor.type), ", which safetensors lacks; use save_npy()");
    }
    require_stored_rank(tensor.sizes.size(), name);
    if (!names.insert(tensor.name).second) fail("the name ", name, " is taken; choose another");
    const std::size_t begin = offset;
    offset += dense_bytes(tensor.type, tensor.sizes);
    add_key(tensor.name);
    text += concat(R"({"dtype":")", code, R"(","shape":)", shape_text(tensor.sizes),
                   R"(,"data_offsets":[)", begin, ',', offset, "]}");
  }
  text += '}';
  text.append((64 - ((prefix_size + text.size()) % 64)) % 64, ' ');
  if (text.size() > max_header_bytes) {
    fail("the names and metadata take ", exact_bytes(text.size()), ", over the format's limit of ",
         max_header_bytes, "; save them in several files");
  }
  return little_endian_bytes(text.size(), prefix_size) + text;
}

}  // namespace drover::detail::safetensors
