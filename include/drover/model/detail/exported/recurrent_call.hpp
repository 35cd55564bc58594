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
#include <torch/nn/options/rnn.h>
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
    if (!run_on_kernel(weights, stack)) stock.callBoxed(stack);
  }

 private:
  /// The operators' arguments.
  enum position : std::uint8_t {
    input,
    hx,
    params,
    has_biases,
    num_layers,
    dropout,
    train,
    bidirectional,
    batch_first
  };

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

  bool run_on_kernel(const std::vector<at::Tensor>& weights, torch::jit::Stack& stack) const {
    const bool is_lstm = kind_ == recurrent::cell::lstm;
    const std::vector<at::Tensor> states =
        is_lstm ? stack[hx].toTensorVector() : std::vector{stack[hx].toTensor(), at::Tensor()};
    if (states.size() != 2 || stack[input].toTensor().dim() != 3) return false;
    const auto steps_first = [swap = stack[batch_first].toBool()](const at::Tensor& rows) {
      return swap ? rows.transpose(0, 1) : rows;
    };
    const auto options =
        torch::nn::detail::RNNOptionsBase(torch::kLSTM, weights[0].size(-1), weights[1].size(-1))
            .num_layers(stack[num_layers].toInt())
            .bias(stack[has_biases].toBool())
            .dropout(stack[dropout].toDouble())
            .bidirectional(stack[bidirectional].toBool());
    const recurrent::layer_stack layers{kind_, options, weights, stack[train].toBool()};
    const at::Tensor rows = steps_first(stack[input].toTensor());
    const recurrent::module_state initial{states[0], states[1]};
    if (!layers.suits(rows, {}, initial)) return false;

    const bool every_step = every_step_ || options.bidirectional();
    const auto all = layers.run(rows, {}, initial, every_step);
    const auto final = final_state_ ? recurrent::final_state(all) : recurrent::module_state{};
    // The last step alone, as a sequence of one, gives the same to all that index it.
    stack = {steps_first(every_step ? all.back().output : all.back().h.unsqueeze(0)), final.h};
    if (is_lstm) stack.emplace_back(final.c);
    return true;
  }

  recurrent::cell kind_ = recurrent::cell::lstm;
  bool every_step_ = true;
  bool final_state_ = false;  ///< whether anything uses it
};

}  // namespace drover::detail::exported
