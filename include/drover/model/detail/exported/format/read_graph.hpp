#pragma once

// Reads models/NAME.json of a .pt2 file.

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <drover/model/detail/exported/format/graph.hpp>
#include <drover/model/detail/exported/format/json.hpp>
#include <drover/model/detail/exported/format/read_nodes.hpp>
#include <drover/os/error.hpp>

namespace drover::detail::exported {

/// A later minor version only adds to the format, and what is unknown is refused by name.
inline void require_known_format(const json& program) {
  constexpr std::int64_t known = 8;
  const json& version = program.at("schema_version");
  if (const std::int64_t major = whole_of(version.at("major")); major != known) {
    fail("its schema has version ", major, '.', whole_of(version.at("minor")), ", and drover ",
         "reads version ", known, ". Export it with PyTorch 2.11 to 2.14");
  }
  const json& dialect = program.at("verifiers").at(0);
  if (dialect != "TRAINING") {
    fail("it was lowered to the dialect ", excerpt(text_of(dialect)), ", which hides its layers' ",
         "modes. Save what torch.export.export returns, without run_decompositions()");
  }
}

/// Adds the weights and the inputs, and returns their names in the graph.
inline scope read_signature(const json& program, graph& to) {
  const json& model = program.at("graph_module");
  scope names;
  std::vector<std::string> arguments;
  for (const json& spec : items_of(model.at("signature").at("input_specs"))) {
    const auto [kind, stated] = alternative(spec);
    if (kind == "constant_input") {
      arguments.emplace_back();  // the graph has its value
    } else if (kind == "user_input" && stated->at("arg").contains("as_tensor")) {
      arguments.push_back(name_of(stated->at("arg").at("as_tensor").at("name")));
    } else if (kind == "parameter" || kind == "buffer" || kind == "tensor_constant") {
      using enum weight::role;
      const bool persists = kind == "buffer" && stated->at("persistent").get<bool>();
      const weight::role otherwise = persists ? buffer : constant;
      to.weights.push_back({name_of(stated->at(concat(kind, "_name"))),
                            kind == "parameter" ? parameter : otherwise});
      names[name_of(stated->at("arg").at("name"))] = reference{to.values++};
    } else {
      fail("it has an input that is no tensor (", excerpt(kind), "). Keep to tensors and to fixed ",
           "numbers, and do not print in forward");
    }
  }
  for (const std::string& name : arguments) {
    if (name.empty()) continue;
    if (!names.emplace(name, reference{to.values++}).second) fail_damaged("it repeats ", name);
    const json& tensor = model.at("graph").at("tensor_values").at(name);
    to.input_types.push_back({.code = whole_of(tensor.at("dtype"))});
  }
  to.shapes = input_shapes(program, arguments);
  return names;
}

inline void require_tensor_outputs(const json& model, const std::vector<item>& outputs) {
  for (const json& spec : items_of(model.at("signature").at("output_specs"))) {
    if (const std::string_view kind = alternative(spec).tag; kind != "user_output") {
      fail("it has an output of the kind ", excerpt(kind),
           ". Save what torch.export.export returns");
    }
  }
  for (const item& output : outputs) {
    const auto* const value = std::get_if<reference>(&output);
    if (value != nullptr ? value->is_tensor : std::holds_alternative<std::monostate>(output))
      continue;
    fail("it returns something that is no tensor. Make forward return only tensors");
  }
}

/// Throws `error` if it is damaged, or has what drover cannot run.
inline graph read_graph(std::string_view text) {
  return read_json(text, [](const json& program) {
    require_known_format(program);
    const json& model = program.at("graph_module");
    graph result;
    for (const json& entry : items_of(model.at("module_call_graph"))) {
      const std::string& path = name_of(entry.at("fqn"));
      if (!path.empty()) result.modules.push_back(path);
    }
    scope names = read_signature(program, result);
    result.outputs.items = node_reader(result).read(model.at("graph"), std::move(names));
    require_tensor_outputs(model, result.outputs.items);
    return result;
  });
}

}  // namespace drover::detail::exported
