#pragma once

// The models for tables, and a table for them. Python's are in models.py and fit_jobs.py.

#include <cstdint>

#include <torch/torch.h>

namespace tables {

namespace nn = torch::nn;
using torch::Tensor;

inline nn::Sequential mlp(std::int64_t width) {
  nn::Sequential net(nn::Linear(16, width), nn::ReLU(), nn::Linear(width, width), nn::ReLU(),
                     nn::Linear(width, 1));
  return net;
}

struct tabular_net : nn::Module {
  explicit tabular_net(std::int64_t units) : width(units) {}

  Tensor forward(const Tensor& x, const Tensor& codes) {
    Tensor h = first(torch::cat({x, a(codes.select(1, 0)), b(codes.select(1, 1))}, 1));
    h = h + lower->forward(h);
    return last(h + upper->forward(h));
  }

  [[nodiscard]] nn::Sequential block() const {
    return nn::Sequential(nn::LayerNorm(nn::LayerNormOptions({width})), nn::Linear(width, width),
                          nn::GELU(), nn::Dropout(0.1), nn::Linear(width, width));
  }

  std::int64_t width;
  nn::Embedding a = register_module("a", nn::Embedding(12, 4));
  nn::Embedding b = register_module("b", nn::Embedding(40, 4));
  nn::Linear first = register_module("first", nn::Linear(24, width));
  nn::Sequential lower = register_module("lower", block());
  nn::Sequential upper = register_module("upper", block());
  nn::Linear last = register_module("last", nn::Linear(width, 3));
};

struct table {
  explicit table(std::int64_t count) : rows(torch::arange(1, count + 1).unsqueeze(1)) {}

  [[nodiscard]] Tensor column(std::int64_t c) const { return x.select(1, c); }
  [[nodiscard]] Tensor numbers() const {
    return (column(0) * column(1)) + (0.5 * column(2)) - column(3).abs();
  }
  [[nodiscard]] Tensor labels() const {
    return torch::stack({column(0) * column(1) + codes.select(1, 0) % 2, column(2),
                         codes.select(1, 1) % 2 - column(3)})
        .argmax(0);
  }

  Tensor rows;
  Tensor columns = torch::arange(16, torch::kFloat64);
  Tensor x = torch::sin((rows * (0.37 + 0.61 * columns)) + (columns * columns)).to(torch::kFloat32);
  Tensor codes = torch::cat({rows * 7 % 12, rows.floor_divide(3) % 40}, 1);
};

}  // namespace tables
