#pragma once

// A graph with its weights, and the loop that runs it.

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <ATen/autocast_mode.h>
#include <c10/util/Exception.h>
#include <torch/types.h>

#include <drover/model/detail/exported/archive.hpp>
#include <drover/model/detail/exported/instruction.hpp>
#include <drover/os/error.hpp>

namespace drover::detail::exported {

class program {
 public:
  /// Throws `error` if it cannot be run, or if a weight is missing.
  program(graph stated, const named_tensors& state, const named_tensors& constants)
      : graph_(std::move(stated)), released_(graph_.nodes.size()) {
    for (const weight& each : graph_.weights) {
      const named_tensors& among = each.kind == weight::role::constant ? constants : state;
      if (!among.contains(each.name)) fail_damaged("it has no elements for ", each.name);
      weights_.push_back(among.at(each.name));
    }
    for (const enumerator type : graph_.input_types) input_types_.push_back(scalar_type_of(type));
    const value_users users = find_users();
    mode_analysis modes(graph_);
    for (const node& each : graph_.nodes) instructions_.emplace_back(each, users, modes);
    was_evaluating_ = modes.was_evaluating();
    for (std::size_t value = 0; value != users.size(); ++value) {
      const node* const last = users[value].empty() ? nullptr : users[value].back();
      if (last != nullptr)
        released_[static_cast<std::size_t>(last - graph_.nodes.data())].push_back(value);
    }
  }
  program(const program&) = delete;  // the instructions point into the graph
  program& operator=(const program&) = delete;
  ~program() = default;

  [[nodiscard]] const graph& source() const noexcept { return graph_; }
  /// In the graph's order.
  [[nodiscard]] const std::vector<at::Tensor>& weights() const noexcept { return weights_; }
  [[nodiscard]] const std::vector<at::ScalarType>& input_types() const noexcept {
    return input_types_;
  }

  /// Throws `error` unless both modes can be had from this graph.
  void require_both_modes() const {
    if (was_evaluating_) {
      fail("it was exported in evaluation mode, so it would train with no dropout and with fixed ",
           "statistics. ", use_the_exporter);
    }
    for (const instruction& each : instructions_) {
      if (each.rule().what != evaluation_rule::action::unknown) continue;
      fail(caller_of(each), ' ', each.rule().effect, ", and the file does not show whether it ",
           "does that in evaluation mode too. ", use_the_exporter);
    }
  }

  /// For the calls within a submodule. Returns whether any has such a rate.
  bool set_dropout(double rate, const std::string& submodule) {
    bool found = false;
    for (instruction& each : instructions_) {
      const bool within = submodule.empty() ||
                          (graph_.modules[each.source().module] + '.').starts_with(submodule + '.');
      if (within && each.set_dropout(rate)) found = true;
    }
    return found;
  }

  /// `evaluating` has a flag for each of the graph's modules, or is empty to run it as it stands.
  [[nodiscard]] std::vector<at::Tensor> run(at::TensorList inputs,
                                            const std::vector<bool>& evaluating) const {
    check(inputs);
    frame values{.device = (weights_.empty() ? inputs.front() : weights_.front()).device()};
    values.values.reserve(graph_.values);
    for (const at::Tensor& each : weights_) values.values.emplace_back(each);
    values.values.insert(values.values.end(), inputs.begin(), inputs.end());
    values.values.resize(graph_.values);
    torch::jit::Stack stack;
    for (std::size_t i = 0; i != instructions_.size(); ++i) {
      const instruction& next = instructions_[i];
      run(next, values, stack, !evaluating.empty() && evaluating[next.source().module]);
      for (const std::size_t value : released_[i]) values.values[value] = {};
    }
    std::vector<at::Tensor> outputs;
    outputs.reserve(graph_.outputs.items.size());
    for (const item& each : graph_.outputs.items) {
      outputs.push_back(values[each].toOptional<at::Tensor>().value_or(at::Tensor()));
    }
    return outputs;
  }

 private:
  [[nodiscard]] value_users find_users() const {
    value_users users(graph_.values);
    for (const node& each : graph_.nodes) {
      for_each_value(each.arguments, [&](std::size_t value) { users[value].push_back(&each); });
    }
    for_each_value(std::span(&graph_.outputs, 1),
                   [&](std::size_t value) { users[value].push_back(nullptr); });
    return users;
  }

  void check(at::TensorList inputs) const {
    if (inputs.size() != input_types_.size()) {
      fail("the model takes ", input_types_.size(), " tensor(s), not ", inputs.size(), "; give it ",
           "those of its example, in their order");
    }
    std::vector<std::span<const std::int64_t>> shapes;
    for (const at::Tensor& input : inputs) {
      const at::ScalarType wanted = input_types_[shapes.size()];
      const bool suits = input.defined() &&
                         (input.scalar_type() == wanted ||
                          (wanted == at::kFloat && at::isReducedFloatingType(input.scalar_type()) &&
                           at::autocast::is_autocast_enabled(input.device().type())));
      if (!suits) {
        fail("the model's input ", graph_.shapes.name(shapes.size()), " must be ", wanted, ", not ",
             input.defined() ? c10::toString(input.scalar_type()) : "undefined",
             "; convert it with to()");
      }
      shapes.emplace_back(input.sizes().data(), input.sizes().size());
    }
    graph_.shapes.check(shapes);
  }

  void run(const instruction& next, frame& values, torch::jit::Stack& stack,
           bool evaluating) const {
    if (evaluating && next.rule().what == evaluation_rule::action::unknown) {
      fail(caller_of(next), ' ', next.rule().effect, ", so it cannot evaluate while another part ",
           "trains. Keep the whole model in one mode, or export it with that part in eval()");
    }
    try {
      next.run(values, stack, evaluating);
    } catch (c10::Error& e) {
      e.add_context(concat("in ", next.source().target, ", called by ", caller_of(next)));
      throw;
    }
  }

  [[nodiscard]] std::string caller_of(const instruction& call) const {
    return graph_.name_of_module(call.source().module);
  }

  graph graph_;
  std::vector<at::Tensor> weights_;
  std::vector<at::ScalarType> input_types_;
  std::vector<instruction> instructions_;
  std::vector<std::vector<std::size_t>> released_;  ///< the values that each is the last to use
  bool was_evaluating_ = false;
};

}  // namespace drover::detail::exported
