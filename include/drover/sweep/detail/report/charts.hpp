#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include <drover/sweep/detail/report/svg.hpp>
#include <drover/sweep/detail/report/table.hpp>
#include <drover/sweep/detail/store/history.hpp>

namespace drover::detail::trials {

/// Draws the report's charts. The best few trials have colours of their own and lie on top.
class charts {
 public:
  static constexpr std::size_t coloured = 5;

  charts(const history& known, const results_table& table) : known_(&known), table_(&table) {}

  /// The attributes that tie an element to the trial of one row.
  [[nodiscard]] std::string tag(std::size_t row) const {
    return concat("data-trial=\"", table_->trials()[row], "\" class=\"",
                  row < coloured ? concat("top c", row) : "rest", '"');
  }

  [[nodiscard]] std::string curves(const std::string& metric) const {
    std::vector<std::vector<std::pair<double, double>>> lines(rows());
    std::vector<double> epochs;
    std::vector<double> values;
    std::vector<double> firsts;
    for (std::size_t row = 0; row != rows(); ++row) {
      for (const point& each : trial(row).points) {
        if (each.metric != metric || !std::isfinite(each.value)) continue;
        lines[row].emplace_back(each.epoch, each.value);
        values.push_back(each.value);
      }
      if (!lines[row].empty()) {
        firsts.push_back(lines[row].front().second);
        epochs.insert(epochs.end(), {lines[row].front().first, lines[row].back().first});
      }
    }
    plot chart(axis::of_numbers(epochs, false, 1), axis::of_metric(values, firsts));
    for (std::size_t row = rows(); row-- > 0;) chart.add_line(lines[row], tag(row), tip(row));
    return chart.figure(metric, "epoch");
  }

  /// Nothing if the parameter is the same for all.
  [[nodiscard]] std::string scatter(const column& parameter) const {
    std::vector<json> distinct = parameter.cells;
    std::ranges::sort(distinct, [](const json& a, const json& b) { return a < b; });
    distinct.erase(std::ranges::unique(distinct).begin(), distinct.end());
    const bool numeric = std::ranges::all_of(distinct, [](auto& v) { return v.is_number(); });
    const bool whole = std::ranges::none_of(distinct, [](auto& v) { return v.is_number_float(); });
    std::vector<std::string> names;
    std::map<std::string, double> places;
    for (const json& value : distinct) {
      places[value.dump()] = numeric ? value.get<double>() : static_cast<double>(names.size());
      names.push_back(one_line(leaf_text(value)));
    }
    std::vector<std::size_t> scored;
    std::vector<double> xs;
    std::vector<double> ys;
    for (std::size_t row = rows(); row-- > 0;) {
      if (const auto score = known_->score(table_->trials()[row])) {
        scored.push_back(row);
        xs.push_back(places[parameter.cells[row].dump()]);
        ys.push_back(*score);
      }
    }
    if (distinct.size() < 2 || scored.empty()) return "";
    plot chart(numeric ? axis::of_numbers(xs, true, whole ? 1 : 0) : axis::of_names(names),
               axis::of_metric(ys, ys));
    for (std::size_t i = 0; i != scored.size(); ++i) {
      chart.add_dot(xs[i], ys[i], tag(scored[i]), tip(scored[i]));
    }
    return chart.figure("best " + known_->goal().metric, parameter.name);
  }

  /// One bar for each attempt, in lanes by host and device. Times at which nothing ran are cut out.
  [[nodiscard]] std::string timeline() const {
    std::vector<bar> bars = attempt_bars();
    if (bars.empty()) return "";
    std::ranges::sort(bars, {}, &bar::start);
    std::map<std::string, std::vector<double>> lanes;  // when each lane of each place is free
    std::vector<double> pauses;
    double skipped = bars.front().start;
    double reach = 0;
    for (bar& each : bars) {
      if (each.start - skipped > reach + 5) {
        skipped = each.start - reach;
        pauses.push_back(reach);
      }
      each.start -= skipped;
      reach = std::max(reach, each.start + each.length);
      std::vector<double>& free = lanes[each.place];
      const auto lane =
          std::ranges::find_if(free, [&](double t) { return t <= each.start + 1e-4; });
      each.lane = static_cast<std::size_t>(lane - free.begin());
      (lane == free.end() ? free.emplace_back() : *lane) = each.start + each.length;
    }
    return draw_timeline(bars, lanes, pauses, std::max(reach, 1e-3));
  }

 private:
  struct bar {
    std::size_t row = 0;
    std::string place;
    double start = 0;
    double length = 0;
    std::string kind;
    std::string note;
    std::size_t lane = 0;
  };

  [[nodiscard]] std::size_t rows() const noexcept { return table_->trials().size(); }
  [[nodiscard]] const trial_history& trial(std::size_t row) const {
    return (*known_)[table_->trials()[row]];
  }
  [[nodiscard]] std::string tip(std::size_t row) const {
    return concat("trial ", table_->trials()[row], ": ",
                  clipped(config_text(trial(row).definition->config), 200));
  }

  [[nodiscard]] std::vector<bar> attempt_bars() const {
    std::vector<bar> bars;
    for (std::size_t row = 0; row != rows(); ++row) {
      for (const auto& [number, each] : trial(row).attempts) {
        const attempt_record& where = each.where;
        if (where.started == 0) continue;  // its record is lost
        std::string kind = "unfinished";
        if (number == trial(row).last_attempt()) {
          kind = to_string(known_->status(table_->trials()[row]));
        }
        const bool stopped = where.failure == "interrupted" || where.failure == "cancelled";
        if (!where.failure.empty() && !stopped) kind = "failed";
        bars.push_back({.row = row,
                        .place = where.host + ' ' + where.device,
                        .start = where.started,
                        .length = each.seconds(),
                        .kind = number > 1 ? kind + " retry" : kind,
                        .note = concat("\nattempt ", number, ", ", duration_text(each.seconds()),
                                       ": ", where.failure.empty() ? kind : where.failure)});
      }
    }
    return bars;
  }

  [[nodiscard]] std::string draw_timeline(const std::vector<bar>& bars,
                                          const std::map<std::string, std::vector<double>>& lanes,
                                          const std::vector<double>& pauses, double reach) const {
    constexpr std::size_t lane_height = 18;
    const auto across = [&](double time) { return 10 + (1060 * time / reach); };
    std::string marks;
    std::map<std::string, std::size_t> tops;
    std::size_t height = 0;
    for (const auto& [place, free] : lanes) {
      marks += concat(R"(<text x="10" y=")", height + 14, "\">", escaped(place), "</text>");
      tops[place] = height + 20;
      height += 24 + (lane_height * free.size());
    }
    for (const bar& each : bars) {
      marks += concat(R"(<rect height="14" data-trial=")", table_->trials()[each.row],
                      "\" class=\"", each.kind, "\" x=\"", pixels(across(each.start)), "\" y=\"",
                      tops[each.place] + (lane_height * each.lane), "\" width=\"",
                      pixels(std::max(across(each.length) - 11, 1.0)), "\"><title>",
                      escaped(tip(each.row) + each.note), "</title></rect>");
    }
    for (const double pause : pauses) {
      marks += concat(R"(<path class="pause" d="M)", pixels(across(pause)), " 0V", height, "\"/>");
    }
    const double unit = reach > 7200 ? 3600 : (reach > 180 ? 60 : 1);  // NOLINT(*-nested-*)
    const std::map<double, const char*> unit_names{{1, " s"}, {60, " min"}, {3600, " h"}};
    std::string grid;
    const axis clock = axis::of_numbers({0, reach / unit}, false);
    for (const auto& [value, label] : clock.ticks()) {
      if (value < 0 || value * unit > reach) continue;
      const std::string x = pixels(across(value * unit));
      grid += concat(R"(<path class="grid" d="M)", x, " 18V", height, R"("/><text class="x" x=")",
                     x, "\" y=\"", height + 14, "\">", label, unit_names.at(unit), "</text>");
    }
    return concat(R"(<svg role="img" class="timeline" viewBox="0 0 1090 )", height + 22, "\">",
                  grid, marks, "</svg>\n");
  }

  const history* known_;
  const results_table* table_;
};

}  // namespace drover::detail::trials
