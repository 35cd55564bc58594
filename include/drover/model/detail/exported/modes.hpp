#pragma once

// How a graph that was exported in training mode runs in evaluation mode.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <ATen/core/ivalue.h>

#include <drover/model/detail/exported/format/graph.hpp>
#include <drover/model/detail/exported/operator_call.hpp>
#include <drover/os/error.hpp>

namespace drover::detail::exported {

/// What becomes of an operator's call while its module evaluates.
struct evaluation_rule {
  enum class action : std::uint8_t { same, switch_off, skip, unknown };

  action what = action::same;
  std::size_t position = 0;  ///< of the argument to switch off
  c10::IValue off{};
  std::string effect{};  ///< why it is unknown
};

/// The position of a call's rate of dropout. Attention and recurrent layers count only if they had
/// some, since most models leave theirs off.
inline std::optional<std::size_t> dropout_argument(const node& stated, const operator_call& call) {
  const bool is_dropout = operator_name(stated).find("dropout") != std::string_view::npos;
  for (std::size_t i = 0; i != call.formals().size(); ++i) {
    const std::string& name = call.formals()[i].name();
    if (is_dropout ? name == "p"
                   : name.starts_with("dropout") && call.fixed(i).isDouble() &&
                         call.fixed(i).toDouble() > 0)
      return i;
  }
  return std::nullopt;
}

/// Finds the rules for a graph's calls, which it must be shown in order.
class mode_analysis {
 public:
  explicit mode_analysis(const graph& of) : graph_(&of), viewed_weight_(of.values) {
    for (std::size_t i = 0; i != of.weights.size(); ++i) viewed_weight_[i] = i;
  }

  /// Throws `error` if it changes a tensor that a checkpoint would not hold.
  evaluation_rule rule_for(const node& stated, const operator_call& call) {
    using enum evaluation_rule::action;
    if (const weight* changed = follow_views(stated, call)) {
      if (changed->kind == weight::role::constant) {
        fail("it changes ", changed->name, ", which is not in its state dict, so no checkpoint ",
             "would hold it. Register it as a persistent buffer, or clone() it if only a copy is ",
             "meant to change");
      }
      if (changed->name.ends_with("num_batches_tracked") && operator_name(stated) == "add_")
        return {skip};
      return {.what = unknown, .effect = concat("changes ", changed->name)};
    }
    for (std::size_t i = 0; i != call.formals().size(); ++i) {
      const std::string& name = call.formals()[i].name();
      if (name == "dropout_p") return {switch_off, i, 0.0};
      if (name != "train" && name != "training" && name != "use_input_stats") continue;
      // A norm that keeps no statistics uses those of its input in either mode.
      const operand* const statistics = stated.argument("running_mean");
      if (statistics != nullptr && statistics->as<reference>() == nullptr) return {};
      modes_seen& seen = stated.in_layer ? layers_ : other_calls_;
      (call.fixed(i).isBool() && !call.fixed(i).toBool() ? seen.off : seen.on) = true;
      return {switch_off, i, false};
    }
    if (!call.handle().hasTag(at::Tag::nondeterministic_seeded)) return {};
    return {.what = unknown, .effect = concat("draws random numbers with ", stated.target)};
  }

  /// Whether it has layers with modes, and all of them were evaluating when it was exported.
  /// PyTorch's layers tell that best: a call of `F.dropout` is on unless it is given the mode.
  [[nodiscard]] bool was_evaluating() const noexcept {
    return !layers_.on && (layers_.off || (other_calls_.off && !other_calls_.on));
  }

 private:
  struct modes_seen {
    bool on = false;
    bool off = false;
  };

  /// Notes which results are views of a weight. Returns the weight that it writes to, if any.
  const weight* follow_views(const node& stated, const operator_call& call) {
    const weight* changed = nullptr;
    for (std::size_t i = 0; i != call.formals().size(); ++i) {
      const c10::AliasInfo* const alias = call.formals()[i].alias_info();
      if (alias == nullptr || call.given(i) == nullptr) continue;
      std::optional<std::size_t> viewed;
      for_each_value(std::span(call.given(i), 1), [&](std::size_t value) {
        if (viewed_weight_[value]) viewed = viewed_weight_[value];
      });
      if (!viewed) continue;
      // Operators such as unsqueeze_ change a view, and no element.
      if (alias->isWrite() && !call.handle().hasTag(at::Tag::inplace_view))
        changed = &graph_->weights[*viewed];
      for_each_value(stated.results, [&](std::size_t value) { viewed_weight_[value] = viewed; });
    }
    return changed;
  }

  const graph* graph_;
  std::vector<std::optional<std::size_t>> viewed_weight_;  ///< by value
  modes_seen layers_;
  modes_seen other_calls_;
};

}  // namespace drover::detail::exported
