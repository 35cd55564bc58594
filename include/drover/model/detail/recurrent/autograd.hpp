#pragma once

// The kernel as a node of autograd's graph.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include <torch/csrc/autograd/custom_function.h>
#include <torch/types.h>

#include <drover/model/detail/recurrent/direction.hpp>
#include <drover/model/detail/recurrent/gpu_call.hpp>

namespace drover::detail::recurrent {

inline variable_list as_list(const operands& of) {
  return {of.input, of.h, of.c, of.input_weights, of.hidden_weights, of.input_bias, of.hidden_bias};
}

inline operands as_operands(const variable_list& list) {
  return {list[0], list[1], list[2], list[3], list[4], list[5], list[6]};
}

/// What the kernel computes, step by step in LibTorch's operators.
inline results step_by_step(const direction& how, const operands& in) {
  const step_layout& layout = how.layout;
  const Tensor padded =
      layout.packed()
          ? std::get<0>(at::_pad_packed_sequence(in.input, layout.batch_sizes, false, 0, 0))
          : in.input;
  const Tensor zeros = padded.new_zeros({padded.size(1), in.hidden_weights.size(1)});
  const Tensor lengths = layout.lengths.defined()
                             ? layout.lengths
                             : at::full({1}, padded.size(0), padded.options().dtype(at::kLong));
  Tensor h = in.h.defined() ? in.h : zeros;
  Tensor c = in.c.defined() ? in.c : zeros;
  variable_list steps = padded.unbind();
  for (std::size_t turn = 0; turn != steps.size(); ++turn) {
    const std::size_t t = how.reverse ? steps.size() - 1 - turn : turn;
    const Tensor live = lengths.gt(static_cast<std::int64_t>(t)).unsqueeze(1);
    const Tensor x = at::where(live, steps[t], 0);
    const auto [next_h, next_c] =
        how.kind == cell::lstm ? at::lstm_cell(x, {h, c}, in.input_weights, in.hidden_weights,
                                               in.input_bias, in.hidden_bias)
                               : std::tuple(at::gru_cell(x, h, in.input_weights, in.hidden_weights,
                                                         in.input_bias, in.hidden_bias),
                                            c);
    h = at::where(live, next_h, h);
    c = at::where(live, next_c, c);
    steps[t] = at::where(live, h, 0);
  }
  const Tensor output = at::stack(steps);
  return {layout.packed() ? std::get<0>(at::_pack_padded_sequence(output, lengths, false)) : output,
          h, c};
}

/// Calls `work` with the kernel for the input's device.
template <class Work>
auto with_kernel(const direction& how, const operands& in, Work work) {
#ifdef DROVER_TORCH_CUDA
  if (in.input.is_cuda()) return work(gpu_call(how, in));
#endif
  return work(kernel_call(how, in));
}

struct kernel_node : torch::autograd::Function<kernel_node> {
  using context = torch::autograd::AutogradContext;
  using maybe = const std::optional<Tensor>&;

  struct saved_direction : torch::CustomClassHolder {
    explicit saved_direction(direction of) : how(std::move(of)) {}
    direction how;
  };

  /// Returns h, then c if there is one, then the output if it is wanted.
  static variable_list forward(context* ctx, const Tensor& input, maybe h, maybe c,
                               const Tensor& input_weights, const Tensor& hidden_weights,
                               maybe input_bias, maybe hidden_bias, const direction& how) {
    variable_list saved{
        input,          h.value_or(Tensor()),          c.value_or(Tensor()),          input_weights,
        hidden_weights, input_bias.value_or(Tensor()), hidden_bias.value_or(Tensor())};
    const results out = with_kernel(how, as_operands(saved),
                                    [&](const auto& call) { return call.forward(&saved); });
    ctx->save_for_backward(std::move(saved));
    ctx->saved_data["how"] = c10::IValue::make_capsule(c10::make_intrusive<saved_direction>(how));
    ctx->set_materialize_grads(false);
    variable_list list{out.h, out.c, out.output};
    std::erase_if(list, [](const Tensor& each) { return !each.defined(); });
    return list;
  }

  static variable_list backward(context* ctx, const variable_list& gradients) {
    const auto kept = ctx->saved_data["how"].toCapsule();
    const direction& how = static_cast<const saved_direction&>(*kept).how;
    const variable_list saved = ctx->get_saved_variables();
    const operands in = as_operands(saved);
    const results from = as_results(how, gradients);
    const bool of_weights = std::any_of(saved.begin() + 3, saved.begin() + 7, learns);
    variable_list to =
        at::GradMode::is_enabled()
            ? differentiable_gradients(as_list(in), {from.output, from.h, from.c},
                                       [&](const variable_list& views) -> variable_list {
                                         const results out = step_by_step(how, as_operands(views));
                                         return {out.output, out.h, out.c};
                                       })
            : as_list(with_kernel(how, in, [&](const auto& call) {
                return call.backward(at::TensorList(saved).slice(as_list(in).size()), from,
                                     learns(in.input), of_weights);
              }));
    to.emplace_back();  // for `how`
    return to;
  }

  static results as_results(const direction& how, const variable_list& list) {
    return {.output = how.every_step ? list.back() : Tensor(),
            .h = list.front(),
            .c = how.kind == cell::lstm ? list[1] : Tensor()};
  }
};

/// Whether a gradient may be asked for.
inline bool needs_tape(const operands& in) {
  return at::GradMode::is_enabled() && std::ranges::any_of(as_list(in), learns);
}

/// Runs a direction on the kernel, as a node of the graph if it needs to be one.
inline results run_direction(const direction& how, const operands& in) {
  if (!needs_tape(in))
    return with_kernel(how, in, [](const auto& call) { return call.forward(nullptr); });
  using maybe = std::optional<Tensor>;  // the only way to pass an undefined one
  return kernel_node::as_results(
      how, kernel_node::apply(in.input, maybe(in.h), maybe(in.c), in.input_weights,
                              in.hidden_weights, maybe(in.input_bias), maybe(in.hidden_bias), how));
}

}  // namespace drover::detail::recurrent
