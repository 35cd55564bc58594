#pragma once

// A config with every kind of field and no operator==, and a space with every kind of dimension.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include <nlohmann/json.hpp>

#include <drover/sweep/detail/store/encode.hpp>
#include <drover/sweep/search_space.hpp>

namespace searched {

enum class activation : std::uint8_t { relu, gelu, tanh };

struct cosine {
  double floor = 0;
  int restarts = 0;
};

struct stairs {
  int every = 0;
};

struct layer {
  int width = 0;
  std::string note = "blank";
};

struct noise {
  float sigma = 0;
  bool clipped = false;
};

struct model {
  double lr = 0;
  float dropout = 0;
  int batch = 0;
  int depth = 0;
  activation act = activation::relu;
  std::string optimizer = "none";
  double momentum = -1;
  std::vector<layer> layers{};
  std::variant<cosine, stairs> schedule{};
  noise input{};
  int epochs = 0;
};

using space = drover::search_space<model>;

inline float& sigma(model& m) { return m.input.sigma; }

inline space everything() {
  return space{{.layers = {{7, "base"}}, .epochs = 9}}
      .log_uniform(&model::lr, 1e-5, 0.1)
      .uniform(&model::dropout, 0, 0.3)
      .log_integer(&model::batch, 1, 1000)
      .integer(&model::depth, -2, 2)
      .choice(&model::act, {activation::relu, activation::gelu, activation::tanh})
      .choice(&model::optimizer, {"sgd", "adam"})
      .when(&model::optimizer, {"sgd"}, space{}.stepped(&model::momentum, 0, 0.95, 0.1))
      .list(&model::layers, 1, 3, drover::search_space<layer>{}.stepped(&layer::width, 16, 70, 16))
      .one_of(&model::schedule,
              drover::search_space<cosine>{{.restarts = 2}}.uniform(&cosine::floor, 0.5, 1),
              drover::search_space<stairs>{}.integer(&stairs::every, 1, 5))
      .stepped(sigma, -0.3, 0.3, 0.1);
}

/// Whether `everything()` allows the fields that it searches, worked out without it.
inline bool allowed(const model& m) {
  const auto among = []<class T>(T value, const std::vector<T>& values) {
    return std::ranges::count(values, value) == 1;
  };
  const auto* const smooth = std::get_if<cosine>(&m.schedule);
  return m.lr >= 1e-5 && m.lr <= 0.1 && m.dropout >= 0 && m.dropout <= 0.3F && m.batch >= 1 &&
         m.batch <= 1000 && std::abs(m.depth) <= 2 &&
         (m.optimizer == "sgd" ? among(m.momentum, {0, .1, .2, .3, .4, .5, .6, .7, .8, .9})
                               : m.optimizer == "adam" && m.momentum == -1) &&
         among(m.layers.size(), {1, 2, 3}) &&
         std::ranges::all_of(m.layers, [&](auto& l) { return among(l.width, {16, 32, 48, 64}); }) &&
         (smooth ? smooth->floor >= 0.5 && smooth->floor <= 1
                 : among(std::get<stairs>(m.schedule).every, {1, 2, 3, 4, 5})) &&
         among(m.input.sigma, {-.3F, -.2F, -.1F, 0, .1F, .2F, .3F});
}

/// A config as a sweep records it.
template <class Config>
std::string text(const Config& config) {
  return drover::detail::trials::encode(config).dump();
}

/// A config as a sweep gives it back.
template <class Config>
Config recorded(const Config& config) {
  return drover::detail::trials::decode<Config>(drover::detail::trials::parse_json(text(config)));
}

}  // namespace searched
