#pragma once

// What an exported program computes, as plain data.

#include <complex>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <drover/model/detail/exported/format/input_shapes.hpp>

namespace drover::detail::exported {

/// A weight, an input, or a result of an earlier node.
struct reference {
  std::size_t value = 0;
  bool is_tensor = true;  ///< or else it is a number
};

/// A member of one of PyTorch's enumerations, by its number in the file.
struct enumerator {
  enum class family : std::uint8_t { dtype, layout, memory_format };
  family of = family::dtype;
  std::int64_t code = 0;
};

/// Stands for whatever device the model is on when it runs.
struct own_device {};

using item = std::variant<std::monostate, bool, std::int64_t, double, std::complex<double>,
                          std::string, enumerator, own_device, reference>;

/// An argument or a result of a node.
struct operand {
  std::string name{};
  std::vector<item> items{};  ///< exactly one, unless it is a list
  bool is_list = false;

  /// Its one item, if that is a `T`.
  template <class T>
  [[nodiscard]] const T* as() const {
    return is_list ? nullptr : std::get_if<T>(&items.front());
  }
};

/// Calls `visit` with the number of each value that these refer to.
template <class Visit>
void for_each_value(std::span<const operand> operands, Visit visit) {
  for (const operand& each : operands) {
    for (const item& one : each.items) {
      if (const auto* found = std::get_if<reference>(&one)) visit(found->value);
    }
  }
}

/// What the `with` blocks around a node have set.
struct block_settings {
  std::optional<bool> gradients{};
  bool without_autocast = false;
};

struct node {
  std::string target;  ///< such as "torch.ops.aten.add.Tensor" or "_operator.mul"
  std::vector<operand> arguments{};
  std::vector<operand> results{};
  std::size_t module = 0;  ///< the innermost that called it
  bool in_layer = false;   ///< whether it is the code of one of PyTorch's own layers
  /// Whether it is within the `forward` of something that is no module: an `autograd.Function`.
  bool in_function = false;
  block_settings settings{};

  [[nodiscard]] const operand* argument(std::string_view name) const {
    for (const operand& each : arguments) {
      if (each.name == name) return &each;
    }
    return nullptr;
  }
};

struct weight {
  /// A buffer that is not persistent counts as a constant, since no state dict has it.
  enum class role : std::uint8_t { parameter, buffer, constant };

  std::string name;
  role kind = role::parameter;
};

/// Values are numbered: first the weights, then the inputs, then the nodes' results in order.
struct graph {
  std::vector<std::string> modules{""};  ///< by their paths; the first is the model itself
  std::set<std::size_t> own_code{};      ///< the modules that ran any code but PyTorch's
  std::vector<weight> weights;
  std::vector<enumerator> input_types;
  input_shapes shapes;
  std::vector<node> nodes;
  operand outputs{.is_list = true};  ///< each is a tensor or None
  std::size_t values = 0;

  /// For messages.
  [[nodiscard]] std::string name_of_module(std::size_t index) const {
    return index == 0 ? "the model" : "the module \"" + modules[index] + '"';
  }
};

/// "a.b" for "a.b.weight", and "" for "weight".
inline std::string parent_of(const std::string& path) {
  const std::size_t dot = path.rfind('.');
  return dot == std::string::npos ? "" : path.substr(0, dot);
}

}  // namespace drover::detail::exported
