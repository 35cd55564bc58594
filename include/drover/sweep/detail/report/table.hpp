#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <drover/sweep/detail/report/summary.hpp>
#include <drover/sweep/detail/report/wording.hpp>
#include <drover/sweep/detail/store/history.hpp>

namespace drover::detail::trials {

enum class column_kind : std::uint8_t { fixed, parameter, metric, value };

struct column {
  std::string name;
  column_kind kind = column_kind::fixed;
  std::vector<json> cells{};  ///< one for each row; null where there is nothing
};

/// One row for each trial, best first. It is what the spreadsheet and the report both show.
class results_table {
 public:
  explicit results_table(const history& known) : trials_(ranking(known)) {
    using enum column_kind;
    const std::vector<std::string> metrics = metric_names(known);
    for (const char* name : {"rank", "trial", "status", "score"}) cells(name, fixed);
    for (std::size_t row = 0; row != trials_.size(); ++row) {
      const std::size_t number = trials_[row];
      const trial_history& trial = known[number];
      const bool failed = known.status(number) == trial_status::failed;
      cells("rank", fixed)[row] = row + 1;
      cells("trial", fixed)[row] = number;
      cells("status", fixed)[row] = to_string(known.status(number));
      cells("score", fixed)[row] = encode(known.score(number));
      for (auto& [name, leaf] : flatten(trial.definition->config)) {
        cells(name, parameter)[row] = std::move(leaf);
      }
      std::map<std::string_view, double> last;
      for (const point& each : trial.points) last[each.metric] = each.value;
      for (const std::string& name : metrics) {
        cells("last " + as_utf8(name), metric)[row] =
            last.contains(name) ? encode(last[name]) : json();
      }
      if (known.finished(number) && !trial.end->value.is_null()) {
        for (auto& [name, leaf] : flatten(trial.end->value, "value")) {
          cells(name, value)[row] = std::move(leaf);
        }
      }
      cells("epochs", fixed)[row] = trial.epochs;
      cells("attempts", fixed)[row] = trial.attempts.size();
      cells("seconds", fixed)[row] = std::round(trial.seconds() * 1000) / 1000;
      cells("error", fixed)[row] = failed ? json(first_line(trial.end->error)) : json();
    }
    // A field that is called "epochs", say, must not be taken for the sweep's own column.
    for (column& each : columns_) {
      const bool taken =
          positions_.contains({each.name, fixed}) || positions_.contains({each.name, value});
      if (each.kind == parameter && taken) each.name = "config." + each.name;
    }
  }

  /// The trial of each row.
  [[nodiscard]] const std::vector<std::size_t>& trials() const noexcept { return trials_; }
  [[nodiscard]] const std::vector<column>& columns() const noexcept { return columns_; }

 private:
  std::vector<json>& cells(const std::string& name, column_kind kind) {
    const auto [at, added] = positions_.try_emplace({name, kind}, columns_.size());
    if (added) columns_.push_back({name, kind, std::vector<json>(trials_.size())});
    return columns_[at->second].cells;
  }

  std::vector<std::size_t> trials_;
  std::vector<column> columns_;
  std::map<std::pair<std::string, column_kind>, std::size_t> positions_;
};

/// Text that a spreadsheet would take for a formula gets a leading apostrophe.
inline std::string csv_cell(const json& cell) {
  std::string text = leaf_text(cell);
  if (cell.is_number() || cell == "-inf") return text;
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
