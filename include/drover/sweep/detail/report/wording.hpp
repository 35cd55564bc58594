#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iomanip>
#include <string>

#include <drover/os/text.hpp>
#include <drover/sweep/detail/store/encode.hpp>
#include <drover/sweep/detail/store/fields.hpp>

// Configs, numbers and times as people read them.
namespace drover::detail::trials {

inline std::string short_number(double value, int digits = 5) {
  return std::isnan(value) ? "nan" : concat(std::setprecision(digits), value);
}

/// "lr=0.01 hidden=64", with reals to six digits.
inline std::string fields_text(const flat_fields& fields) {
  std::string text;
  for (const auto& [name, leaf] : fields) {
    const bool long_real = leaf.is_number_float() && leaf_text(leaf).size() > 8;
    const std::string value = long_real ? short_number(leaf.get<double>(), 6) : leaf_text(leaf);
    text += concat(text.empty() ? "" : " ", name, '=', leaf.is_null() ? "none" : value);
  }
  return text;
}

inline std::string config_text(const json& config, const value_names& names) {
  return fields_text(flatten(config, names));
}

/// "0.4s", "12m05s", "3h20m".
inline std::string duration_text(double span) {
  if (!(span >= 59.95)) return concat(std::fixed, std::setprecision(1), span > 0 ? span : 0, 's');
  const std::int64_t whole = std::llround(span);
  const bool hours = whole >= 3600;
  const std::int64_t units = hours ? whole / 60 : whole;
  return concat(units / 60, hours ? 'h' : 'm', std::setfill('0'), std::setw(2), units % 60,
                hours ? 'm' : 's');
}

inline std::string percent_text(double part, double whole) {
  return concat(whole > 0 ? std::lround(100 * std::min(part / whole, 1.0)) : 0, '%');
}

/// "1 trial", "2 trials".
inline std::string counted(std::size_t count, const char* noun) {
  return concat(count, ' ', noun, count == 1 ? "" : "s");
}

/// `text` on one line, with nothing that a terminal would obey.
inline std::string one_line(const std::string& raw) {
  std::string text = as_utf8(raw);
  for (std::size_t i = 0; i != text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    if (byte < 0x20 || byte == 0x7f) text[i] = ' ';
    if (byte == 0xc2 && static_cast<unsigned char>(text[i + 1]) < 0xa0) text.replace(i, 2, " ");
  }
  return text;
}

inline bool starts_character(char byte) {
  return (static_cast<unsigned char>(byte) & 0xc0U) != 0x80;
}

inline std::size_t characters(const std::string& text) {
  return static_cast<std::size_t>(std::ranges::count_if(text, starts_character));
}

/// At most `room` characters of UTF-8 `text`, the last a '~' if some were cut.
inline std::string clipped(const std::string& text, std::size_t room) {
  if (characters(text) <= room) return text;
  std::size_t end = 0;
  for (std::size_t seen = 0; !starts_character(text[end]) || ++seen < room;) ++end;
  return text.substr(0, end) + '~';
}

inline std::string first_line(const std::string& text) { return text.substr(0, text.find('\n')); }

}  // namespace drover::detail::trials
