#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <iomanip>
#include <string>
#include <utility>
#include <vector>

#include <drover/sweep/detail/report/wording.hpp>

// The parts of the report's charts.
namespace drover::detail::trials {

/// Safe in an element and in a quoted attribute.
inline std::string escaped(const std::string& text) {
  std::string safe;
  for (const char c : as_utf8(text)) {
    const bool special = c == '&' || c == '<' || c == '>' || c == '"' || c == '\'';
    safe += special ? concat("&#", static_cast<int>(c), ';') : std::string(1, c);
  }
  return safe;
}

inline std::string pixels(double position) {
  return concat(std::fixed, std::setprecision(1), position);
}

/// Maps values to the range from 0 to 1, and has ticks.
class axis {
 public:
  using tick = std::pair<double, std::string>;

  /// Covers `values`, which are finite. It is logarithmic if they span a large factor and
  /// crowd its low end.
  static axis of_numbers(const std::vector<double>& values, bool may_be_log,
                         double least_step = 0) {
    axis result;
    if (values.empty()) return result;
    // Past this, the differences below would overflow.
    const double low = std::clamp(std::ranges::min(values), -1e300, 1e300);
    const double high = std::clamp(std::ranges::max(values), -1e300, 1e300);
    const auto small = std::ranges::count_if(values, [&](double v) { return v < high / 5; });
    result.log_ = may_be_log && low > 0 && high > 20 * low && 5 * small >= 2 * std::ssize(values);
    result.low_ = result.scaled(low);
    result.high_ = result.scaled(high);
    const double span = result.high_ - result.low_;
    const double margin = span > 1e-9 * std::abs(result.low_) && span > 1e-300
                              ? span * 0.04
                              : std::max(std::abs(result.low_) * 0.1, 0.5);
    result.low_ -= margin;
    result.high_ += margin;
    result.choose_ticks(result.log_ ? 1 : least_step);
    return result;
  }

  /// Leaves out values a thousand times the median of `typical`, since a trial that has exploded
  /// would flatten all the others. They are drawn at the edge.
  static axis of_metric(std::vector<double> values, std::vector<double> typical) {
    std::ranges::sort(typical, {}, [](double value) { return std::abs(value); });
    const double limit = typical.empty() ? 0 : 1000 * std::abs(typical[(typical.size() - 1) / 2]);
    const auto cut =
        std::erase_if(values, [&](double v) { return limit > 0 && std::abs(v) > limit; });
    axis result = of_numbers(values, true);
    result.cut_ = cut > 0;
    return result;
  }

  /// The positions 0, 1, 2 and so on, with these names.
  static axis of_names(const std::vector<std::string>& names) {
    axis result;
    result.low_ = -0.5;
    result.high_ = static_cast<double>(names.size()) - 0.5;
    const std::size_t stride = (names.size() / 8) + 1;
    const std::size_t room = 60 / ((names.size() / stride) + 1);
    for (std::size_t i = 0; i < names.size(); i += stride) {
      result.ticks_.emplace_back(i, clipped(names[i], room));
    }
    return result;
  }

  [[nodiscard]] double operator()(double value) const {
    return log_ && value <= 0 ? 0 : std::clamp((scaled(value) - low_) / (high_ - low_), 0.0, 1.0);
  }
  [[nodiscard]] const std::vector<tick>& ticks() const noexcept { return ticks_; }
  [[nodiscard]] std::string note() const {
    if (cut_) return log_ ? " (log scale, outliers at the edge)" : " (outliers at the edge)";
    return log_ ? " (log scale)" : "";
  }

 private:
  [[nodiscard]] double scaled(double value) const { return log_ ? std::log10(value) : value; }

  void choose_ticks(double least_step) {
    const double rough = (high_ - low_) / 7;
    const double power = std::pow(10, std::floor(std::log10(rough)));
    double step = 10 * power;
    for (const int factor : {5, 2, 1}) {
      if (factor * power >= rough) step = factor * power;
    }
    step = std::max(step, least_step);
    const bool thirds = log_ && high_ - low_ < 3;
    const double first = std::floor(low_ / step);
    for (int i = 0; i != 12; ++i) {
      const double at = ((first + i) * step) + 0.0;  // never -0
      for (const double value :
           {log_ ? std::pow(10, at) : at, thirds ? 3 * std::pow(10, at) : NAN}) {
        if (scaled(value) >= low_ && scaled(value) <= high_) {
          ticks_.emplace_back(value, short_number(value, 7));
        }
      }
    }
  }

  double low_ = 0;
  double high_ = 1;
  bool log_ = false;
  bool cut_ = false;
  std::vector<tick> ticks_;
};

/// One chart, with a grid, to which marks are added.
class plot {
 public:
  plot(axis x, axis y) : x_(std::move(x)), y_(std::move(y)) {}

  /// `attributes` are markup; `tip` is text.
  void add_dot(double x, double y, const std::string& attributes, const std::string& tip) {
    marks_ += concat(R"(<circle r="3.5" cx=")", across(x), "\" cy=\"", down(y), "\" ", attributes,
                     "><title>", escaped(tip), "</title></circle>");
  }

  void add_line(const std::vector<std::pair<double, double>>& points, const std::string& attributes,
                const std::string& tip) {
    if (points.empty()) return;
    if (points.size() == 1) return add_dot(points[0].first, points[0].second, attributes, tip);
    marks_ += "<polyline points=\"";
    const std::size_t stride = (points.size() / 500) + 1;  // there are no more pixels than that
    for (std::size_t i = 0; i != points.size(); ++i) {
      if (i % stride != 0 && i + 1 != points.size()) continue;
      marks_ += across(points[i].first) + ',' + down(points[i].second) + ' ';
    }
    marks_ += concat("\" ", attributes, "><title>", escaped(tip), "</title></polyline>");
  }

  [[nodiscard]] std::string figure(const std::string& y_name, const std::string& x_name) const {
    std::string svg = concat("<figure><figcaption><b>", escaped(y_name), "</b>", y_.note(),
                             " by <b>", escaped(x_name), "</b>", x_.note(),
                             R"(</figcaption><svg role="img" viewBox="0 0 520 290">)");
    for (const auto& [value, label] : y_.ticks()) {
      svg += concat(R"(<path class="grid" d="M60 )", down(value),
                    R"(H510"/><text class="y" x="54" y=")", down(value), "\">", escaped(label),
                    "</text>");
    }
    for (const auto& [value, label] : x_.ticks()) {
      svg += concat(R"(<path class="grid" d="M)", across(value),
                    R"( 10V260"/><text class="x" y="278" x=")", across(value), "\">",
                    escaped(label), "</text>");
    }
    return svg + marks_ + "</svg></figure>\n";
  }

 private:
  [[nodiscard]] std::string across(double x) const { return pixels(60 + (450 * x_(x))); }
  [[nodiscard]] std::string down(double y) const { return pixels(260 - (250 * y_(y))); }

  axis x_;
  axis y_;
  std::string marks_;
};

}  // namespace drover::detail::trials
