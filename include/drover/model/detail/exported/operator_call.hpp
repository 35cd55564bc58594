#pragma once

// A node of a graph, matched to one of ATen's operators.

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/stack.h>
#include <torch/version.h>

#include <drover/model/detail/exported/arguments.hpp>
#include <drover/model/detail/exported/format/graph.hpp>
#include <drover/os/error.hpp>

namespace drover::detail::exported {

inline constexpr std::string_view aten_prefix = "torch.ops.aten.";

/// "add" for "torch.ops.aten.add.Tensor", and "" if it is not ATen's.
inline std::string_view operator_name(const node& call) {
  if (!call.target.starts_with(aten_prefix)) return {};
  const std::string_view rest = std::string_view(call.target).substr(aten_prefix.size());
  return rest.substr(0, rest.find('.'));
}

/// Whether it works on tensors or checks sizes, and reaches nothing else, such as a file.
inline bool is_tensor_operator(const c10::FunctionSchema& schema) {
  const std::string& name = schema.name();
  if (name == "aten::_assert_scalar" || name.starts_with("aten::sym_constrain_range")) return true;
  const auto has_tensors = [](const c10::Argument& each) {
    return each.type()->str().starts_with("Tensor");
  };
  return name != "aten::from_file" && (std::ranges::any_of(schema.arguments(), has_tensors) ||
                                       std::ranges::any_of(schema.returns(), has_tensors));
}

/// Throws `error` unless this LibTorch has it.
inline c10::OperatorHandle find_operator(const node& call) {
  const std::string name = concat("aten::", operator_name(call));
  std::string overload = call.target.substr(call.target.rfind('.') + 1);
  if (overload == "default") overload.clear();
  const auto find = [](const std::string& base, const std::string& form) {
    return c10::Dispatcher::singleton().findSchema({base, form});
  };
  const std::optional<c10::OperatorHandle> found = find(name, overload);
  if (!found && !operator_name(call).empty()) {
    fail("it uses ", call.target, ", which LibTorch " TORCH_VERSION " lacks. Export it with that ",
         "version of PyTorch, or build with a later LibTorch");
  }
  if (!found || !is_tensor_operator(found->schema())) {
    fail("it uses ", call.target, ", and drover runs only ATen's tensor operators. Write that ",
         "part of the model with PyTorch's own");
  }
  // Export found that the strides of its own device allowed a view. Those of this one may not.
  if (name == "aten::view" && overload.empty()) return *find("aten::reshape", "");
  // `x + 1` is recorded with 1 for a tensor, which a CUDA graph would find on the wrong device.
  if (const operand* other = call.argument("other");
      other != nullptr && overload.starts_with("Tensor") && !other->is_list &&
      frame{}[other->items.front()].isScalar()) {
    return find(name, overload.replace(0, 6, "Scalar")).value_or(*found);
  }
  return *found;
}

class operator_call {
 public:
  /// Throws `error` if there is no such operator, or if it takes other arguments.
  explicit operator_call(const node& call) : handle_(find_operator(call)) {
    try {
      bind(call);
    } catch (const error& e) {
      fail("its call of ", call.target, " does not suit LibTorch " TORCH_VERSION ": ", e.what(),
           ". Export it with that version of PyTorch");
    }
  }

  [[nodiscard]] const c10::OperatorHandle& handle() const noexcept { return handle_; }
  [[nodiscard]] const std::vector<c10::Argument>& formals() const {
    return handle_.schema().arguments();
  }

  /// What the node gives for the argument at `position`; null if it leaves the default.
  [[nodiscard]] const operand* given(std::size_t position) const { return given_[position]; }
  /// That argument's value, or a stand-in if it is known only as the graph runs.
  [[nodiscard]] const c10::IValue& fixed(std::size_t position) const { return fixed_[position]; }

  /// Changes an argument that is a constant.
  void fix(std::size_t position, c10::IValue value) { fixed_[position] = std::move(value); }

  /// Replaces the contents of `stack` with the arguments.
  void load(const frame& from, torch::jit::Stack& stack) const {
    stack = fixed_;
    for (const std::size_t i : varying_) stack[i] = argument_value(*given_[i], formals()[i], from);
  }

 private:
  void bind(const node& call) {
    const bool was_view = operator_name(call) == "view";
    for (const c10::Argument& formal : formals()) {
      const operand* const stated =
          call.argument(was_view && formal.name() == "shape" ? "size" : formal.name());
      if (stated == nullptr && !formal.default_value()) fail("it lacks ", formal.name());
      if (stated != nullptr && std::ranges::any_of(stated->items, varies))
        varying_.push_back(given_.size());
      given_.push_back(stated);
      fixed_.push_back(stated != nullptr ? argument_value(*stated, formal, {})
                                         : *formal.default_value());
    }
    for (const operand& each : call.arguments) {
      if (std::ranges::count(given_, &each) == 0) fail("there is no argument ", each.name);
    }
    const std::size_t returns = handle_.schema().returns().size();
    if (returns != 0 && returns != call.results.size()) fail("it has ", returns, " results");
  }

  static bool varies(const item& each) {
    return std::holds_alternative<reference>(each) || std::holds_alternative<own_device>(each);
  }

  c10::OperatorHandle handle_;
  std::vector<const operand*> given_;
  torch::jit::Stack fixed_;
  std::vector<std::size_t> varying_;
};

}  // namespace drover::detail::exported
