#pragma once

// Which models the command line asks for.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <ranges>
#include <set>
#include <string>
#include <vector>

#include "arguments.hpp"
#include "models.hpp"

namespace example {

template <class T>
std::vector<T> or_else(const std::vector<T>& given, const std::vector<T>& usual) {
  return given.empty() ? usual : given;
}

template <class T>
std::vector<T> distinct(const std::vector<T>& values) {
  const std::set<T> each(values.begin(), values.end());
  return {each.begin(), each.end()};
}

/// The same configs are either listed, or drawn from a space.
template <class Config>
struct choices {
  std::vector<Config> grid;
  drover::search_space<Config> space;
};

/// In the grid the cell varies fastest, then the width, the rate and the depth.
inline choices<recurrent_config> recurrent_choices(const arguments& args) {
  const bool tpe = args.search == "tpe";
  const auto cells = or_else(args.cells, {"lstm"});
  const auto hidden = tpe ? or_else(args.hidden, {8, 64}) : or_else(args.hidden, {16, 32, 64});
  const auto rates = tpe ? or_else(args.rates, {0.001, 0.03}) : or_else(args.rates, {0.01, 0.003});
  std::vector<recurrent_config> grid;
  for (const std::int64_t layers :
       or_else(args.layers,
               args.models > 0 ? std::vector<std::int64_t>{1, 2} : std::vector<std::int64_t>{1})) {
    for (const double rate : rates) {
      for (const std::int64_t units : hidden) {
        for (const std::string& cell : cells) grid.push_back({units, layers, rate, cell});
      }
    }
  }
  return {grid, drover::search_space<recurrent_config>{}
                    .log_integer(&recurrent_config::hidden, std::ranges::min(hidden),
                                 std::ranges::max(hidden))
                    .choice(&recurrent_config::layers, distinct(or_else(args.layers, {1})))
                    .log_uniform(&recurrent_config::learning_rate, std::ranges::min(rates),
                                 std::ranges::max(rates))
                    .choice(&recurrent_config::cell, distinct(cells))};
}

/// In the grid the model varies fastest, then the dropout and the rate.
inline choices<exported_config> exported_choices(const arguments& args) {
  const auto rates = args.search == "tpe" ? or_else(args.rates, {0.001, 0.03})
                                          : or_else(args.rates, {0.01, 0.003});
  const auto dropouts =
      or_else<std::optional<double>>({args.dropout.begin(), args.dropout.end()}, {std::nullopt});
  std::vector<std::string> models;
  for (const std::string& file : args.files) {
    if (std::ranges::count(args.files, file) > 1) reject("--model repeats ", file);
    for (const std::string& each : drover::architectures_in(file))
      models.push_back(c10::str(file, each.empty() ? "" : " ", each));
  }
  std::vector<exported_config> grid;
  for (const double rate : distinct(rates) | std::views::reverse) {
    for (const std::optional<double> dropout : dropouts) {
      for (const std::string& model : models) grid.push_back({model, rate, dropout});
    }
  }
  return {grid, drover::search_space<exported_config>{}
                    .choice(&exported_config::model, models)
                    .log_uniform(&exported_config::learning_rate, std::ranges::min(rates),
                                 std::ranges::max(rates))
                    .choice(&exported_config::dropout, distinct(dropouts))};
}

/// With --models: so many of a grid, which begins again after its last.
template <class Config>
std::vector<Config> first_of(const std::vector<Config>& grid, const arguments& args) {
  if (args.models == 0) return grid;
  const bool listed = !args.files.empty() || std::max({args.cells.size(), args.hidden.size(),
                                                       args.rates.size(), args.layers.size()}) > 1;
  const std::size_t combinations =
      grid.size() / (args.files.empty() && args.layers.empty() ? 2 : 1);
  if (listed && args.models < combinations) {
    reject("--models would train only ", args.models, " of the ", combinations,
           " combinations; leave it out, or shorten the lists");
  }
  std::vector<Config> chosen(args.models);
  for (std::size_t i = 0; i != chosen.size(); ++i) chosen[i] = grid[i % grid.size()];
  return chosen;
}

}  // namespace example
