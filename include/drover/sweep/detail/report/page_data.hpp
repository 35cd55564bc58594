#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include <drover/sweep/detail/report/table.hpp>
#include <drover/sweep/detail/store/history.hpp>
#include <drover/sweep/detail/store/review.hpp>
#include <drover/sweep/detail/store/step_curves.hpp>

// What the page's script draws, as JSON. Rows are those of the table, and count from 0.
namespace drover::detail::trials {

/// The page has the curves of only so many of the best configs, and of a few that are unfinished.
inline constexpr std::size_t most_epoch_curves = 2000;
inline constexpr std::size_t most_step_curves = 30;

/// To six digits, which is more than a chart shows.
inline json chart_number(double value) {
  if (!std::isfinite(value)) return {};
  std::array<char, 32> text{};
  char* const end = text.data() + text.size();
  const auto written = std::to_chars(text.data(), end, value, std::chars_format::scientific, 5);
  std::from_chars(text.data(), written.ptr, value);
  return value;
}

/// `[row, x, y, x, y, ...]`, with about `most` of the points: every so many, and the last.
template <class X>
json curve_data(std::size_t row, const std::vector<std::pair<X, double>>& points,
                std::size_t most) {
  const std::size_t stride = (points.size() + most - 1) / most;
  json line = json::array({row});
  for (std::size_t i = 0; i != points.size(); ++i) {
    if (i % stride != 0 && i + 1 != points.size()) continue;
    add_item(line, points[i].first);
    add_item(line, chart_number(points[i].second));
  }
  return line;
}

/// The first `most` rows, and the first few of the others that have begun and not finished.
inline std::vector<std::size_t> rows_with_curves(const history& known, const results_table& table,
                                                 std::size_t most) {
  std::vector<std::size_t> rows;
  for (std::size_t row = 0; row != table.trials().size() && rows.size() < 2 * most; ++row) {
    if (row < most || standing_of(known, table.trials()[row]).status == trial_status::unfinished) {
      rows.push_back(row);
    }
  }
  return rows;
}

/// Of how many of the best configs the page has curves. Each repeat has its own.
inline std::size_t configs_with_curves(const history& known) {
  const std::size_t repeats =
      known.configs().empty() ? 1 : known.repeats_of(known.configs().front()).size();
  return std::max<std::size_t>(most_epoch_curves / repeats, 5);
}

/// Each metric's curves. With repeats, the sweep's own also has `ranked`: for each row, the reports
/// whose mean is its score, in the form of a curve.
inline json epoch_curves_data(const history& known, const results_table& table) {
  const std::vector<std::size_t> rows = rows_with_curves(known, table, configs_with_curves(known));
  std::map<std::string, json> curves;
  json ranked = json_array();
  for (const std::size_t row : rows) {
    const auto repeats = known.repeats_of(table.trials()[row]);
    const std::size_t most_points =
        std::clamp<std::size_t>(100'000 / (rows.size() * repeats.size()), 50, 1000);
    std::vector<std::pair<int, double>> scores;
    for (const std::size_t number : repeats) {
      std::map<std::string, std::vector<std::pair<int, double>>> lines;
      for (const point& each : known[number].points) {
        lines[each.metric].emplace_back(each.epoch, each.value);
      }
      for (const auto& [metric, line] : lines) {
        add_item(curves[metric], curve_data(row, line, most_points));
      }
      if (const point* const best = known.scoring(number))
        scores.emplace_back(best->epoch, best->value);
    }
    if (scores.size() > 1) add_item(ranked, curve_data(row, scores, scores.size()));
  }
  json data = json_array();
  for (const std::string& metric : table.metrics()) {
    if (!curves.contains(metric)) continue;
    add_item(data, {{"metric", as_utf8(metric)},
                    {"lines", std::move(curves[metric])},
                    {"ranked", metric == known.goal().metric ? ranked : json_array()}});
  }
  return data;
}

/// Each metric's curves, which are those of a config's best repeat.
inline json step_curves_data(const history& known, const results_table& table,
                             const std::filesystem::path& dir) {
  constexpr std::size_t most_points = 500;
  std::map<std::string, json> curves;
  for (const std::size_t row : rows_with_curves(known, table, most_step_curves)) {
    const std::size_t number = best_repeat(known, table.trials()[row]);
    for (const step_curve& curve : read_step_curves(trial_folder(dir, number))) {
      std::vector<std::pair<std::int64_t, double>> line;
      line.reserve(curve.samples.size());
      for (const step_sample& each : curve.samples) line.emplace_back(each.step, each.value);
      add_item(curves[curve.metric], curve_data(row, line, most_points));
    }
  }
  json data = json_array();
  for (auto& [metric, lines] : curves) {
    add_item(data, {{"metric", as_utf8(metric)}, {"lines", std::move(lines)}});
  }
  return data;
}

/// A cell is null, a number or text. That of a config's repeats is the list of their scores.
inline json columns_data(const results_table& table) {
  constexpr std::array kinds{"standing", "parameter", "metric", "value", "course"};
  json data = json_array();
  for (const column& each : table.columns()) {
    json cells = json_array();
    for (const json& cell : each.cells) {
      const bool as_it_is =
          cell.is_null() || is_exact_number(cell) || each.kind == column_kind::metric;
      add_item(cells, as_it_is ? cell : json(leaf_text(cell)));
    }
    add_item(data, {{"name", each.name},
                    {"kind", kinds.at(static_cast<std::size_t>(each.kind))},
                    {"log", each.logarithmic},
                    {"cells", std::move(cells)}});
  }
  return data;
}

/// How an attempt ended, in a word.
inline std::string attempt_ending(const history& known, std::size_t number, std::size_t attempt) {
  const std::string& failure = known[number].attempts.at(attempt).where.failure;
  if (!failure.empty() && failure != "interrupted" && failure != "cancelled") return "failed";
  if (attempt != known[number].last_attempt()) return "continued";
  return std::string(to_string(known.status(number)));
}

/// `[row, trial, attempt, place, start, seconds, ending, failure]` for each attempt.
inline json attempts_data(const history& known, const results_table& table) {
  const auto to_millisecond = [](double time) { return std::round(time * 1000) / 1000; };
  json data = json_array();
  for (std::size_t row = 0; row != table.trials().size(); ++row) {
    for (const std::size_t number : known.repeats_of(table.trials()[row])) {
      for (const auto& [count, each] : known[number].attempts) {
        const attempt_record& where = each.where;
        if (where.started == 0) continue;  // its record is lost
        add_item(data, json::array({row, number, count, as_utf8(where.host + ' ' + where.device),
                                    to_millisecond(where.started), to_millisecond(each.seconds()),
                                    attempt_ending(known, number, count), as_utf8(where.failure)}));
      }
    }
  }
  return data;
}

/// When each row's score was reached; null if it has none.
inline json score_times_data(const history& known, const results_table& table) {
  json data = json_array();
  for (const std::size_t first : table.trials()) {
    double time = 0;
    for (const std::size_t number : known.repeats_of(first)) {
      if (const point* const best = known.scoring(number)) time = std::max(time, best->time);
    }
    add_item(data, time > 0 ? json(std::round(time * 1000) / 1000) : json());
  }
  return data;
}

/// `[trial, error]` for each trial that failed.
inline json failures_data(const history& known) {
  json data = json_array();
  for (const auto& [number, trial] : known.trials()) {
    if (known.status(number) != trial_status::failed) continue;
    add_item(data, json::array({number, as_utf8(trial.end->error)}));
  }
  return data;
}

/// `[row, epochs]` for the best config of a population and each of its forebears, oldest last.
inline json lineage_data(const history& known, const results_table& table) {
  json data = json_array();
  if (known.next_generation() == 0) return data;
  for (auto at = leader(known); at && known.defines(*at); at = known[*at].definition->parent) {
    const auto row = std::ranges::find(table.trials(), known.first_of(*at));
    add_item(data, json::array({row - table.trials().begin(), known[*at].definition->from_epoch}));
  }
  return data;
}

inline json page_data(const history& known, const results_table& table,
                      const std::filesystem::path& dir) {
  json data = json_object();
  add_field(data, "metric", as_utf8(known.goal().metric));
  add_field(data, "maximize", known.goal().maximize);
  add_field(data, "terms", encode(known.terms()));
  add_field(data, "planned", encode(known.planned()));
  add_field(data, "columns", columns_data(table));
  add_field(data, "epochCurves", epoch_curves_data(known, table));
  add_field(data, "mostEpochCurves", configs_with_curves(known));
  add_field(data, "stepCurves", step_curves_data(known, table, dir));
  add_field(data, "mostStepCurves", most_step_curves);
  add_field(data, "attempts", attempts_data(known, table));
  add_field(data, "scoreTimes", score_times_data(known, table));
  add_field(data, "lineage", lineage_data(known, table));
  add_field(data, "failures", failures_data(known));
  add_field(data, "review", encode(review_of_leader(known, dir)));
  return data;
}

}  // namespace drover::detail::trials
