#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include <drover/io/detail/file_index.hpp>
#include <drover/io/dtype.hpp>
#include <drover/io/shape.hpp>
#include <drover/os/error.hpp>

// The header of a .npy file, versions 1 to 3: magic, version, length, and a Python dictionary.
namespace drover::detail::npy {

inline constexpr std::string_view magic = "\x93NUMPY";
inline constexpr std::size_t longest_preamble = 12;
inline constexpr std::size_t max_header_bytes = std::size_t{1} << 20U;

/// NumPy's code for each dtype; empty where it has none.
inline constexpr std::array<std::string_view, dtype_count> type_codes{
    "b1", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "", "f4", "f8", "c8", "c16"};

inline bool matches(std::string_view start) { return start.starts_with(magic); }

/// Says what an array of a type that drover lacks is, and how to convert it.
inline std::string_view advice_for(std::string_view code) {
  if (code == "V2") {
    return "raw two-byte records, which is how NumPy writes bfloat16. Save it as safetensors, "
           "which has that type, or as a.astype('float32')";
  }
  switch (code.empty() ? '\0' : code.front()) {
    case 'O':
      return "pickled Python objects. Save numbers instead: a.astype('float32'), or for rows of "
             "different lengths numpy.concatenate(a) and the lengths";
    case 'U':
    case 'S':
      return "text. Save numbers instead: a.astype('float32'), or for labels "
             "numpy.unique(a, return_inverse=True)[1]";
    case 'M':
    case 'm':
      return "dates or durations. Save a.astype('int64') instead";
    default:
      return "a type that drover lacks. Save a.astype('float64') or a.astype('complex128') instead";
  }
}

/// Reads the dictionary. Only the shape nests, so nothing recurses.
class dictionary_parser {
 public:
  explicit dictionary_parser(std::string_view text) : rest_(text) {}

  stored_tensor parse() {
    std::set<std::string_view> seen;
    expect("{");
    read_list("}", [&] {
      const std::string_view key = read_string();
      if (!seen.insert(key).second) fail_damaged("its header repeats ", excerpt(key));
      expect(":");
      read_value(key);
    });
    skip_space();
    if (!rest_.empty()) unexpected("nothing");
    if (seen.size() != 3) fail_damaged("its header lacks descr, fortran_order or shape");
    return std::move(tensor_);
  }

 private:
  void read_value(std::string_view key) {
    if (key == "descr") {
      read_type();
    } else if (key == "fortran_order") {
      tensor_.fortran_order = accept("True");
      if (!tensor_.fortran_order) expect("False");
    } else if (key == "shape") {
      expect("(");
      read_list(")", [&] { read_length(); });
    } else {
      fail_damaged("its header has the unknown key ", excerpt(key));
    }
  }

  void read_type() {
    if (accept("[")) {
      fail(
          "it holds a structured array. Save each field alone, or "
          "numpy.lib.recfunctions.structured_to_unstructured(a)");
    }
    const std::string_view descr = read_string();
    const std::string_view code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
    const auto* const known = std::ranges::find(type_codes, code);
    if (code.empty() || known == type_codes.end()) {
      fail("its dtype ", excerpt(descr), " is ", advice_for(code));
    }
    tensor_.type = static_cast<dtype>(known - type_codes.begin());
    tensor_.big_endian = descr.starts_with('>') && size_of(tensor_.type) > 1;
  }

  void read_length() {
    require_stored_rank(tensor_.sizes.size() + 1, "its array");
    skip_space();
    std::int64_t length = 0;
    const auto [end, problem] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), length);
    if (problem != std::errc{} || length < 0) unexpected("a length");
    rest_.remove_prefix(static_cast<std::size_t>(end - rest_.data()));
    accept("L");  // Python 2 marked its long integers
    tensor_.sizes.push_back(length);
  }

  /// Items with commas between them, and perhaps after the last, up to `close`.
  template <class ReadItem>
  void read_list(std::string_view close, ReadItem read_item) {
    while (!accept(close)) {
      read_item();
      if (!accept(",")) {
        expect(close);
        return;
      }
    }
  }

  std::string_view read_string() {
    accept("u");  // and its Unicode strings
    const std::size_t end = rest_.find_first_of("'\"") == 0 ? rest_.find(rest_[0], 1) : 0;
    if (end == 0 || end == std::string_view::npos) unexpected("a string");
    const std::string_view text = rest_.substr(1, end - 1);
    rest_.remove_prefix(end + 1);
    return text;
  }

  void skip_space() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }
  bool accept(std::string_view token) {
    skip_space();
    const bool found = rest_.starts_with(token);
    if (found) rest_.remove_prefix(token.size());
    return found;
  }
  void expect(std::string_view token) {
    if (!accept(token)) unexpected(excerpt(token));
  }
  [[noreturn]] void unexpected(std::string_view wanted) const {
    fail_damaged("its header has ", excerpt(rest_, 24), " where ", wanted, " belongs");
  }

  std::string_view rest_;
  stored_tensor tensor_;
};

/// The bytes before the dictionary.
inline std::size_t preamble_size(std::string_view start) {
  require_bytes(0, magic.size() + 2, start.size(), "the header");
  const int version = static_cast<unsigned char>(start[magic.size()]);
  if (version < 1 || version > 3) {
    fail("it is a .npy file of version ", version,
         ", and drover reads 1 to 3. Save it with numpy.lib.format.write_array(f, a, (1, 0))");
  }
  const std::size_t size = magic.size() + 2 + (version == 1 ? 2 : 4);
  require_bytes(0, size, start.size(), "the header");
  return size;
}

/// The bytes before the data, going by the file's `longest_preamble`. Throws `error`.
inline std::size_t header_size(std::string_view start, std::size_t file_size) {
  const std::size_t preamble = preamble_size(start);
  const std::size_t length = read_little_endian(start.substr(0, preamble).substr(magic.size() + 2));
  require_bytes(preamble, length, file_size, "the header");
  if (length > max_header_bytes) {
    fail_damaged("its header claims ", exact_bytes(length), ", over the limit of ",
                 human_bytes(max_header_bytes));
  }
  return preamble + length;
}

/// Reads a header, given at least the first `header_size` bytes of the file. Throws `error`.
inline file_index parse(std::string_view start, std::size_t file_size) {
  const std::size_t size = header_size(start, file_size);
  stored_tensor tensor =
      dictionary_parser(start.substr(0, size).substr(preamble_size(start))).parse();
  tensor.offset = size;
  tensor.bytes = dense_bytes(tensor.type, tensor.sizes);
  const std::string what = concat(to_string(tensor.type), ' ', shape_text(tensor.sizes));
  require_bytes(size, tensor.bytes, file_size, what);
  if (const std::size_t extra = file_size - size - tensor.bytes; extra > 0) {
    fail("it has ", exact_bytes(extra), " after its ", what,
         " array, so it is damaged or numpy.save wrote to it more than once. Save each array to "
         "its own file, or join them with numpy.concatenate");
  }
  return {.tensors = {std::move(tensor)}, .metadata = {}};
}

/// The header for a row-major array, padded so that the data is 64-byte aligned.
inline std::string make_header(dtype type, const shape& sizes) {
  const std::string_view code = type_codes.at(static_cast<std::size_t>(type));
  if (code.empty()) fail("NumPy has no ", to_string(type), "; use save_safetensors()");
  require_stored_rank(sizes.size(), "the array");
  const std::string lengths = shape_text(sizes);
  std::string text = concat(
      "{'descr': '", size_of(type) == 1 ? '|' : '<', code, "', 'fortran_order': False, 'shape': (",
      lengths.substr(1, lengths.size() - 2), sizes.size() == 1 ? "," : "", "), }");
  text.append(63 - ((magic.size() + 4 + text.size()) % 64), ' ');
  text += '\n';
  return concat(magic, '\1', '\0', little_endian_bytes(text.size(), 2), text);
}

}  // namespace drover::detail::npy
