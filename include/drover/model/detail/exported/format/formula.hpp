#pragma once

// Expressions over the sizes of a model's inputs. A file gives a size in SymPy's notation, such as
// Mul(Integer(2), Symbol('s0')), and a condition in Python's, such as L['x'].size()[1] % 2 == 0.

#include <algorithm>
#include <array>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <variant>
#include <vector>

#include <drover/io/detail/file_index.hpp>
#include <drover/model/detail/exported/format/arithmetic.hpp>
#include <drover/os/error.hpp>

namespace drover::detail::exported {

struct formula {
  struct variable {
    std::size_t index = 0;
  };

  /// In postfix order.
  std::vector<std::variant<number, variable, const arithmetic*>> steps;

  [[nodiscard]] number operator()(std::span<const std::int64_t> variables) const {
    std::vector<number> stack;
    for (const auto& step : steps) {
      if (const auto* constant = std::get_if<number>(&step)) {
        stack.push_back(*constant);
      } else if (const auto* named = std::get_if<variable>(&step)) {
        stack.emplace_back(variables[named->index]);
      } else {
        const arithmetic& function = *std::get<const arithmetic*>(step);
        const number last = stack.back();
        if (function.arity == 2) stack.pop_back();
        stack.back() = function.apply(stack.back(), last);
      }
    }
    return stack.back();
  }
};

/// Give the index of each variable that a formula names, or throw `error`.
struct formula_names {
  std::function<std::size_t(std::string_view)> symbol;
  /// `L['xs'][0].size()[2]` is size 2 of "xs_0".
  std::function<std::size_t(const std::string&, std::int64_t)> size;
};

class formula_parser {
 public:
  /// Throws `error` for what it does not know.
  static formula parse(std::string_view text, const formula_names& names) {
    formula_parser parser(text, names);
    parser.expression(0);
    if (!parser.rest().empty()) parser.refuse();
    return std::move(parser.result_);
  }

 private:
  struct infix {
    std::string_view sign;
    std::string_view function;
    int precedence;
  };

  static constexpr int comparison = 4;
  static constexpr int unary = 7;
  static constexpr int max_depth = 100;
  /// No sign begins a later one.
  static constexpr std::array<infix, 15> infixes{{{"or", "or_", 1},
                                                  {"and", "and_", 2},
                                                  {"==", "eq", comparison},
                                                  {"!=", "ne", comparison},
                                                  {"<=", "le", comparison},
                                                  {">=", "ge", comparison},
                                                  {"<", "lt", comparison},
                                                  {">", "gt", comparison},
                                                  {"+", "add", 5},
                                                  {"-", "sub", 5},
                                                  {"**", "pow", unary + 1},
                                                  {"*", "mul", 6},
                                                  {"//", "floordiv", 6},
                                                  {"/", "truediv", 6},
                                                  {"%", "mod", 6}}};

  formula_parser(std::string_view text, const formula_names& names)
      : text_(text), rest_(text), names_(&names) {}

  /// Takes the operators that bind at least as tightly as `least`.
  void expression(int least) {
    if (++depth_ > max_depth) refuse();
    operand();
    for (bool compared = false;;) {
      const auto* const next = std::ranges::find_if(
          infixes, [&](const infix& each) { return rest().starts_with(each.sign); });
      if (next == infixes.end() || next->precedence < least) break;
      if (next->precedence == comparison && std::exchange(compared, true)) refuse();  // a < b < c
      expect(next->sign);
      expression(next->precedence > unary ? unary : next->precedence + 1);
      emit(next->function);
    }
    --depth_;
  }

  void operand() {
    if (accept("(")) {
      expression(0);
      expect(")");
    } else if (accept("-")) {
      expression(unary);
      emit("neg");
    } else if (accept("not ")) {
      expression(comparison);
      emit("not");
    } else if (accept("Symbol(")) {
      result_.steps.emplace_back(formula::variable{names_->symbol(quoted())});
      until(')');
    } else if (accept("L[")) {
      input_size();
    } else if (!rest().empty() && rest().front() >= '0' && rest().front() <= '9') {
      result_.steps.emplace_back(literal());
    } else {
      call(until('('));
    }
  }

  /// A function of two numbers takes any more, as SymPy's sums do.
  void call(std::string_view name) {
    const arithmetic* const function = find_arithmetic(name);
    if (function == nullptr) refuse();
    expression(0);
    if (function->arity == 2) {
      expect(",");
      expression(0);
    }
    result_.steps.emplace_back(function);
    while (function->arity == 2 && accept(",")) {
      expression(0);
      result_.steps.emplace_back(function);
    }
    expect(")");
  }

  void input_size() {
    std::string path(quoted());
    for (expect("]"); !accept(".size()[");) {
      if (accept(".")) {
        const std::string_view field = rest_.substr(0, rest_.find_first_of(".["));
        path += concat('_', field);
        rest_.remove_prefix(field.size());
      } else {
        expect("[");
        path += rest().starts_with('\'') ? concat('_', quoted()) : concat('_', as_whole(literal()));
        expect("]");
      }
    }
    result_.steps.emplace_back(formula::variable{names_->size(path, as_whole(literal()))});
    expect("]");
  }

  number literal() {
    const char* const begin = rest().data();
    std::int64_t whole = 0;
    double real = 0;
    const auto as_integer = std::from_chars(begin, begin + rest_.size(), whole);
    const auto as_float = std::from_chars(begin, begin + rest_.size(), real);
    if (as_integer.ec != std::errc{} || as_float.ec != std::errc{}) refuse();
    rest_.remove_prefix(static_cast<std::size_t>(as_float.ptr - begin));
    return as_float.ptr == as_integer.ptr ? number(whole) : number(real);
  }

  std::string_view quoted() {
    expect("'");
    return until('\'');
  }

  /// What comes before `end`, which is taken too.
  std::string_view until(char end) {
    const std::size_t length = rest().find(end);
    if (length == std::string_view::npos) refuse();
    return std::exchange(rest_, rest_.substr(length + 1)).substr(0, length);
  }

  std::string_view rest() {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
    return rest_;
  }

  bool accept(std::string_view token) {
    const bool found = rest().starts_with(token);
    if (found) rest_.remove_prefix(token.size());
    return found;
  }

  void expect(std::string_view token) {
    if (!accept(token)) refuse();
  }

  void emit(std::string_view function) { result_.steps.emplace_back(find_arithmetic(function)); }

  [[noreturn]] void refuse() const {
    fail("it holds only for sizes that meet ", excerpt(text_), ", which drover cannot check. ",
         "Leave those sizes out of dynamic_shapes");
  }

  std::string_view text_;
  std::string_view rest_;
  const formula_names* names_;
  formula result_;
  int depth_ = 0;
};

}  // namespace drover::detail::exported
