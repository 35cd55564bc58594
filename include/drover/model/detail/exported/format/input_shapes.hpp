#pragma once

// The shapes of the inputs for which an exported graph is valid.

#include <algorithm>
#include <cctype>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <limits>
#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <drover/io/shape.hpp>
#include <drover/model/detail/exported/format/formula.hpp>
#include <drover/model/detail/exported/format/json.hpp>
#include <drover/os/error.hpp>

namespace drover::detail::exported {

/// The formulas' variables are all the inputs' sizes, in order, and then the symbols.
class input_shapes {
 public:
  input_shapes() = default;

  /// `program` is the whole document. `arguments` names those of `forward` in order, and has "" for
  /// one that is no tensor.
  input_shapes(const json& program, const std::vector<std::string>& arguments) {
    const json& tensors = program.at("graph_module").at("graph").at("tensor_values");
    std::vector<const json*> stated;
    for (const std::string& name : arguments) {
      if (name.empty()) continue;
      const json::array_t& sizes = items_of(tensors.at(name).at("sizes"));
      require_stored_rank(sizes.size(), name);
      inputs_.push_back({name, stated.size(), sizes.size()});
      for (const json& size : sizes) stated.push_back(&size);
    }
    read_sizes(stated, program.at("range_constraints"));
    if (program.contains("guards_code")) read_guards(program.at("guards_code"), arguments);
  }

  [[nodiscard]] std::size_t count() const noexcept { return inputs_.size(); }
  [[nodiscard]] const std::string& name(std::size_t index) const { return inputs_[index].name; }

  /// Throws `error` unless the graph is valid for inputs of these shapes, of which there are
  /// `count()`.
  void check(std::span<const std::span<const std::int64_t>> shapes) const {
    std::vector<std::int64_t> values;
    for (std::size_t i = 0; i != shapes.size(); ++i) {
      if (shapes[i].size() != inputs_[i].rank) {
        refuse(shapes, concat(name(i), " must have ", inputs_[i].rank, " dimensions"));
      }
      values.insert(values.end(), shapes[i].begin(), shapes[i].end());
    }
    values.resize(sizes_.size() + symbols_.size());
    for (std::size_t i = 0; i != symbols_.size(); ++i) solve(i, values);
    for (std::size_t i = 0; i != sizes_.size(); ++i) {
      const std::int64_t wanted = as_whole(sizes_[i](values));
      if (values[i] != wanted) refuse(shapes, concat(size_name(i), " must be ", wanted));
    }
    for (std::size_t i = sizes_.size(); const symbol& each : symbols_) {
      const std::int64_t value = values[i++];
      if (value >= each.least && value <= each.most) continue;
      refuse(shapes,
             concat(size_name(each.source), " is too ", value > each.most ? "large" : "small"));
    }
    for (const auto& [text, holds] : guards_) {
      if (!is_true(holds(values))) refuse(shapes, concat("they must meet ", excerpt(text, 200)));
    }
  }

 private:
  struct input {
    std::string name;
    std::size_t first_size;
    std::size_t rank;
  };

  static constexpr std::size_t nowhere = std::numeric_limits<std::size_t>::max();

  struct symbol {
    std::size_t source = nowhere;  ///< the simplest of the sizes that depend on it alone
    std::int64_t least = 0;
    std::int64_t most = std::numeric_limits<std::int64_t>::max();
  };

  void read_sizes(const std::vector<const json*>& stated, const json& ranges) {
    std::map<std::string, std::size_t, std::less<>> known;
    std::set<std::size_t> used;
    const auto find_symbol = [&](std::string_view text) {
      const auto [found, is_new] = known.emplace(text, symbols_.size());
      if (is_new) symbols_.push_back(symbol_within(ranges, found->first));
      used.insert(found->second);
      return stated.size() + found->second;
    };
    const formula_names names{find_symbol, [](const std::string&, std::int64_t) -> std::size_t {
                                fail_damaged("a size is given by another");
                              }};
    for (const json* size : stated) {
      used.clear();
      sizes_.push_back(
          size->contains("as_int")
              ? formula{{number(whole_of(size->at("as_int")))}}
              : formula_parser::parse(text_of(size->at("as_expr").at("expr_str")), names));
      if (used.size() != 1) continue;
      std::size_t& source = symbols_[*used.begin()].source;
      if (source == nowhere || sizes_.back().steps.size() < sizes_[source].steps.size()) {
        source = sizes_.size() - 1;
      }
    }
    if (symbols_.empty()) refuse_fixed_sizes();
    if (std::ranges::count(symbols_, nowhere, &symbol::source) != 0) {
      fail("a size of its inputs depends on several unknowns. Give each a Dim in dynamic_shapes");
    }
  }

  /// As in PyTorch, a bound of 2 only means that sizes 0 and 1 were not traced.
  static symbol symbol_within(const json& ranges, const std::string& text) {
    symbol result;
    if (!ranges.contains(text)) return result;
    const json& least = ranges.at(text).at("min_val");
    const json& most = ranges.at(text).at("max_val");
    if (!least.is_null() && whole_of(least) > 2) result.least = whole_of(least);
    if (!most.is_null()) result.most = whole_of(most);
    return result;
  }

  /// Guards call an input by its way through the arguments, which in lower case is its name in the
  /// graph. Those of a strict export call it by its position.
  void read_guards(const json& guards, const std::vector<std::string>& arguments) {
    std::map<std::string, const input*> known;
    const input* next = inputs_.data();
    for (std::size_t i = 0; i != arguments.size(); ++i) {
      if (!arguments[i].empty()) known[concat("flat_args_", i)] = known[arguments[i]] = next++;
    }
    const auto find_size = [&](std::string path, std::int64_t dimension) {
      for (char& c : path) {
        const auto byte = static_cast<unsigned char>(c);
        c = std::isalnum(byte) != 0 ? static_cast<char>(std::tolower(byte)) : '_';
      }
      // The graph adds "_1" to a name that Python has too, such as "input".
      const auto found = known.find(known.contains(path) ? path : path + "_1");
      if (found == known.end() || dimension < 0 ||
          std::cmp_greater_equal(dimension, found->second->rank)) {
        fail("it has a condition on ", excerpt(path), ", which drover cannot match to an input. ",
             "Pass each tensor to forward as an argument of its own");
      }
      return found->second->first_size + static_cast<std::size_t>(dimension);
    };
    const formula_names names{
        [](std::string_view) -> std::size_t { fail_damaged("a condition names a symbol"); },
        find_size};
    for (const json& guard : items_of(guards)) {
      guards_.emplace_back(text_of(guard), formula_parser::parse(text_of(guard), names));
    }
  }

  /// A size is a multiple of its symbol, plus a constant. If not, `check` finds that it differs.
  void solve(std::size_t index, std::vector<std::int64_t>& values) const {
    const std::size_t source = symbols_[index].source;
    std::int64_t& unknown = values[sizes_.size() + index];
    const number constant = sizes_[source](values);
    unknown = 1;
    const number factor = python::subtract(sizes_[source](values), constant);
    unknown = as_whole(python::floor_divide(python::subtract(values[source], constant), factor));
  }

  [[nodiscard]] std::string size_name(std::size_t index) const {
    const input& of = *std::prev(std::ranges::upper_bound(inputs_, index, {}, &input::first_size));
    return concat(of.name, ".size(", index - of.first_size, ')');
  }

  [[noreturn]] void refuse_fixed_sizes() const {
    if (sizes_.empty()) fail("it takes no batch. Give forward a tensor with a row for each sample");
    fail("its batch size is fixed: ", size_name(0), " must be ", as_whole(sizes_[0]({})), ". ",
         use_the_exporter);
  }

  [[noreturn]] void refuse(std::span<const std::span<const std::int64_t>> shapes,
                           const std::string& why) const {
    std::string given;
    for (std::size_t i = 0; i != shapes.size(); ++i) {
      given += concat(i == 0 ? "" : ", ", name(i), ' ', shape_text(shapes[i]));
    }
    fail("the model was not exported for ", given, ": ", why, ". Change the input, or export the ",
         "model again with an example of that kind");
  }

  std::vector<input> inputs_;
  std::vector<formula> sizes_;
  std::vector<symbol> symbols_;
  std::vector<std::pair<std::string, formula>> guards_;
};

}  // namespace drover::detail::exported
