#pragma once

// One node of a graph, ready to run.

#include <cstddef>
#include <optional>
#include <string>
#include <utility>
#include <variant>

#include <ATen/core/grad_mode.h>
#include <ATen/core/stack.h>

#include <drover/model/detail/exported/format/arithmetic.hpp>
#include <drover/model/detail/exported/modes.hpp>
#include <drover/model/detail/exported/operator_call.hpp>
#include <drover/model/detail/exported/recurrent_call.hpp>
#include <drover/os/error.hpp>
#include <drover/torch/autocast.hpp>

namespace drover::detail::exported {

class instruction {
 public:
  /// The node must outlive it. Throws `error` if it cannot be run.
  instruction(const node& stated, const value_users& users, mode_analysis& modes)
      : node_(&stated), arithmetic_(find_arithmetic(stated.target)) {
    if (arithmetic_ == nullptr) {
      rule_ = modes.rule_for(stated, call_.emplace(stated));
      dropout_ = dropout_argument(stated, *call_);
      recurrent_ = recurrent_call::of(stated, users);
    } else if (std::ssize(stated.arguments) != arithmetic_->arity ||
               stated.arguments.front().is_list || stated.arguments.back().is_list) {
      fail_damaged("its call of ", stated.target, " has the wrong arguments");
    }
  }

  [[nodiscard]] const node& source() const noexcept { return *node_; }
  [[nodiscard]] const evaluation_rule& rule() const noexcept { return rule_; }

  /// Returns whether it has such a rate.
  bool set_dropout(double rate) {
    if (dropout_) call_->fix(*dropout_, rate);
    return dropout_.has_value();
  }

  /// Adds its results to the frame. `stack` is only room to work in.
  void run(frame& values, torch::jit::Stack& stack, bool evaluating) const {
    if (arithmetic_ != nullptr) {
      stack = {calculate(values)};
    } else {
      call_->load(values, stack);
      call(stack, evaluating ? rule_.what : evaluation_rule::action::same);
    }
    for (std::size_t i = 0; i != stack.size() && i != node_->results.size(); ++i) {
      store(std::move(stack[i]), node_->results[i], values);
    }
  }

 private:
  [[nodiscard]] c10::IValue calculate(const frame& values) const {
    const auto number_of = [&](const operand& given) -> number {
      const c10::IValue value = values[given.items.front()];
      if (value.isBool()) return value.toBool();
      return value.isDouble() ? number(value.toDouble()) : number(value.toInt());
    };
    return std::visit([](auto result) { return c10::IValue(result); },
                      arithmetic_->apply(number_of(node_->arguments.front()),
                                         number_of(node_->arguments.back())));
  }

  void call(torch::jit::Stack& stack, evaluation_rule::action action) const {
    using enum evaluation_rule::action;
    if (action == skip) return stack.resize(1);  // in place, so its result is its first argument
    if (action == switch_off) stack[rule_.position] = rule_.off;
    const at::AutoGradMode gradients(
        node_->settings.gradients.value_or(at::GradMode::is_enabled()));
    std::optional<autocast> precision;
    if (node_->settings.without_autocast) precision.emplace(at::kFloat);
    recurrent_ ? recurrent_->run(call_->handle(), stack) : call_->handle().callBoxed(stack);
  }

  void store(c10::IValue result, const operand& place, frame& values) const {
    if (const auto* single = place.as<reference>())
      values.values[single->value] = std::move(result);
    else if (place.is_list)
      store_list(result.toListRef(), place, values);
  }

  void store_list(c10::ArrayRef<c10::IValue> results, const operand& place, frame& values) const {
    if (results.size() != place.items.size()) {
      fail(node_->target, " gave ", results.size(), " tensors, and ", place.items.size(), " when ",
           "it was exported. Give the model inputs of the sizes that it had then");
    }
    for (std::size_t i = 0; i != results.size(); ++i) {
      if (const auto* each = std::get_if<reference>(&place.items[i]))
        values.values[each->value] = results[i];
    }
  }

  const node* node_;
  const arithmetic* arithmetic_;  ///< null if it calls an operator
  std::optional<operator_call> call_;
  std::optional<recurrent_call> recurrent_;
  evaluation_rule rule_;
  std::optional<std::size_t> dropout_;
};

}  // namespace drover::detail::exported
