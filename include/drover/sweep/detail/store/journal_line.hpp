#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include <boost/crc.hpp>

#include <drover/sweep/detail/store/records.hpp>

namespace drover::detail::trials {

/// The longest line, less its newline.
inline constexpr std::size_t max_line_bytes = std::size_t{256} << 20U;

inline std::string line_checksum(std::string_view text) {
  boost::crc_32_type crc;
  crc.process_bytes(text.data(), text.size());
  return to_hex(crc.checksum(), 4);
}

/// Throws `error` for a record that a reader would refuse.
inline std::string journal_line(const record& entry, std::size_t longest = max_line_bytes) {
  json object;
  object[std::string(record_names.at(entry.index()))] =
      std::visit([](const auto& each) { return encode(each, max_value_nesting + 1); }, entry);
  const std::string text = object.dump();
  if (const std::size_t size = 9 + text.size(); size > longest) {
    fail("a \"", record_names.at(entry.index()), "\" record takes ", exact_bytes(size),
         ", over the journal's limit of ", human_bytes(longest),
         ". Keep configs and error messages small, and pass data as an argument of sweep()");
  }
  return line_checksum(text) + ' ' + text + '\n';
}

/// Nothing if the line is damaged. Throws `unknown_format` if it is sound but from a later release.
inline std::optional<record> parse_journal_line(std::string_view line) {
  if (line.ends_with('\r')) line.remove_suffix(1);
  if (line.size() < 10 || !line.starts_with(line_checksum(line.substr(9)))) return std::nullopt;
  try {
    json object = parse_json(line.substr(9));
    if (!object.is_object() || object.size() != 1) return std::nullopt;
    const auto body = object.begin();
    const auto* const name = std::ranges::find(record_names, body.key());
    if (name == record_names.end())
      throw unknown_format("the unknown record " + excerpt(body.key()));
    if (const json version = *name == "run" ? body->at("version") : json(journal_version);
        version < 1 || version > journal_version) {
      throw unknown_format(concat("format version ", version.dump(),
                                  ", and this drover reads up to ", journal_version));
    }
    return decode<record>(json::array({name - record_names.begin(), std::move(*body)}));
  } catch (const unknown_format&) {
    throw;
  } catch (const json::exception&) {
    return std::nullopt;
  } catch (const error&) {
    return std::nullopt;
  }
}

}  // namespace drover::detail::trials
