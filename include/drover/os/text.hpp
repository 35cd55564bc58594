#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <iomanip>
#include <locale>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

namespace drover::detail {

/// Joins anything that can be streamed, whatever the global locale.
template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  (out << ... << parts);
  return std::move(out).str();
}

/// "512 B", "1.5 GiB".
inline std::string human_bytes(std::uint64_t bytes) {
  if (bytes < 1024) return concat(bytes, " B");
  constexpr std::array units{"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double value = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; value >= 1024; ++unit) value /= 1024;
  return concat(std::fixed, std::setprecision(1), value, ' ', units.at(unit));
}

/// "1610612736 bytes (1.5 GiB)".
inline std::string exact_bytes(std::uint64_t bytes) {
  return bytes < 1024 ? concat(bytes, " bytes")
                      : concat(bytes, " bytes (", human_bytes(bytes), ")");
}

/// The non-empty pieces of `text` between any of `separators`. They point into `text`.
inline std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> pieces;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find_first_of(separators), text.size());
    if (end > 0) pieces.push_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return pieces;
}

/// The number that `text` starts with, if it starts with one.
inline std::optional<std::uint64_t> leading_number(std::string_view text, int base = 10) {
  std::uint64_t value = 0;
  const auto result = std::from_chars(text.data(), text.data() + text.size(), value, base);
  if (result.ec != std::errc{}) return std::nullopt;
  return value;
}

}  // namespace drover::detail
