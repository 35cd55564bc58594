#pragma once

// The marks that export leaves where it has changed how a model learns.

#include <cstddef>
#include <ranges>
#include <span>
#include <string>
#include <vector>

#include <torch/types.h>

#include <drover/model/detail/exported/program.hpp>
#include <drover/os/error.hpp>

namespace drover::detail::exported {

/// For each value, whether the outputs depend on it; with `by_gradients`, by no `no_grad` block.
inline std::vector<bool> values_in_use(const graph& of, bool by_gradients) {
  std::vector<bool> used(of.values);
  const auto use = [&](std::size_t value) { used[value] = true; };
  for_each_value(std::span(&of.outputs, 1), use);
  for (const node& call : of.nodes | std::views::reverse) {
    bool matters = operator_name(call).ends_with('_');  // it may write into a view of an output
    for_each_value(call.results, [&](std::size_t value) { matters = matters || used[value]; });
    const bool blocked = by_gradients && call.settings.gradients == false;
    if (matters && !blocked && operator_name(call) != "sym_size")
      for_each_value(call.arguments, use);
  }
  return used;
}

/// A module's backward hook is an `autograd.Function` too. One that returns its argument leaves
/// only `x.view_as(x)`.
inline void require_no_own_backward(const graph& of) {
  for (const node& call : of.nodes) {
    std::vector<std::size_t> given;
    for_each_value(call.arguments, [&](std::size_t value) { given.push_back(value); });
    const bool passes_on =
        operator_name(call) == "view_as" && given.size() == 2 && given[0] == given[1];
    if (!call.in_function && !passes_on) continue;
    fail(of.name_of_module(call.module), " seems to call an autograd.Function, a backward hook or ",
         "a reentrant checkpoint, whose backward pass export drops. ", use_the_exporter);
  }
}

/// Export makes a constant of a parameter that `forward` finds in a plain list, dict or closure.
inline void require_no_copied_parameter(const program& of) {
  const graph& stated = of.source();
  std::vector<bool> literal(stated.values);
  for (const node& call : stated.nodes) {
    if (operator_name(call) != "lift_fresh_copy") continue;
    for_each_value(call.arguments, [&](std::size_t value) { literal[value] = true; });
  }
  for (std::size_t copy = 0; copy != stated.weights.size(); ++copy) {
    if (literal[copy] || stated.weights[copy].kind != weight::role::constant ||
        stated.weights[copy].name.find("lifted_tensor") == std::string::npos) {
      continue;
    }
    const at::Tensor& constant = of.weights()[copy];
    for (std::size_t i = 0; const at::Tensor& each : of.weights()) {
      const std::string& name = stated.weights[i++].name;
      if (!each.requires_grad() || each.dtype() != constant.dtype() || !each.equal(constant))
        continue;
      fail("it has a fixed copy of the parameter ", name,
           ", which would never learn. Export makes ",
           "one when forward reads a parameter through a plain list. ", use_the_exporter);
    }
  }
}

inline void require_gradients_to_arrive(const program& of) {
  const std::vector<bool> used = values_in_use(of.source(), false);
  const std::vector<bool> reached = values_in_use(of.source(), true);
  const std::vector<at::Tensor>& all = of.weights();
  for (std::size_t i = 0; i != all.size(); ++i) {
    if (!all[i].requires_grad() || !used[i] || reached[i]) continue;
    bool by_another_name = false;
    for (std::size_t k = 0; k != all.size(); ++k) {
      by_another_name = by_another_name || (reached[k] && all[k].is_same(all[i]));
    }
    if (by_another_name) continue;
    fail("no gradient can reach the parameter ", of.source().weights[i].name,
         ", so it would never ", "learn. If that is meant, call requires_grad_(False) on it. ",
         use_the_exporter);
  }
}

/// Throws `error` if the program shows that it may not learn as its model does.
inline void require_no_trap(const program& of) {
  require_no_own_backward(of.source());
  require_no_copied_parameter(of);
  require_gradients_to_arrive(of);
}

}  // namespace drover::detail::exported
