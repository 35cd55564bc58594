// An input is JSON from a .pt2 file: a program, or a list of weights. Any other is a formula.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <drover/model/detail/exported/format/read_graph.hpp>
#include <drover/model/detail/exported/format/weight_index.hpp>

#include "target.hpp"

namespace fuzz {
namespace {

namespace pt2 = drover::detail::exported;

constexpr std::string_view program_seed = R"json({"schema_version":{"major":8,"minor":20},
"verifiers":["TRAINING"],"range_constraints":{"s":{"min_val":3,"max_val":9}},
"guards_code":["L['x'].size()[0] % 2 == 0"],
"graph_module":{"module_call_graph":[{"fqn":""},{"fqn":"a"}],
"signature":{"output_specs":[{"user_output":0}],"input_specs":[
{"parameter":{"arg":{"name":"w"},"parameter_name":"a.w"}},
{"buffer":{"arg":{"name":"b"},"buffer_name":"a.b","persistent":true}},
{"constant_input":0},{"user_input":{"arg":{"as_tensor":{"name":"x"}}}}]},
"graph":{"outputs":[{"as_tensor":{"name":"z"}},{"as_none":true}],
"tensor_values":{"x":{"dtype":7,"sizes":[{"as_expr":{"expr_str":"Mul(Integer(2), Symbol('s'))"}},
{"as_int":4}]}},"nodes":[
{"target":"f","metadata":{"nn_module_stack":"k,,C;k,a,D"},"inputs":[
{"name":"p","arg":{"as_tensors":[{"name":"x"},{"name":"b"}]}},{"name":"q","arg":{"as_float":"NaN"}},
{"name":"r","arg":{"as_complex":{"real":1,"imag":2.5}}},{"name":"s","arg":{"as_layout":7}}],
"outputs":[{"as_tensor":{"name":"y"}},{"as_sym_int":{"as_name":"n"}}]},
{"target":"torch.ops.higher_order.wrap_with_set_grad_enabled","inputs":[{"arg":{"as_bool":false}},
{"arg":{"as_graph":{"graph":{"inputs":[{"as_tensor":{"name":"i"}}],"nodes":[],
"outputs":[{"as_tensor":{"name":"i"}}]}}}},{"arg":{"as_tensor":{"name":"y"}}}],
"outputs":[{"as_tensor":{"name":"z"}}]},
{"target":"torch.ops.aten.copy_.default","metadata":{},"inputs":[
{"name":"self","arg":{"as_tensor":{"name":"b"}}},
{"name":"src","arg":{"as_sym_ints":[{"as_name":"n"},{"as_int":1}]}}],
"outputs":[{"as_tensor":{"name":"copy__default"}}]}]}}})json";

constexpr std::string_view weights_seed = R"json({"config":{"a.w":{"path_name":"weight_0",
"use_pickle":false,"tensor_meta":{"dtype":7,"layout":7,"requires_grad":true,
"sizes":[{"as_int":2},{"as_int":3}],"strides":[{"as_int":3},{"as_int":1}],
"storage_offset":{"as_int":1}}}}})json";

/// What the interpreter takes for granted.
void check_program(std::string_view text) {
  const pt2::graph graph = pt2::read_graph(text);
  std::size_t made = graph.weights.size() + graph.input_types.size();
  const auto require_made = [&](std::size_t value) {
    require(value < made, "a value is made before its use");
  };
  for (const pt2::node& each : graph.nodes) {
    require(each.module < graph.modules.size(), "a node has a module");
    for (const pt2::operand& given : each.arguments) {
      require(given.is_list || given.items.size() == 1, "an argument has an item");
    }
    pt2::for_each_value(each.arguments, require_made);
    pt2::for_each_value(each.results, [&](std::size_t value) {
      require(value == made++, "values are numbered in order");
    });
  }
  pt2::for_each_value(std::span(&graph.outputs, 1), require_made);
  require(made == graph.values && graph.shapes.count() == graph.input_types.size(),
          "the counts agree");
  const std::vector<std::int64_t> sizes{8, 4};
  graph.shapes.check(std::vector<std::span<const std::int64_t>>(graph.shapes.count(), sizes));
}

void check_weights(std::string_view text) {
  for (const auto& [record, weights] : pt2::read_weight_index(text)) {
    for (const pt2::stored_weight& each : weights) {
      if (std::ranges::count(each.sizes, 0) != 0) continue;
      std::int64_t last = each.begin;
      for (std::size_t i = 0; i != each.sizes.size(); ++i)
        last += (each.sizes[i] - 1) * each.strides.at(i);
      require(each.begin >= 0 && last >= each.begin && last < each.end,
              "a weight lies within its bounds");
    }
  }
}

void check_formula(std::string_view text) {
  const pt2::formula_names names{[](std::string_view) { return std::size_t{0}; },
                                 [](const std::string&, std::int64_t) { return std::size_t{1}; }};
  static_cast<void>(
      pt2::formula_parser::parse(text, names)(std::vector<std::int64_t>{-7, INT64_MAX}));
}

}  // namespace

std::vector<std::string> seeds() {
  check_program(program_seed);  // these throw if a seed is not sound
  check_weights(weights_seed);
  return {std::string(program_seed), std::string(weights_seed),
          "math.trunc(1.5*torch.sym_float((-3) + L['x'][0]['a'].b.size()[2] // 2)) % 2 != 2**3",
          "not Add(Symbol('s', integer=True), Integer(1), max(1, 2.5)) / 3 <= 4 and abs(1) or 0"};
}

void test(std::string_view input) {
  try {
    if (!input.starts_with('{')) return check_formula(input);
    input.starts_with(R"({"config")") ? check_weights(input) : check_program(input);
  } catch (const drover::error& e) {
    require(!std::string_view(e.what()).empty(), "a refusal says why");
  }
}

}  // namespace fuzz
