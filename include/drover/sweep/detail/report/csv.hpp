#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include <drover/sweep/detail/report/fields.hpp>
#include <drover/sweep/detail/report/table.hpp>

// results.csv.
namespace drover::detail::trials {

/// Text that a spreadsheet would take for a formula gets a leading apostrophe.
inline std::string csv_cell(const json& cell) {
  std::string text = leaf_text(cell);
  if (cell.is_number() || text == "-inf") return text;
  const std::size_t first = text.find_first_not_of(" \t\r\n");
  if (first != std::string::npos &&
      std::string_view("=+-@").find(text[first]) != std::string::npos) {
    text.insert(0, 1, '\'');
  }
  if (text.find_first_of(",;\"\t\r\n") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char c : text) quoted.append(c == '"' ? 2 : 1, c);
  return quoted + '"';
}

inline std::string results_csv(const results_table& table) {
  std::string text;
  for (std::size_t line = 0; line <= table.trials().size(); ++line) {
    for (const column& each : table.columns()) {
      text += line == 0 ? csv_cell(each.name) : csv_cell(each.cells[line - 1]);
      text += &each == &table.columns().back() ? '\n' : ',';
    }
  }
  return text;
}

}  // namespace drover::detail::trials
