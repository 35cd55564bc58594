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

/// The field of an optimiser's values that holds its schedules, which see to a fork themselves.
inline constexpr const char* schedules_field = "drover schedules";

/// Puts a fork's settings into the values that its parent `saved`. One that the parent had changed
/// as it trained is scaled if it is a learning rate. Throws `error` for any other such number.
// NOLINTNEXTLINE(misc-no-recursion): parse_json bounds the depth
inline void take_own_settings(json& saved, const json& parents, const json& own,
                              std::string_view name = "") {
  if (parents == own) return;
  if (saved.is_object() && parents.is_object() && own.is_object()) {
    for (const auto& [key, value] : own.items()) {
      if (key == schedules_field || !saved.contains(key) || !parents.contains(key)) continue;
      take_own_settings(saved[key], parents[key], value, key);
    }
  } else if (saved == parents) {
    saved = own;
  } else if (saved.is_array() && parents.is_array() && own.is_array()) {
    for (std::size_t i = 0; i != std::min({saved.size(), parents.size(), own.size()}); ++i) {
      take_own_settings(saved[i], parents[i], own[i], name);
    }
  } else if (saved.is_number() && parents.is_number() && own.is_number()) {
    if (name != "lr" || !saved.is_number_float() || parents == 0) {
      fail("this fork set ", name.empty() ? "a kept variable" : name, " to ", own.dump(),
           ", but its parent had changed that from ", parents.dump(), " to ", saved.dump(),
           ". If it is a setting, give it one value at first, and work it out from the config in ",
           "each epoch");
    }
    saved = saved.get<double>() / parents.get<double>() * own.get<double>();
  }
}

}  // namespace drover::detail::trials
