#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>

#include <drover/os/error.hpp>
#include <drover/sweep/detail/store/json.hpp>

// A fork and its parent have one seed. So where the function gave their variables different
// values, it did so by their configs: those are settings, and the restore must not undo them.
namespace drover::detail::trials {

/// The tensor of a checkpoint that holds, as JSON text, the values that the function began with.
inline constexpr const char* initial_tensor = "drover/initial";

/// Puts a fork's settings into the values that its parent `saved`. One that the parent had changed
/// as it trained is scaled if it is a learning rate, and otherwise stays. Returns a warning if a
/// number stays.
// NOLINTNEXTLINE(misc-no-recursion): parse_json bounds the depth
inline std::string take_own_settings(json& saved, const json& parents, const json& own,
                                     std::string_view name = "") {
  if (parents == own) return {};
  std::string warning;
  const auto keep_first = [&](const std::string& next) {
    if (warning.empty()) warning = next;
  };
  if (saved == parents) {
    saved = own;
  } else if (saved.is_object() && parents.is_object() && own.is_object()) {
    for (const auto& [key, value] : own.items()) {
      if (!saved.contains(key) || !parents.contains(key)) continue;
      keep_first(take_own_settings(saved[key], parents[key], value, key));
    }
  } else if (saved.is_array() && parents.is_array() && own.is_array()) {
    for (std::size_t i = 0; i != std::min({saved.size(), parents.size(), own.size()}); ++i) {
      keep_first(take_own_settings(saved[i], parents[i], own[i], name));
    }
  } else if (saved.is_number() && parents.is_number() && own.is_number()) {
    if (name == "lr" && saved.is_number_float() && parents != 0) {
      saved = saved.get<double>() / parents.get<double>() * own.get<double>();
    } else {
      warning = concat("this fork set ", name.empty() ? "a kept variable" : name, " to ",
                       own.dump(), ", but goes on from its parent's ", saved.dump(),
                       ", since training had changed it. If it is a setting, work it out from the ",
                       "config in each epoch");
    }
  }
  return warning;
}

}  // namespace drover::detail::trials
