#pragma once

// Layers with weights, dropout and pooling.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numeric>
#include <optional>
#include <vector>

#include <drover/train/detail/lower/call.hpp>

namespace drover::detail::lower {

/// Indices pass through floats.
inline constexpr std::int64_t most_indices = std::int64_t{1} << 24U;

/// A convolution with no padding, over lines of `[inputs, length]` rows. It has one line for each
/// position if it is a linear layer, whose length and taps are 1.
struct convolution {
  value weight;  ///< [outputs, inputs, taps], in a slot
  selection bias{};
  std::int64_t length = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;

  [[nodiscard]] std::int64_t taps() const { return weight.size(2); }
  [[nodiscard]] std::int64_t results() const {
    return ((length - 1 - (dilation * (taps() - 1))) / stride) + 1;
  }

  /// Returns lines of `[outputs, results]` rows.
  [[nodiscard]] rows operator()(std::int64_t samples, const rows& x) const {
    tape& on = *weight.on;
    const rows taken = windows(
        x, weight.size(1), length, results(),
        [&](std::int64_t to, std::int64_t tap) { return (to * stride) + (tap * dilation); });
    const bool any = learns(x) || weight.slot_learns || bias.learns;
    const rows out = multiply(samples, matrix(0), bias, taken, any);
    on.later(samples, out, [*this, samples, x, taken](const rows& gradient) {
      go_back(samples, x, taken, gradient);
    });
    return by_channel(out, weight.size(0), results());
  }

 private:
  /// The weights, with a row for each index of dimension `d`.
  [[nodiscard]] selection matrix(std::size_t d) const {
    selection all{.home = weight.home, .learns = weight.slot_learns};
    for (std::int64_t i = 0; i != weight.sizes[d]; ++i)
      all.rows.push_back(weight.offset + (i * weight.strides[d]));
    for (std::int64_t k = 0; k != weight.sizes[1 - d] * taps(); ++k) {
      all.columns.push_back((k / taps() * weight.strides[1 - d]) +
                            (k % taps() * weight.strides[2]));
    }
    return all;
  }

  /// For each line and each of `places`, the row of each channel and tap. `source` gives its place,
  /// or one that is out of range for the row `none`.
  [[nodiscard]] rows windows(const rows& lines, std::int64_t channels, std::int64_t each,
                             std::int64_t places,
                             c10::function_ref<std::int64_t(std::int64_t, std::int64_t)> source,
                             row none = 0) const {
    rows all;
    const std::int64_t count = taps();
    for (auto line = lines.begin(); line != lines.end(); line += channels * each) {
      for (std::int64_t place = 0; place != places; ++place) {
        for (std::int64_t k = 0; k != channels * count; ++k) {
          const std::int64_t from = source(place, k % count);
          all.push_back(from >= 0 && from < each ? line[(k / count * each) + from] : none);
        }
      }
    }
    return all;
  }

  /// From lines of `[places, channels]` to lines of `[channels, places]`.
  static rows by_channel(const rows& lines, std::int64_t channels, std::int64_t places) {
    rows turned;
    for (auto line = lines.begin(); line != lines.end(); line += channels * places) {
      for (std::int64_t i = 0; i != channels * places; ++i)
        turned.push_back(line[(i % places * channels) + (i / places)]);
    }
    return turned;
  }

  [[nodiscard]] rows multiply(std::int64_t samples, const selection& weights,
                              const selection& start, const rows& taken, bool learning) const {
    const std::int64_t count = std::ssize(weights.rows);
    const std::int64_t positions = std::ssize(taken) / std::ssize(weights.columns);
    return weight.on->emit(
        "product", {.samples = samples,
                    .count = count,
                    .depth = std::ssize(weights.columns),
                    .positions = positions,
                    .out = weight.on->target().new_rows(samples, positions * count, learning),
                    .in = {taken},
                    .first = weights.values(),
                    .second = start.values()});
  }

  void go_back(std::int64_t samples, const rows& x, const rows& taken, const rows& gradient) const {
    tape& on = *weight.on;
    const std::int64_t outputs = weight.size(0);
    const std::int64_t positions = std::ssize(gradient) / outputs;
    if (bias.learns) {
      std::vector<rows> groups(static_cast<std::size_t>(outputs));
      for (std::size_t i = 0; i != gradient.size(); ++i)
        groups[i % groups.size()].push_back(gradient[i]);
      on.emit("store", {.samples = samples,
                        .count = outputs,
                        .in = {on.sum(samples, groups)},
                        .first = bias.gradients()});
    }
    if (weight.slot_learns) {
      on.emit("outer product", {.samples = samples,
                                .count = outputs,
                                .depth = std::ssize(taken) / positions,
                                .positions = positions,
                                .in = {gradient, taken},
                                .first = matrix(0).gradients()});
    }
    if (!learns(x)) return;
    const auto user = [&](std::int64_t from, std::int64_t tap) {
      const std::int64_t start = from - (tap * dilation);
      return start % stride == 0 ? start / stride : -1;
    };
    const rows users = windows(by_channel(gradient, outputs, results()), outputs, results(), length,
                               user, length > 1 ? on.zero(samples).front() : 0);
    on.pass_back(
        x, by_channel(multiply(samples, matrix(1), {}, users, false), weight.size(1), length));
  }
};

/// Beyond these bounds LibTorch's products are as fast, and it can also share them among threads.
/// They come from the benchmark `step_shapes`.
inline void require_gain(std::int64_t weights, std::int64_t samples, std::int64_t positions) {
  if (weights > 1 << 16) refuse("a layer has ", weights, " weights, and the limit is ", 1 << 16);
  if (weights * samples > 1 << 25)
    refuse("a layer of ", weights, " weights gains nothing on so many samples");
  if (samples < program::few_samples && (weights > 1 << 15 || weights * positions > 1 << 17)) {
    refuse(program::too_thin);
  }
}

/// `x` is `[..., inputs, length]`, and the result has these sizes.
inline value convolved(const value& x, convolution layer, const std::optional<value>& bias,
                       c10::IntArrayRef sizes) {
  const std::int64_t line = layer.weight.size(1) * layer.length;
  const layout at = natural(x, line);
  require_gain(layer.weight.numel(), at.samples, x.numel() / line / at.samples * layer.results());
  layer.weight = for_reading(in_floats(layer.weight));
  if (bias) layer.bias = *select(in_floats(*bias), {});
  value y = x.with(sizes,
                   {at.samples, std::max<std::int64_t>(at.inner / line, 1) * layer.weight.size(0) *
                                    layer.results()},
                   layer(at.samples, rows_in(x, at)));
  return y;
}

/// `weight` is `[outputs, inputs]`, or only `[inputs]`.
inline value linear(const call& c, const value& x, const value& weight,
                    const std::optional<value>& bias) {
  if (weight.dim() > 2 || x.dim() == 0) c.unsupported();
  const value matrix = reshaped(in_floats(weight), {-1, weight.size(-1), 1});
  const bool by_output = bias && bias->dim() == 1 && bias->numel() == matrix.size(0);
  const value y = convolved(x, {.weight = matrix}, by_output ? bias : std::nullopt, c.sizes());
  return bias && !by_output ? y + *bias : y;
}

inline std::optional<value> if_given(const call& c, std::string_view name) {
  return c.has(name) ? std::optional(c[name]) : std::nullopt;
}

inline value matmul(const call& c, const value& a, const value& b,
                    const std::optional<value>& bias = {}) {
  return linear(c, a, b.dim() == 2 ? transposed(in_floats(b), 0, 1) : b, bias);
}

inline value conv1d(const call& c) {
  const value weight = c["weight"];
  const std::int64_t reach = c.whole("dilation") * (weight.size(2) - 1);
  std::int64_t both = c.raw("padding").isString() ? 0 : 2 * c.whole("padding");
  if (c.raw("padding").isString() && c.raw("padding").toStringRef() == "same") both = reach;
  value x = c.self();
  x = in_layout(x, natural(x, x.size(-2) * x.size(-1)));
  if (both > 0) {
    x = rearranged(x, [&](const Tensor& each) {
      return at::constant_pad_nd(each, {both / 2, both - (both / 2)});
    });
  }
  const std::int64_t groups = c.whole("groups");
  extents sizes(c.sizes());
  const std::int64_t outputs = sizes[sizes.size() - 2] /= groups;
  std::vector<value> parts;
  for (std::int64_t group = 0; group != groups; ++group) {
    const auto share = [&](const value& of) {
      return sliced(in_floats(of), 0, group * outputs, outputs);
    };
    parts.push_back(
        convolved(groups == 1 ? x : sliced(x, -2, group * weight.size(1), weight.size(1)),
                  {.weight = share(weight),
                   .length = x.size(-1),
                   .stride = c.whole("stride"),
                   .dilation = c.whole("dilation")},
                  c.has("bias") ? std::optional(share(c["bias"])) : std::nullopt, sizes));
  }
  return joined(parts, -2);
}

inline value embedding(const call& c) {
  value table = in_floats(c["weight"]);
  if (c.flag("scale_grad_by_freq") || c.flag("sparse") || table.size(0) > most_indices)
    c.unsupported();
  table = for_reading(table.strides[1] == 1 ? table : copied_to_slot(table));
  const value indices = required(c["indices"], 0, table.size(0) - 1);
  const selection from{.home = table.home,
                       .learns = table.slot_learns,
                       .rows = {table.offset},
                       .step = table.strides[0]};
  const std::int64_t samples = indices.at.samples;
  const draft lookup{.samples = samples,
                     .count = std::ssize(indices.in_rows),
                     .depth = table.size(1),
                     .in = {indices.in_rows}};
  draft forward = lookup;
  forward.out = c.on().target().new_rows(samples, lookup.count * lookup.depth, from.learns);
  forward.first = from.values();
  value y = indices.with(c.sizes(), {samples, indices.at.inner * lookup.depth},
                         c.on().emit("look up", forward));
  c.on().later(samples, y.in_rows,
               [backward = lookup, from, on = &c.on()](const rows& gradient) mutable {
                 backward.in[1] = gradient;
                 backward.first = from.gradients();
                 on->emit("look up gradient", backward);
               });
  if (c.whole("padding_idx") < 0) return y;
  const value padding = equal(indices, like(y, static_cast<double>(c.whole("padding_idx"))));
  extents column = indices.sizes;
  column.push_back(1);
  return where(reshaped(padding, column), detached(y), y);
}

/// With the call's `weight` and `bias`, if it has them, in this shape.
inline value with_weights(const call& c, const value& x, c10::IntArrayRef shape) {
  const auto part = [&](const char* name) { return reshaped(c[name], shape); };
  if (c.has("weight") && c.has("bias")) return scaled_and_shifted(x, part("weight"), part("bias"));
  if (c.has("weight")) return x * part("weight");
  return c.has("bias") ? x + part("bias") : x;
}

inline value layer_norm(const call& c) {
  const std::vector<std::int64_t> shape = c.wholes("normalized_shape");
  const std::int64_t depth = c10::multiply_integers(shape);
  value y = in_layout(c.self(), natural(c.self(), depth));
  const rows x = y.in_rows;
  const draft groups{.samples = y.at.samples, .count = std::ssize(x) / depth, .depth = depth};
  draft forward = groups;
  forward.out = c.on().target().new_rows(groups.samples, std::ssize(x) + groups.count, learns(x));
  forward.in[0] = x;
  forward.first = select(c["eps"], {})->values();
  const rows made = c.on().emit("normalise", forward);
  y.in_rows.assign(made.begin(), made.begin() + std::ssize(x));
  c.on().later(groups.samples, y.in_rows,
               [backward = groups, x, made, on = &c.on()](const rows& gradient) mutable {
                 backward.out = on->target().new_rows(backward.samples, std::ssize(x), false);
                 backward.in = {made, gradient};
                 on->pass_back(x, on->emit("normalise gradient", backward));
               });
  return with_weights(c, y, shape);
}

inline value rms_norm(const call& c) {
  const std::vector<std::int64_t> shape = c.wholes("normalized_shape");
  std::vector<std::int64_t> dims(shape.size());
  std::iota(dims.begin(), dims.end(), -std::ssize(shape));
  const value x = c.self();
  const value eps = c.has("eps") ? c["eps"] : like(x, std::numeric_limits<float>::epsilon());
  return with_weights(c, x * rsqrt(mean(square(x), dims) + eps), shape);
}

inline value weight_norm(const call& c) {
  const value v = c.self();
  if (c.whole("dim") != 0 || v.dim() < 2 || c["g"].dim() != v.dim()) c.unsupported();
  std::vector<std::int64_t> others(v.sizes.size() - 1);
  std::iota(others.begin(), others.end(), 1);
  return v * (c["g"] * rsqrt(sum(square(v), others)));
}

inline value batch_norm(const call& c) {
  const value x = in_layout(c.self(), natural(c.self()));
  extents shape(x.sizes.size(), 1);
  shape[1] = x.size(1);
  std::vector<std::int64_t> dims(x.sizes.size() - 1);
  std::iota(dims.begin(), dims.end(), 1);
  dims[0] = 0;
  const bool training = c.flag("training");
  const auto stored = [&](const char* name) {
    value statistic = reshaped(c[name], shape);
    statistic.sampled = false;
    return statistic;
  };
  const value centre = training ? mean(x, dims) : stored("running_mean");
  const value centred = x - centre;
  const value variance = training ? mean(square(centred), dims) : stored("running_var");
  if (training && c.has("running_mean")) {
    const auto count = static_cast<double>(x.numel()) / static_cast<double>(x.size(1));
    // The old value is read at the end too, since a layer may be called twice.
    const auto track = [momentum = c["momentum"]](const value& average, const value& latest) {
      if (average.home == nullptr) refuse("the statistics of a batch norm are computed");
      average.on->last([=] {
        const layout at{average.numel(), 1};
        average.on->store(at.samples, rows_in((detached(latest) - average) * momentum, at),
                          *select(average, at));
      });
    };
    track(stored("running_mean"), centre);
    track(stored("running_var"), variance * (count / (count - 1)));
  }
  value scale = rsqrt(variance + c["eps"]);
  if (c.has("weight")) scale = scale * reshaped(c["weight"], shape);
  return c.has("bias") ? scaled_and_shifted(centred, scale, reshaped(c["bias"], shape))
                       : centred * scale;
}

/// With one draw for each element of a mask of these sizes.
inline value dropped_out(const call& c, const value& given, const value& chance,
                         c10::IntArrayRef sizes) {
  const value x = in_layout(given, natural(given, given.numel() / c10::multiply_integers(sizes)));
  const std::int64_t elements = c10::multiply_integers(sizes);
  const std::int64_t count = elements / x.at.samples;
  draft mask{.samples = x.at.samples,
             .count = count,
             .out = c.on().target().new_rows(x.at.samples, count, false),
             .first = select(chance, {})->values()};
  mask.second = c.from().noise(elements, mask.depth);
  const layout at{x.at.samples, std::max<std::int64_t>(x.at.inner * elements / x.numel(), 1)};
  return x * x.with(sizes, at, c.on().emit("dropout mask", std::move(mask)));
}

inline value dropout(const call& c, std::size_t drawn_dims) {
  if (!c.flag("train") || c.is("p", 0)) return c.self();
  if (c.is("p", 1)) return c.self() * 0;
  extents sizes = c.self().sizes;
  std::fill(sizes.begin() + static_cast<std::ptrdiff_t>(std::min(drawn_dims, sizes.size())),
            sizes.end(), 1);
  return dropped_out(c, c.self(), c["p"], sizes);
}

/// Any pooling over the last dimension. One with no `kernel_size` is adaptive.
inline value pool1d(const call& c, reduction how) {
  const value x = c.self();
  const std::int64_t length = x.size(-1);
  const std::int64_t count = c.sizes().back();
  std::vector<window> windows(static_cast<std::size_t>(count));
  std::vector<double> shares;
  for (std::int64_t i = 0; window& places : windows) {
    std::int64_t start = i * length / count;
    std::int64_t end = (((i + 1) * length) + count - 1) / count;
    const std::int64_t step = c.has("dilation") ? c.whole("dilation") : 1;
    if (c.has("kernel_size")) {
      start =
          (i * c.whole(c.wholes("stride").empty() ? "kernel_size" : "stride")) - c.whole("padding");
      end = std::min(start + (c.whole("kernel_size") * step), length + c.whole("padding"));
    }
    for (std::int64_t place = start; place < end; place += step) {
      if (place >= 0 && place < length) places.push_back(place);
    }
    if (places.empty()) c.unsupported();
    shares.push_back(
        1.0 / static_cast<double>(c.flag("count_include_pad") ? end - start : std::ssize(places)));
    ++i;
  }
  const value y = pooled(x, length, windows, how, c.sizes());
  return how == reduction::sum ? y * constant(c.on(), at::tensor(shares)) : y;
}

}  // namespace drover::detail::lower
