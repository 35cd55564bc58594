#pragma once

#include <cstddef>
#include <cstdint>

#include <ATen/core/Reduction.h>

#include <drover/train/detail/lower/layers.hpp>

namespace drover::detail::lower {

/// By the call's `reduction`, after any `weight`.
inline value reduced_loss(const call& c, value each) {
  if (c.has("weight")) each = each * c["weight"];
  if (c.whole("reduction") == at::Reduction::None) return each;
  return c.whole("reduction") == at::Reduction::Mean ? mean(each) : sum(each);
}

inline value error_of(const call& c) { return c.self() - c["target"]; }

/// Half the square up to `bound`, and a straight line beyond.
inline value huber(const value& error, const value& bound) {
  const value size = map("abs", error);
  return where(size < bound, square(error) * 0.5, bound * (size - (bound * 0.5)));
}

/// Its slope at 0 is a half, as each `maximum` of equals gives.
inline value log_sigmoid(const value& x) {
  return -(map("maximum", -x, like(x, 0)) + map("log1p", map("exp", -map("abs", x))));
}

inline value binary_cross_entropy(const call& c) {
  const value p = required(c.self(), 0, 1);
  const value y = required(c["target"], 0, 1);
  // LibTorch bounds the logarithms, and the gradient's denominator.
  const auto bounded_log = [](const value& x) {
    return at_least(map("log", detached(x)), like(x, -100));
  };
  const value slope = detached((p - y) / at_least(p * (1 - p), like(p, 1e-12)));
  return reduced_loss(
      c, ((p - detached(p)) * slope) - (y * bounded_log(p)) - ((1 - y) * bounded_log(1 - p)));
}

inline value binary_cross_entropy_with_logits(const call& c) {
  const value y = c["target"];
  value positive = log_sigmoid(c.self());
  if (c.has("pos_weight")) positive = positive * (((c["pos_weight"] + -1) * y) + 1);
  return reduced_loss(c, ((1 - y) * c.self()) - positive);
}

/// A shape of `x`'s rank that has only its dimension `dim`.
inline extents only(const value& x, std::int64_t dim) {
  extents shape(x.sizes.size(), 1);
  shape[x.index_of(dim)] = x.size(dim);
  return shape;
}

/// Where along `dim` the index is, which has a size of 1 there.
inline value marks_of(const value& x, std::int64_t dim, const value& index) {
  return equal(index, constant(*x.on, at::arange(x.size(dim)).view(only(x, dim))));
}

inline value gather(const call& c) {
  const value x = c.self();
  const std::int64_t dim = c.whole("dim");
  if (x.dim() == 0 || c.flag("sparse_grad")) c.unsupported();
  extents one = x.sizes;
  one[x.index_of(dim)] = 1;
  if (c.sizes() != one) c.unsupported();
  return sum(where(marks_of(x, dim, required(c["index"], 0, x.size(dim) - 1)), x, like(x, 0)), dim);
}

/// For targets that are classes, or their probabilities.
inline value negative_log_likelihood(const call& c, const value& logs) {
  const std::int64_t dim = logs.dim() > 1 ? 1 : 0;
  const auto classes = static_cast<double>(logs.size(dim));
  const bool smooths = c.has("label_smoothing") && !c.is("label_smoothing", 0);
  const value weighted = c.has("weight") ? logs * reshaped(c["weight"], only(logs, dim)) : logs;
  const auto smoothed = [&](const value& each, const value& of_all) {
    return (each * (1 - c["label_smoothing"])) + (of_all * (c["label_smoothing"] * (1 / classes)));
  };
  const std::int64_t how = c.whole("reduction");
  if (c.raw("target").toTensor().is_floating_point()) {
    value each =
        -sum(weighted * (smooths ? smoothed(c["target"], like(logs, 1)) : c["target"]), dim);
    if (how == at::Reduction::None) return each;
    return how == at::Reduction::Mean ? mean(each) : sum(each);
  }
  extents one = logs.sizes;
  one[logs.index_of(dim)] = 1;
  value target = reshaped(c["target"], one);
  target = in_layout(target, natural(target));
  const value ignored = equal(target, like(logs, static_cast<double>(c.whole("ignore_index"))));
  static_cast<void>(required(where(ignored, like(logs, 0), target), 0, logs.size(dim) - 1));
  const value marks = marks_of(logs, dim, where(ignored, like(logs, -1), target));
  value each = sum(where(marks, weighted, like(logs, 0)), dim);
  if (smooths) each = smoothed(each, where(ignored, like(logs, 0), sum(weighted, dim)));
  if (how != at::Reduction::Mean) return how == at::Reduction::None ? -each : -sum(each);
  const value total = sum(c.has("weight") ? marks * reshaped(c["weight"], only(logs, dim)) : marks);
  return sum(each) / -total;
}

}  // namespace drover::detail::lower
