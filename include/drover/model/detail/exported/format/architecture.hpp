#pragma once

// Which of a file's models some settings name. Both are text, such as "depth=2 width=64".

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include <drover/os/error.hpp>
#include <drover/os/text.hpp>

namespace drover::detail::exported {

/// Numbers may be spelt differently, and need agree to only the six digits that a summary shows.
inline bool same_setting(std::string_view a, std::string_view b) {
  const std::size_t value = a.find('=') + 1;
  if (!b.starts_with(a.substr(0, value))) return false;
  const auto number_in = [value](std::string_view text) {
    double read = NAN;
    return std::from_chars(text.begin() + value, text.end(), read).ptr == text.end() ? read : NAN;
  };
  const double wanted = number_in(a);
  return a == b || std::abs(number_in(b) - wanted) <
                       (wanted == std::floor(wanted) ? 1e-9 : 1e-5 * std::abs(wanted));
}

/// Settings that the models do not have are ignored. Throws `error` unless exactly one model has no
/// setting but those `given`. A file's only model needs none.
inline std::size_t find_architecture(const std::vector<std::string>& all,
                                     const std::string& given) {
  if (all.size() == 1 && given.empty()) return 0;
  const std::vector<std::string_view> words = split(given, " ");
  const auto is_named = [&](const std::string& model) {
    return std::ranges::all_of(split(model, " "), [&](std::string_view own) {
      return std::ranges::any_of(words,
                                 [&](std::string_view word) { return same_setting(own, word); });
    });
  };
  if (std::ranges::count_if(all, is_named) != 1) {
    fail("the architecture \"", given, "\" does not name one of its ", all.size(),
         " model(s), which go from \"", all.front(), "\" to \"", all.back(),
         "\". Give a value that was exported for each of those settings");
  }
  return static_cast<std::size_t>(std::ranges::find_if(all, is_named) - all.begin());
}

}  // namespace drover::detail::exported
