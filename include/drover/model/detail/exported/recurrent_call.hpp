#pragma once

// A graph's LSTM and GRU nodes, on drover's kernel.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/stack.h>
#include <torch/types.h>

#include <drover/model/detail/exported/format/graph.hpp>
#include <drover/model/detail/recurrent/layers.hpp>
#include <drover/torch/autocast.hpp>

namespace drover::detail::exported {

/// For each value, the nodes that take it, with a null if the graph returns it.
using value_users = std::vector<std::vector<const node*>>;

class recurrent_call {
 public:
  /// Nothing unless the node is an LSTM or a GRU. Its arguments must suit its operator.
  static std::optional<recurrent_call> of(const node& call, const value_users& users) {
    const bool is_lstm = call.target == "torch.ops.aten.lstm.input";
    if (!is_lstm && call.target != "torch.ops.aten.gru.input") return std::nullopt;
    recurrent_call result;
    result.kind_ = is_lstm ? recurrent::cell::lstm : recurrent::cell::gru;
    if (const auto* flag = call.argument("batch_first")->as<bool>()) {
      result.every_step_ = !only_last_step_is_used(call, *flag ? 1 : 0, users, 0);
    }
    for_each_value(std::span(call.results).subspan(1), [&](std::size_t value) {
      result.final_state_ = result.final_state_ || !users[value].empty();
    });
    return result;
  }

  /// Replaces the arguments on `stack` with the results. ATen's operator runs where the kernel
  /// would not in `drover::nn`, and autocast is ignored as it is there.
  void run(const c10::OperatorHandle& stock, torch::jit::Stack& stack) const {
    const std::vector<at::Tensor> weights = stack[params].toTensorVector();
    if (weights.size() < 2) return stock.callBoxed(stack);
    std::optional<autocast> off;
    if (recurrent::ignores_autocast(stack[input].toTensor())) {
      off.emplace(at::kFloat);
      convert_inputs(stack, weights.front().scalar_type());
    }
    if (recurrent::deferred_calls().is_on) {  // the recorder must see the operator
      recurrent::deferred_calls().owes_kernel = true;
      return stock.callBoxed(stack);
    }
    if (!recurrent::run_on_kernel(kind_, stack, every_step_, final_state_))
      recurrent::run_on_libtorch(stock, stack);
  }

 private:
  using enum recurrent::argument::position;

  /// Whether its first result is only indexed as in `output[:, -1]`, or not used at all.
  static bool only_last_step_is_used(const node& maker, std::int64_t steps_dim,
                                     const value_users& users, int depth) {
    const auto* const result =
        maker.results.empty() ? nullptr : maker.results.front().as<reference>();
    if (result == nullptr || depth > 2) return false;
    return std::ranges::all_of(users[result->value], [&](const node* user) {
      if (user == nullptr) return false;
      const auto has = [&](const char* name, std::int64_t value) {
        const operand* const given = user->argument(name);
        return given != nullptr && given->as<std::int64_t>() != nullptr &&
               *given->as<std::int64_t>() == value;
      };
      if (user->target == "torch.ops.aten.select.int")
        return has("dim", steps_dim) && has("index", -1);
      return user->target == "torch.ops.aten.slice.Tensor" && has("dim", 1 - steps_dim) &&
             only_last_step_is_used(*user, steps_dim, users, depth + 1);
    });
  }

  static void convert_inputs(torch::jit::Stack& stack, at::ScalarType type) {
    stack[input] = stack[input].toTensor().to(type);
    if (stack[hx].isTensor()) {
      stack[hx] = stack[hx].toTensor().to(type);
      return;
    }
    std::vector<at::Tensor> states = stack[hx].toTensorVector();
    for (at::Tensor& each : states) each = each.to(type);
    stack[hx] = states;
  }

  recurrent::cell kind_ = recurrent::cell::lstm;
  bool every_step_ = true;
  bool final_state_ = false;  ///< whether anything uses it
};

}  // namespace drover::detail::exported
