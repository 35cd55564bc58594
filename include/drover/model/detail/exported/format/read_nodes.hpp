#pragma once

#include <complex>
#include <cstddef>
#include <functional>
#include <limits>
#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <drover/model/detail/exported/format/graph.hpp>
#include <drover/model/detail/exported/format/json.hpp>
#include <drover/model/detail/exported/format/origin.hpp>
#include <drover/os/error.hpp>

namespace drover::detail::exported {

/// What a name in the graph stands for, given whether it is a tensor's.
using name_resolver = std::function<item(const std::string&, bool)>;

inline double read_real(const json& value) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  if (value == "Infinity") return infinity;
  if (value == "-Infinity") return -infinity;
  if (value == "NaN") return std::numeric_limits<double>::quiet_NaN();
  return value.get<double>();
}

inline item read_item(std::string_view tag, const json& stated, const name_resolver& resolve) {
  using enum enumerator::family;
  const json* value = &stated;
  if (tag.starts_with("as_sym_") || tag == "as_optional_tensor") {
    const alternative inner(stated);
    tag = inner.tag;
    value = inner.value;
  }
  if (tag == "as_tensor") return resolve(name_of(value->at("name")), true);
  if (tag == "as_name") return resolve(name_of(*value), false);
  if (tag == "as_none") return {};
  if (tag == "as_bool") return value->get<bool>();
  if (tag == "as_int") return whole_of(*value);
  if (tag == "as_float") return read_real(*value);
  if (tag == "as_string") return text_of(*value);
  if (tag == "as_device") return own_device{};
  if (tag == "as_scalar_type") return enumerator{dtype, whole_of(*value)};
  if (tag == "as_layout") return enumerator{layout, whole_of(*value)};
  if (tag == "as_memory_format") return enumerator{memory_format, whole_of(*value)};
  if (tag == "as_complex") {
    return std::complex(read_real(value->at("real")), read_real(value->at("imag")));
  }
  fail("it has an argument of the kind ", excerpt(tag), ", which drover cannot pass to an ",
       "operator. Write that part of the model with ordinary tensor operations");
}

/// The tag of a list is the plural of its items'.
inline operand read_operand(const json& stated, const name_resolver& resolve) {
  const auto [tag, value] = alternative(stated);
  if (!tag.ends_with('s')) return {.items = {read_item(tag, *value, resolve)}};
  operand list{.is_list = true};
  for (const json& each : items_of(*value)) {
    list.items.push_back(read_item(tag.substr(0, tag.size() - 1), each, resolve));
  }
  return list;
}

/// The names of one graph. A `with` block is a graph of its own.
using scope = std::map<std::string, item>;

/// Appends a program's nodes to a graph that has its modules, weights and inputs. The nodes of
/// `with torch.no_grad()` and the like take their place among the rest.
class node_reader {
 public:
  explicit node_reader(graph& to) : to_(&to) {
    for (std::size_t i = 0; i != to.modules.size(); ++i) modules_.emplace(to.modules[i], i);
  }

  /// Returns the outputs.
  std::vector<item> read(const json& stated, scope names) {
    for (const json& each : items_of(stated.at("nodes"))) protect_if_assigned(each, names);
    std::vector<item> outputs = read_block(stated, std::move(names), {}, 0);
    note_silent_modules();
    return outputs;
  }

 private:
  static constexpr int max_depth = 32;

  std::vector<item> read_block(const json& stated, scope names, block_settings settings,
                               int depth) {
    if (depth > max_depth) fail("its with blocks are over ", max_depth, " deep. Remove some");
    for (const json& each : items_of(stated.at("nodes"))) {
      const std::string& target = name_of(each.at("target"));
      if (target.starts_with("torch.ops.higher_order.")) {
        read_with(each, names, settings, depth);
      } else if (target != "torch.ops.aten._assert_tensor_metadata.default") {
        // That one would tie the model to the device and the precision of its export.
        read_node(each, names, settings);
      }
    }
    std::vector<item> outputs;
    for (const json& each : items_of(stated.at("outputs"))) append(outputs, each, lookup_in(names));
    return outputs;
  }

  void read_node(const json& stated, scope& names, block_settings settings) {
    node read{.target = text_of(stated.at("target")), .settings = settings};
    if (read.target.find("._functorch.") != std::string::npos) {
      fail("it uses torch.vmap or another transform of torch.func, which drover cannot run. Write ",
           "that part with a batch dimension, by torch.einsum say");
    }
    note_origin(origin(stated.at("metadata")), read);
    for (const json& each : items_of(stated.at("inputs"))) {
      read.arguments.push_back(read_operand(each.at("arg"), lookup_in(names)));
      read.arguments.back().name = name_of(each.at("name"));
    }
    for (const json& each : items_of(stated.at("outputs"))) {
      read.results.push_back(read_operand(each, [&](const std::string& name, bool is_tensor) {
        return names[name] = reference{to_->values++, is_tensor};
      }));
    }
    if (const auto found = assignments_.find(&stated); found != assignments_.end()) {
      read.arguments.front().items = {found->second};
      read.module = module_at(parent_of(to_->weights[found->second.value].name));
      read.settings.gradients = false;
    }
    to_->nodes.push_back(std::move(read));
  }

  /// Export turns `self.buffer = value` into a copy at the graph's end, which would spoil the old
  /// value for the backward pass. So all the other nodes get a clone.
  void protect_if_assigned(const json& stated, scope& names) {
    if (stated.at("target") != "torch.ops.aten.copy_.default") return;
    const json& result = stated.at("outputs").at(0).at("as_tensor").at("name");
    if (!text_of(result).starts_with("copy__default")) return;  // the model's own are "copy_"
    item& buffer = names[name_of(stated.at("inputs").at(0).at("arg").at("as_tensor").at("name"))];
    const auto* const original = std::get_if<reference>(&buffer);
    if (original == nullptr || original->value >= to_->weights.size()) return;
    assignments_.emplace(&stated, *original);
    const reference clone{to_->values++};
    to_->nodes.push_back({.target = "torch.ops.aten.clone.default",
                          .arguments = {{.name = "self", .items = {buffer}}},
                          .results = {{.items = {clone}}}});
    buffer = clone;
  }

  /// Its arguments are the block's settings, then its graph, then that graph's inputs.
  void read_with(const json& stated, scope& names, block_settings settings, int depth) {
    const json& arguments = stated.at("inputs");
    const auto flag = [&](std::size_t at) {
      return arguments.at(at).at("arg").at("as_bool").get<bool>();
    };
    const std::string& target = text_of(stated.at("target"));
    std::size_t body_at = 1;
    if (target.ends_with(".wrap_with_set_grad_enabled")) {
      settings.gradients = flag(0);
    } else if (target.ends_with(".wrap_with_autocast")) {
      if (flag(2)) {
        fail("it turns on torch.autocast. Remove that, and set the training step's precision");
      }
      settings.without_autocast = true;
      body_at = 4;
    } else {
      fail("it uses ", target, ", and drover runs only ATen's tensor operators. Write that part ",
           "of the model without it: with torch.where in place of torch.cond, say");
    }
    const json& body = arguments.at(body_at).at("arg").at("as_graph").at("graph");
    std::vector<item> given;
    for (const json& each : std::span(items_of(arguments)).subspan(body_at + 1)) {
      append(given, each.at("arg"), lookup_in(names));
    }
    scope inner;
    bind(inner, body.at("inputs"), given);
    bind(names, stated.at("outputs"), read_block(body, std::move(inner), settings, depth + 1));
  }

  /// Makes the names in a list of operands stand for these items.
  static void bind(scope& names, const json& operands, const std::vector<item>& items) {
    std::vector<item> labels;
    for (const json& each : items_of(operands)) {
      append(labels, each, [](const std::string& name, bool) -> item { return name; });
    }
    for (std::size_t i = 0; i != labels.size(); ++i) {
      const auto* const name = std::get_if<std::string>(&labels[i]);
      if (name == nullptr) continue;
      if (i >= items.size() || std::holds_alternative<std::string>(items[i])) {
        fail_damaged("a block has no value for ", excerpt(*name));
      }
      names[*name] = items[i];
    }
  }

  static void append(std::vector<item>& to, const json& stated, const name_resolver& resolve) {
    for (item& each : read_operand(stated, resolve).items) to.push_back(std::move(each));
  }

  static name_resolver lookup_in(const scope& names) {
    return [&names](const std::string& name, bool) {
      const auto found = names.find(name);
      if (found == names.end())
        fail_damaged("its graph uses ", excerpt(name), " before it is made");
      return found->second;
    };
  }

  /// One that has no nodes, weights or children may be code that acts only in evaluation mode.
  void note_silent_modules() {
    std::set<std::size_t> seen;
    for (const node& each : to_->nodes) seen.insert(each.module);
    for (const weight& each : to_->weights) seen.insert(module_at(parent_of(each.name)));
    for (const std::string& each : to_->modules) seen.insert(module_at(parent_of(each)));
    for (std::size_t i = 0; i != to_->modules.size(); ++i) {
      if (!seen.contains(i)) to_->own_code.insert(i);
    }
  }

  void note_origin(const origin& from, node& to) {
    for (const origin::caller& each : from.callers) {
      if (const std::size_t found = module_at(each.path)) to.module = found;
      if (!each.is_pytorchs) to_->own_code.insert(to.module);
    }
    to.in_layer = !from.callers.empty() && from.callers.back().is_pytorchs && !from.in_hook();
    to.in_function = from.in_function();
    if (from.in_hook()) to_->own_code.insert(to.module);
  }

  [[nodiscard]] std::size_t module_at(std::string_view path) const {
    const auto found = modules_.find(path);
    return found == modules_.end() ? 0 : found->second;
  }

  graph* to_;
  std::map<std::string, std::size_t, std::less<>> modules_;
  std::map<const json*, reference> assignments_;  ///< each such node, and its buffer
};

}  // namespace drover::detail::exported
