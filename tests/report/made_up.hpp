#pragma once

// Configs of every kind of field, and histories that are made by applying records.

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include <drover/sweep/detail/store/history.hpp>
#include <drover/sweep/detail/store/value_names.hpp>

namespace made_up {

using namespace drover::detail::trials;

enum class activation : std::uint8_t { relu, gelu, tanh };

struct sgd {
  double momentum = 0;
};

struct adam {
  double weight_decay = 0;
};

struct settings {
  double lr = 0;
  std::variant<sgd, adam> opt{};
  activation act = activation::relu;
  int hidden = 0;
  double dropout = 0;
  std::string note{};
};

using curves = std::map<std::string, std::vector<double>>;

/// One attempt that reports each metric after every epoch, which takes a second.
struct whole_attempt {
  std::size_t trial = 0;
  curves metrics{};
  outcome ending = outcome::completed;
  double started = 1e9;
  std::string error{};

  void apply_to(history& known) const {
    progress_record news{.trial = trial, .attempt = 1};
    for (; static_cast<std::size_t>(news.epochs) != metrics.begin()->second.size(); ++news.epochs) {
      for (const auto& [name, values] : metrics) {
        const double value = values.at(static_cast<std::size_t>(news.epochs));
        news.points.push_back({name, news.epochs + 1, value, started + news.epochs + 1});
      }
    }
    known.apply(attempt_record{.trial = trial,
                               .attempt = 1,
                               .host = "node",
                               .device = "cpu",
                               .started = started,
                               .ended = started + news.epochs});
    known.apply(news);
    known.apply(end_record{.trial = trial, .attempt = 1, .outcome = ending, .error = error});
  }
};

}  // namespace made_up
