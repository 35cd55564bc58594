#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <drover/sweep/detail/store/value_names.hpp>

namespace drover::detail::trials {

/// What follows " = " in a function's spelling, up to the bracket that ends it.
inline std::string_view argument_in(std::string_view spelling) {
  spelling.remove_suffix(1);
  return spelling.substr(spelling.find(" = ") + 3);
}

/// The pieces of `text` between those of its separators that are in no brackets.
inline std::vector<std::string_view> outer_pieces(std::string_view text,
                                                  std::string_view separator) {
  std::vector<std::string_view> pieces;
  std::size_t start = 0;
  int depth = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (std::string_view("(<[{").find(text[i]) != std::string_view::npos) ++depth;
    if (std::string_view(")>]}").find(text[i]) != std::string_view::npos) --depth;
    if (depth != 0 || i < start || !text.substr(i).starts_with(separator)) continue;
    pieces.push_back(text.substr(start, i - start));
    start = i + separator.size();
  }
  pieces.push_back(text.substr(start));
  return pieces;
}

std::string type_name_in(std::string_view spelling) {
  return std::string(outer_pieces(argument_in(spelling), "::").back());
}

std::map<std::int64_t, std::string> enumerators_in(std::string_view spelling, int lowest,
                                                   int count) {
  const std::string_view pack = argument_in(spelling);  // GCC's is {a, b}, and Clang's <a, b>
  const std::vector<std::string_view> values = outer_pieces(pack.substr(1, pack.size() - 2), ", ");
  std::map<std::int64_t, std::string> names;
  if (std::cmp_not_equal(values.size(), count)) return names;
  std::int64_t value = lowest;
  for (const std::string_view each : values) {
    // A value with no name is spelt as a cast or a number: "(colour)7".
    const std::string_view name = outer_pieces(each, "::").back();
    if (name.find_first_of("(-0123456789") != 0) names.emplace(value, name);
    ++value;
  }
  return names;
}

}  // namespace drover::detail::trials
