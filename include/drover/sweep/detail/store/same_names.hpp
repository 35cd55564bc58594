#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include <drover/io/detail/file_index.hpp>
#include <drover/os/text.hpp>
#include <drover/sweep/detail/store/fields.hpp>
#include <drover/sweep/detail/store/history.hpp>

// A folder holds enums and variants as numbers, which an edited program may read otherwise.
namespace drover::detail::trials {

/// Nothing if the names are the same, or none were recorded.
inline std::optional<std::string> renaming(const std::string& of, const std::string& was,
                                           const std::string& is) {
  if (was.empty() || was == is) return std::nullopt;
  return concat(of, " had ", excerpt(was, 200), ", which this program reads as ", excerpt(is, 200),
                ". Add to an enum or a variant only at its end");
}

/// The first config or returned value that has changed its meaning, if any has.
inline std::optional<std::string> first_renaming(const history& known, const sweep_names& names) {
  for (const auto& [number, trial] : known.trials()) {
    if (!trial.definition) continue;
    auto found = renaming(concat("the config of its trial ", number), trial.definition->names,
                          names_in(trial.definition->config, names.config));
    if (!found && trial.end && names.value.of != value_names::form::plain) {
      found = renaming(concat("the value of its trial ", number), trial.end->names,
                       names_in(trial.end->value, names.value));
    }
    if (found) return found;
  }
  return std::nullopt;
}

}  // namespace drover::detail::trials
