#pragma once

#include <cstddef>
#include <cstdlib>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include <drover/os/error.hpp>
#include <drover/os/text.hpp>
#include <drover/sweep/options.hpp>

namespace drover::detail::trials {

inline constexpr std::size_t most_shards = 32768;

/// Gives an environment variable, or null.
using environment_reader = std::function<const char*(const char*)>;

inline std::optional<std::size_t> whole_number(std::string_view text) {
  if (text.find_first_not_of("0123456789") != std::string_view::npos) return std::nullopt;
  return leading_number(text);
}

/// Every task of every member of a job array is one shard.
inline shard slurm_shard(const environment_reader& variable) {
  const auto number = [&](const char* name) {
    const char* const text = variable(name);
    return whole_number(text != nullptr ? text : "");
  };
  shard part;
  if (const auto id = number("SLURM_ARRAY_TASK_ID")) {
    const std::size_t first = number("SLURM_ARRAY_TASK_MIN").value_or(0);
    const std::size_t last = number("SLURM_ARRAY_TASK_MAX").value_or(*id);
    const std::size_t step = number("SLURM_ARRAY_TASK_STEP").value_or(1);
    part.count = number("SLURM_ARRAY_TASK_COUNT").value_or(0);
    if (step == 0 || first + ((part.count - 1) * step) != last) {
      fail(
          "cannot divide a sweep among a job array whose indices are not evenly spaced. Use a "
          "range such as --array=0-7, or set DROVER_SHARD=<index>/<count>");
    }
    part.index = (*id - first) / step;
  }
  // SLURM_NTASKS will not do: a batch script has it too, and runs only once.
  if (const auto tasks = number("SLURM_STEP_NUM_TASKS")) {
    part.index = (part.index * *tasks) + number("SLURM_PROCID").value_or(0);
    part.count *= *tasks;
  }
  return part;
}

/// Throws `error` if the option or the environment names no shard.
inline shard choose_shard(std::optional<shard> part,
                          const environment_reader& variable = std::getenv) {
  if (const char* const text = variable("DROVER_SHARD"); !part && text != nullptr && *text != 0) {
    const auto halves = split(text, "/");
    if (halves.size() != 2 || !whole_number(halves[0]) || !whole_number(halves[1])) {
      fail("DROVER_SHARD is \"", text, "\", but must be <index>/<count>, such as 0/4");
    }
    part = {.index = *whole_number(halves[0]), .count = *whole_number(halves[1])};
  }
  if (!part) part = slurm_shard(variable);
  if (part->index >= part->count || part->count > most_shards) {
    fail("there is no shard ", part->index, " of ", part->count,
         ": shards count from 0, and there are at most ", most_shards);
  }
  return *part;
}

}  // namespace drover::detail::trials
