#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <list>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <drover/sweep/detail/report/summary.hpp>
#include <drover/sweep/detail/store/fields.hpp>
#include <drover/sweep/detail/store/history.hpp>
#include <drover/sweep/detail/store/ranking.hpp>

namespace drover::detail::trials {

/// In the order of the table.
enum class column_kind : std::uint8_t { standing, parameter, metric, value, course };

struct column {
  std::string name;
  column_kind kind = column_kind::standing;
  std::vector<json> cells{};  ///< one for each row; null where there is nothing
  bool logarithmic = false;   ///< whether it was searched on such a scale
};

/// One row for each config, best first. It is what the spreadsheet and the report both show.
///
/// Users' scripts find columns by name. A new one has a space in its name, so that it cannot take
/// the name of a config's field.
class results_table {
 public:
  results_table(const history& known, const sweep_names& names)
      : known_(&known),
        trials_(ranking(known)),
        metrics_(metric_names(known)),
        several_builds_(count_builds(known) > 1) {
    if (!known.terms().objectives.empty())
      std::ranges::copy(pareto_front(known), std::inserter(front_, front_.end()));
    for (const char* name : {"rank", "trial", "status", "score"}) set(name, standing, {});
    for (; row_ != trials_.size(); ++row_) add_row(trials_[row_], names);
    columns_.sort([](const column& a, const column& b) { return a.kind < b.kind; });
    for (const run_record& run : known.runs()) {
      for (const std::string& name : run.logarithmic) {
        const auto found = places_.find({name, parameter});
        if (found != places_.end()) found->second->logarithmic = true;
      }
    }
    // A field that is called "epochs", say, must not be taken for the sweep's own column.
    for (column& each : columns_) {
      const auto has_it = [&](column_kind kind) { return places_.contains({each.name, kind}); };
      if (each.kind == parameter && (has_it(standing) || has_it(value) || has_it(course))) {
        each.name = "config." + each.name;
      }
    }
  }
  results_table(const results_table&) = delete;
  results_table& operator=(const results_table&) = delete;
  ~results_table() = default;

  /// The first trial of each row's config.
  [[nodiscard]] const std::vector<std::size_t>& trials() const noexcept { return trials_; }
  [[nodiscard]] const std::list<column>& columns() const noexcept { return columns_; }
  [[nodiscard]] const std::vector<std::string>& metrics() const noexcept { return metrics_; }

 private:
  using enum column_kind;

  /// A mean over a config's repeats, which is empty unless they all take part.
  struct mean_of_all {
    double sum = 0;
    std::size_t count = 0;

    void add(double next) noexcept {
      sum += next;
      ++count;
    }
    [[nodiscard]] json of(std::size_t repeats) const {
      return count == repeats ? encode(sum / static_cast<double>(count)) : json();
    }
  };

  void add_row(std::size_t first, const sweep_names& names) {
    const config_standing overall = standing_of(*known_, first);
    const trial_record& definition = *(*known_)[first].definition;
    set("rank", standing, row_ + 1);
    set("trial", standing, first);
    set("status", standing, to_string(overall.status));
    set("score", standing, encode(overall.score));
    if (definition.repeats > 1) set("score spread", standing, encode(overall.spread));
    for (const auto& [name, value_of] : known_->other_values(first)) {
      set(as_utf8(name) + " of model", standing, std::isnan(value_of) ? json() : encode(value_of));
    }
    if (!known_->terms().bounds.empty())
      set("within bounds", standing, overall.is_sound() ? json(overall.contends) : json());
    if (!known_->terms().objectives.empty()) set("on front", standing, front_.contains(first));
    for (auto& [name, leaf] :
         flatten(definition.config, names.config, "", list_items::also_apart)) {
      set(name, parameter, std::move(leaf));
    }
    add_metrics(first);
    const std::size_t best = best_repeat(*known_, first);
    if (known_->finished(best) && !(*known_)[best].end->value.is_null()) {
      for (auto& [name, leaf] : flatten((*known_)[best].end->value, names.value, "value")) {
        set(name, value, std::move(leaf));
      }
    }
    if (known_->next_generation() > 0) {
      set("forked from", course, encode(definition.parent));
      set("forked after", course, definition.parent ? json(definition.from_epoch) : json());
    }
    const bool stopped = overall.stopped_by != stop_reason::none;
    set("stopped by", course, stopped ? json(to_string(overall.stopped_by)) : json());
    set("epochs", course, overall.epochs);
    const config_effort effort = effort_of(*known_, first);
    set("attempts", course, effort.attempts);
    set("seconds", course, std::round(effort.seconds * 1000) / 1000);
    if (several_builds_) set("program build", course, (*known_)[best].build());
    set("error", course, effort.error ? json(as_utf8(first_line(*effort.error))) : json());
  }

  void add_metrics(std::size_t first) {
    const auto repeats = known_->repeats_of(first);
    std::map<std::string_view, mean_of_all> last;
    std::map<std::string_view, mean_of_all> at_best;
    mean_of_all best_epoch;
    json scores = json_array();
    for (const std::size_t number : repeats) {
      const std::vector<point>& points = (*known_)[number].points;
      const std::optional<double> score = known_->score(number);
      const point* const best = known_->scoring(number);
      std::map<std::string_view, double> latest;
      for (const point& each : points) {
        latest[each.metric] = each.value;
        if (best != nullptr && each.epoch == best->epoch) at_best[each.metric].add(each.value);
      }
      for (const auto& [name, each] : latest) last[name].add(each);
      if (best != nullptr) best_epoch.add(best->epoch);
      add_item(scores, encode(score));
    }
    const std::string& goal = known_->goal().metric;
    for (const std::string& name : metrics_) {
      set("last " + as_utf8(name), metric, last[name].of(repeats.size()));
    }
    if (goal.empty()) return;
    for (const std::string& name : metrics_) {
      if (name != goal) set(as_utf8(name) + " at best", metric, at_best[name].of(repeats.size()));
    }
    const json epoch = best_epoch.of(repeats.size());
    const bool whole = repeats.size() == 1 && !epoch.is_null();
    set("best epoch", metric, whole ? json(epoch.get<int>()) : epoch);
    if (repeats.size() > 1) set("repeat scores", metric, std::move(scores));
  }

  /// A new column follows the one set before it, so that an alternative's fields stay by its name.
  void set(const std::string& name, column_kind kind, json cell) {
    const auto [place, added] = places_.try_emplace({name, kind});
    if (added)
      place->second = columns_.insert(next_, {name, kind, std::vector<json>(trials_.size())});
    if (row_ < trials_.size()) place->second->cells[row_] = std::move(cell);
    next_ = std::next(place->second);
  }

  const history* known_;
  std::vector<std::size_t> trials_;
  std::vector<std::string> metrics_;
  bool several_builds_;
  std::set<std::size_t> front_;
  std::list<column> columns_;
  std::map<std::pair<std::string, column_kind>, std::list<column>::iterator> places_;
  std::list<column>::iterator next_ = columns_.end();
  std::size_t row_ = 0;
};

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
