#pragma once

// Which models the command line asks for.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include <drover/sweep.hpp>

#include "../command_line.hpp"
#include "network.hpp"

namespace example {

/// Each is empty if it was not given.
struct model_lists {
  std::vector<int> hidden, layers;
  std::vector<double> rates;
  std::vector<std::string> cells;
  std::optional<int> models;
};

inline model_lists read_lists(command_line& line) {
  using text = const std::string&;
  const auto count = [](text name, text word) { return whole_number(name, word, 1); };
  auto hidden = line.list("--hidden", count);
  auto layers = line.list("--layers", count);
  auto rates = line.list("--lr", [](text name, text word) {
    const double rate = parse<double>(word).value_or(0);
    if (rate > 0 && std::isfinite(rate)) return rate;
    throw usage_error(name + " needs numbers above 0, such as 0.01,3e-3, not \"" + word + '"');
  });
  auto cells = line.list("--cell", [](text name, text word) {
    if (word == "lstm" || word == "gru") return word;
    throw usage_error(name + " needs lstm, gru or lstm,gru, not \"" + word + '"');
  });
  return {hidden, layers, rates, cells, line.number("--models")};
}

/// The cell varies fastest, then the width, the rate and the depth.
inline std::vector<config> grid_of(model_lists lists) {
  auto& [hidden, layers, rates, cells, models] = lists;
  const bool listed = std::max({cells.size(), hidden.size(), rates.size(), layers.size()}) > 1;
  if (hidden.empty()) hidden = {16, 32, 64};
  if (rates.empty()) rates = {0.01, 0.003};
  if (cells.empty()) cells = {"lstm"};
  const std::size_t combinations =
      cells.size() * hidden.size() * rates.size() * std::max<std::size_t>(layers.size(), 1);
  if (layers.empty()) layers = {1, 2};

  if (listed && models && std::cmp_less(*models, combinations)) {
    throw usage_error("--models would train only " + std::to_string(*models) + " of the " +
                      std::to_string(combinations) +
                      " combinations; leave it out, or shorten the lists");
  }
  std::vector<config> grid(models ? static_cast<std::size_t>(*models) : combinations);
  for (std::size_t number = 0; config& point : grid) {
    auto next = [rest = number++](const auto& values) mutable {
      return values[std::exchange(rest, rest / values.size()) % values.size()];
    };
    point.cell = next(cells);
    point.hidden = next(hidden);
    point.learning_rate = next(rates);
    point.layers = next(layers);
  }
  return grid;
}

inline drover::tpe<config> tpe_of(model_lists lists) {
  auto& [hidden, layers, rates, cells, models] = lists;
  if (hidden.empty()) hidden = {8, 64};
  if (rates.empty()) rates = {0.001, 0.03};
  if (layers.empty()) layers = {1};
  if (cells.empty()) cells = {"lstm"};
  const std::set<std::int64_t> depths(layers.begin(), layers.end());
  const std::set<std::string> kinds(cells.begin(), cells.end());
  return {drover::search_space<config>{}
              .log_integer(&config::hidden, std::ranges::min(hidden), std::ranges::max(hidden))
              .choice(&config::layers, {depths.begin(), depths.end()})
              .log_uniform(&config::learning_rate, std::ranges::min(rates), std::ranges::max(rates))
              .choice(&config::cell, {kinds.begin(), kinds.end()}),
          {.trials = static_cast<std::size_t>(models.value_or(20))}};
}

using any_search = std::variant<std::vector<config>, drover::tpe<config>>;

inline any_search read_search(command_line& line) {
  const std::string name = line.text("--search").value_or("grid");
  if (name == "grid") return grid_of(read_lists(line));
  if (name == "tpe") return tpe_of(read_lists(line));
  throw usage_error("--search needs grid or tpe, not \"" + name + '"');
}

}  // namespace example
