#pragma once

// ATen's operators in terms of values. An operator's form in place, such as relu_, needs no entry
// of its own. A result may have any sizes with the right count of elements.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <numbers>
#include <string>
#include <string_view>
#include <vector>

#include <drover/train/detail/lower/losses.hpp>
#include <drover/train/detail/lower/recurrent.hpp>
#include <drover/train/detail/record/recorder.hpp>

namespace drover::detail::lower {

/// The results that an operator's code gives. Any others, such as indices, cannot be used.
struct lowered {
  lowered(value one) : all{std::move(one)} {}                 // NOLINT(google-explicit-constructor)
  lowered(std::vector<value> many) : all(std::move(many)) {}  // NOLINT(google-explicit-constructor)
  std::vector<value> all;
};

/// For an operator that only rearranges the elements of its first argument.
inline lowered rearrange(const call& c) {
  if (c.has("value") && c.fixed("value") != 0) c.unsupported();
  if (c.op().schema().overload_name() == "dtype") c.unsupported();
  return rearranged(c.tensors_in(c.arguments().slice(0, 1)), [&](const std::vector<Tensor>& given) {
    auto next = given.begin();
    torch::jit::Stack stack = record::with_tensors(c.arguments(), [&](const Tensor& each) {
      return next != given.end() ? *next++ : at::empty(each.sizes());
    });
    c.op().callBoxed(stack);
    std::vector<Tensor> results;
    record::for_each_tensor(stack, [&](const Tensor& each) { results.push_back(each); });
    return results;
  });
}

inline lowered reshape(const call& c) {
  if (c.op().schema().overload_name() == "dtype") c.unsupported();
  return reshaped(c.self(), c.sizes());
}

inline lowered convert(const call& c) {
  if (c.raw("self").toTensor().scalar_type() == at::kBool) return c.self();
  if (c.has("dtype") && c.raw("dtype").toScalarType() == at::kBool) c.unsupported();
  if (c.has("other") && c.raw("other").toTensor().scalar_type() == at::kBool) c.unsupported();
  return c.self();
}

inline value filled(const call& c, const value& with) {
  value all = expanded(with, c.sizes());
  all.sampled = false;
  return all;
}

inline value times_alpha(const call& c, const value& x) {
  return c.is("alpha", 1) ? x : x * c["alpha"];
}

inline value power(const call& c) {
  if (!c.raw("self").isTensor() || c.raw("exponent").isTensor()) c.unsupported();
  const value x = c.self();
  if (!record::is_round(c.raw("exponent").toScalar().toDouble()))
    return map("pow", x, c["exponent"]);
  const double exponent = c.fixed("exponent");
  if (exponent == 0) return filled(c, like(x, 1));
  if (exponent == 2) return square(x);
  if (exponent == 3) return square(x) * x;
  return exponent == 0.5 ? map("sqrt", x) : map("pow", x, like(x, exponent));
}

/// Whether a clamp's slope at its bound is 1, as in LibTorch 2.11, or 0, as in 2.14.
inline bool bound_is_within() {
  static const bool within = [] {
    const c10::InferenceMode normal(false);  // which turns autograd on again
    const Tensor at_bound = at::zeros({}).requires_grad_().clamp_min(0);
    return (*at_bound.grad_fn())({at::ones({})}).front().item<float>() != 0;
  }();
  return within;
}

inline value clamp(const call& c) {
  value x = c.self();
  if ((c.has("min") && c.raw("min").isTensor()) || (c.has("max") && c.raw("max").isTensor()))
    c.unsupported();
  const auto beyond = [](const value& a, const value& b) {
    return bound_is_within() ? a < b : a <= b;
  };
  if (c.has("min")) x = where(beyond(x, c["min"]), c["min"], x);
  return c.has("max") ? where(beyond(c["max"], x), c["max"], x) : x;
}

/// At either bound the slope is 0.
inline value hardtanh(const value& x, const value& low, const value& high) {
  return where(x <= low, low, where(high <= x, high, x));
}

inline value hardsigmoid(const value& x) {
  return (hardtanh(x, like(x, -3), like(x, 3)) + 3) * (1.0 / 6);
}
inline value leaky(const value& x, const value& slope) {
  return where(like(x, 0) < x, x, x * slope);
}

inline value elu(const value& x, const value& alpha, const value& input_scale) {
  return where(like(x, 0) < x, x, map("expm1", at_most(x, like(x, 0)) * input_scale) * alpha);
}

inline value softplus(const value& x, const value& threshold) {
  return where(threshold < x, x, map("log1p", map("exp", at_most(x, threshold))));
}

inline value gelu(const call& c) {
  const value x = c.self();
  if (c.raw("approximate").toStringRef() == "none") return map("gelu", x);
  const double factor = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi / 2;
  return x * sigmoid(x * ((square(x) * (2 * factor * 0.044715)) + (2 * factor)));
}

/// `max` and `amax`, or with a sign of -1 `min` and `amin`.
inline value extreme(const call& c, double sign, bool first_only) {
  const auto turned = [&](const value& x) { return sign < 0 ? -x : x; };
  const value x = turned(c.self());
  if (c.has("other")) return turned(map("maximum", x, turned(c["other"])));
  const std::vector<std::int64_t> dims = c.wholes("dim");
  if (first_only && !dims.empty()) return turned(reduced(x, dims, reduction::largest));
  // Equals share the gradient.
  const value top = reduced(detached(x), dims, reduction::largest);
  const value marks = equal(x, top);
  return turned(map("first with the gradient of second", top,
                    sum(where(marks, x, like(x, 0)), dims) / sum(marks, dims)));
}

inline value variance(const call& c) {
  const std::vector<std::int64_t> dims = c.wholes("dim");
  double correction = c.has("correction") ? c.fixed("correction") : 1;
  if (c.has("unbiased") && !c.flag("unbiased")) correction = 0;
  const value total = sum(square(c.self() - mean(c.self(), dims)), dims);
  const double count = static_cast<double>(c.self().numel()) / static_cast<double>(total.numel());
  return total * (1 / std::max(count - correction, 0.0));
}

/// Whose slope at 0 is 0.
inline value root(const value& x) {
  const value none = equal(x, like(x, 0));
  return where(none, like(x, 0), map("sqrt", where(none, like(x, 1), x)));
}

inline value norm(const call& c, const char* order) {
  const double p = c.has(order) ? c.fixed(order) : 2;
  if (p != 1 && p != 2) c.unsupported();
  return p == 1 ? sum(map("abs", c.self()), c.wholes("dim"))
                : root(sum(square(c.self()), c.wholes("dim")));
}

inline value softmax(const value& x, std::int64_t dim) {
  const value powers = map("exp", x - reduced(detached(x), dim, reduction::largest));
  return powers / sum(powers, dim);
}

inline value prelu(const call& c) {
  const value x = c.self();
  const value weight = c["weight"];
  return leaky(x, weight.numel() == 1 ? reshaped(weight, {}) : reshaped(weight, only(x, 1)));
}

inline lowered function_of_same_name(const call& c) {
  std::string_view name = std::string_view(c.op().schema().name()).substr(6);
  if (name.ends_with('_')) name.remove_suffix(1);
  return map(name, c.self());
}

using lowering_code = lowered (*)(const call&);

// Each entry is a function of the call `c`.
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define DROVER_AS(...) [](const call& c) -> lowered { return __VA_ARGS__; }

/// By their names, with a space between those that share their code.
inline std::vector<std::pair<std::string_view, lowering_code>> operator_groups() {
  using enum reduction;
  return {
      {"view reshape _unsafe_view view_as reshape_as flatten unflatten squeeze unsqueeze", reshape},
      {"permute transpose t movedim swapaxes mT numpy_T select slice narrow expand expand_as "
       "broadcast_to unfold split split_with_sizes chunk unbind cat concat stack hstack flip roll "
       "repeat "
       "tile pad _pad_enum constant_pad_nd reflection_pad1d replication_pad1d",
       rearrange},
      {"contiguous clone alias", DROVER_AS(c.self())},
      {"to _to_copy type_as", convert},
      {"detach", DROVER_AS(detached(c.self()))},
      {"broadcast_tensors",
       [](const call& c) -> lowered {
         std::vector<value> all = c.tensors_in(c.arguments());
         for (value& each : all) each = expanded(each, c.sizes());
         return all;
       }},
      {"zeros_like empty_like zero", DROVER_AS(filled(c, constant(c.on(), 0)))},
      {"ones_like", DROVER_AS(filled(c, constant(c.on(), 1)))},
      {"full_like", DROVER_AS(filled(c, c["fill_value"]))},
      {"fill", DROVER_AS(filled(c, c["value"]))},

      {"add", DROVER_AS(c.self() + times_alpha(c, c["other"]))},
      {"sub", DROVER_AS(c.self() - times_alpha(c, c["other"]))},
      {"rsub", DROVER_AS(c["other"] - times_alpha(c, c.self()))},
      {"mul", DROVER_AS(c.self() * c["other"])},
      {"div true_divide",
       [](const call& c) -> lowered {
         if (c.has("rounding_mode")) c.unsupported();
         return c.self() / c["other"];
       }},
      {"neg", DROVER_AS(-c.self())},
      {"reciprocal", DROVER_AS(1 / c.self())},
      {"rsqrt", DROVER_AS(rsqrt(c.self()))},
      {"pow", DROVER_AS(power(c))},
      {"relu sigmoid tanh exp expm1 log log1p sqrt square abs sin cos", function_of_same_name},
      {"clamp clip clamp_min clamp_max", DROVER_AS(clamp(c))},
      {"lt", DROVER_AS(c.self() < c["other"])},
      {"le", DROVER_AS(c.self() <= c["other"])},
      {"gt", DROVER_AS(c["other"] < c.self())},
      {"ge", DROVER_AS(c["other"] <= c.self())},
      {"eq", DROVER_AS(equal(c.self(), c["other"]))},
      {"ne", DROVER_AS(1 - equal(c.self(), c["other"]))},
      {"where", DROVER_AS(where(c["condition"], c["self"], c["other"]))},
      {"masked_fill", DROVER_AS(where(c["mask"], c["value"], c.self()))},
      {"gather", DROVER_AS(gather(c))},

      {"gelu", DROVER_AS(gelu(c))},
      {"silu", DROVER_AS(c.self() * sigmoid(c.self()))},
      {"mish", DROVER_AS(c.self() * map("tanh", softplus(c.self(), constant(c.on(), 20))))},
      {"softplus", DROVER_AS(softplus(c.self() * c["beta"], c["threshold"]) / c["beta"])},
      {"log_sigmoid", DROVER_AS(log_sigmoid(c.self()))},
      {"leaky_relu", DROVER_AS(leaky(c.self(), c["negative_slope"]))},
      {"prelu", DROVER_AS(prelu(c))},
      {"elu", DROVER_AS(elu(c.self(), c["alpha"], c["input_scale"]) * c["scale"])},
      {"celu", DROVER_AS(elu(c.self(), c["alpha"], 1 / c["alpha"]))},
      {"selu", DROVER_AS(elu(c.self(), constant(c.on(), 1.6732632423543772), constant(c.on(), 1)) *
                         1.0507009873554805)},
      {"hardtanh", DROVER_AS(hardtanh(c.self(), c["min_val"], c["max_val"]))},
      {"relu6", DROVER_AS(hardtanh(c.self(), constant(c.on(), 0), constant(c.on(), 6)))},
      {"hardsigmoid", DROVER_AS(hardsigmoid(c.self()))},
      {"hardswish", DROVER_AS(c.self() * hardsigmoid(c.self()))},
      {"glu",
       [](const call& c) -> lowered {
         const std::int64_t dim = c.whole("dim");
         const std::int64_t half = c.self().size(dim) / 2;
         return sliced(c.self(), dim, 0, half) * sigmoid(sliced(c.self(), dim, half, half));
       }},

      {"sum", DROVER_AS(lower::sum(c.self(), c.wholes("dim")))},
      {"mean", DROVER_AS(mean(c.self(), c.wholes("dim")))},
      {"max", DROVER_AS(extreme(c, 1, true))},
      {"min", DROVER_AS(extreme(c, -1, true))},
      {"amax maximum", DROVER_AS(extreme(c, 1, false))},
      {"amin minimum", DROVER_AS(extreme(c, -1, false))},
      {"var", DROVER_AS(variance(c))},
      {"std", DROVER_AS(root(variance(c)))},
      {"norm", DROVER_AS(norm(c, "p"))},
      {"linalg_vector_norm", DROVER_AS(norm(c, "ord"))},
      {"softmax", DROVER_AS(softmax(c.self(), c.whole("dim")))},
      {"log_softmax", DROVER_AS(log_softmax(c.self(), c.whole("dim")))},
      {"logsumexp",
       [](const call& c) -> lowered {
         const value top = top_of(c.self(), c.wholes("dim"));
         return map("log", lower::sum(map("exp", c.self() - top), c.wholes("dim"))) + top;
       }},
      {"max_pool1d max_pool1d_with_indices adaptive_max_pool1d", DROVER_AS(pool1d(c, largest))},
      {"avg_pool1d adaptive_avg_pool1d", DROVER_AS(pool1d(c, reduction::sum))},

      {"linear", DROVER_AS(linear(c, c.self(), c["weight"], if_given(c, "bias")))},
      {"matmul", DROVER_AS(matmul(c, c.self(), c["other"]))},
      {"mm", DROVER_AS(matmul(c, c.self(), c["mat2"]))},
      {"addmm",
       [](const call& c) -> lowered {
         if (!c.is("alpha", 1) || !c.is("beta", 1)) c.unsupported();
         return matmul(c, c["mat1"], c["mat2"], c.self());
       }},
      {"conv1d", DROVER_AS(conv1d(c))},
      {"embedding", DROVER_AS(embedding(c))},
      {"layer_norm", DROVER_AS(layer_norm(c))},
      {"rms_norm", DROVER_AS(rms_norm(c))},
      {"_weight_norm", DROVER_AS(weight_norm(c))},
      {"batch_norm", DROVER_AS(batch_norm(c))},
      {"dropout", DROVER_AS(dropout(c, c.sizes().size()))},
      {"feature_dropout", DROVER_AS(dropout(c, 2))},
      {"lstm", DROVER_AS(recurrent_layers(c, recurrent::cell::lstm))},
      {"gru", DROVER_AS(recurrent_layers(c, recurrent::cell::gru))},

      {"mse_loss", DROVER_AS(reduced_loss(c, square(error_of(c))))},
      {"l1_loss", DROVER_AS(reduced_loss(c, map("abs", error_of(c))))},
      {"huber_loss", DROVER_AS(reduced_loss(c, huber(error_of(c), c["delta"])))},
      {"smooth_l1_loss",
       DROVER_AS(reduced_loss(c, c.is("beta", 0) ? map("abs", error_of(c))
                                                 : huber(error_of(c), c["beta"]) / c["beta"]))},
      {"binary_cross_entropy", DROVER_AS(binary_cross_entropy(c))},
      {"binary_cross_entropy_with_logits", DROVER_AS(binary_cross_entropy_with_logits(c))},
      {"nll_loss nll_loss_nd", DROVER_AS(negative_log_likelihood(c, c.self()))},
      {"cross_entropy_loss",
       DROVER_AS(negative_log_likelihood(c, log_softmax(c.self(), c.self().dim() > 1 ? 1 : 0)))},
  };
}

#undef DROVER_AS

/// Null if there is none.
inline lowering_code code_for(const c10::FunctionSchema& schema) {
  static const auto all = [] {
    std::map<std::string, lowering_code> by_name;
    for (const auto& [names, code] : operator_groups()) {
      for (const std::string_view name : split(names, " ")) by_name[concat("aten::", name)] = code;
    }
    return by_name;
  }();
  std::string name = schema.name();
  if (name.ends_with('_')) name.pop_back();
  const auto found = all.find(name);
  if (found == all.end()) return nullptr;
  // Nothing changes a shape in place.
  const bool moves =
      found->second == rearrange || found->second == reshape || name == "aten::detach";
  return moves && name != schema.name() ? nullptr : found->second;
}

inline record::treatment treatment_of(const c10::FunctionSchema& schema) {
  const auto among = [&](std::string_view names) {
    return std::ranges::count(split(names, " "), std::string_view(schema.name()).substr(6)) > 0;
  };
  using record::treatment;
  if (among("rand_like randn_like new_zeros new_ones new_full new_empty"))
    return treatment::shape_only;
  if (among("_has_compatible_shallow_copy_type")) return treatment::set_data;
  if (code_for(schema) == nullptr) return treatment::unknown;
  if (among("batch_norm")) return treatment::batch_norm;
  if (among("embedding")) return treatment::embedding;
  return among("linear addmm matmul conv1d lstm gru") ? treatment::layer : treatment::known;
}

}  // namespace drover::detail::lower
