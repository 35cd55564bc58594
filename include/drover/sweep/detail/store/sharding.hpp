#pragma once

#include <concepts>
#include <cstddef>
#include <cstdlib>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <drover/os/error.hpp>
#include <drover/os/text.hpp>
#include <drover/sweep/options.hpp>

namespace drover::detail::trials {

inline constexpr std::size_t most_shards = 32768;

/// A `shard` that is known to exist, in the type that numbers trials.
struct checked_shard {
  std::size_t index = 0;
  std::size_t count = 1;

  friend bool operator==(const checked_shard&, const checked_shard&) = default;
};

/// Throws `error` if there is no such shard.
template <std::integral Number>
checked_shard existing_shard(Number index, Number count) {
  if (std::cmp_less(index, 0) || index >= count || std::cmp_greater(count, most_shards)) {
    fail("there is no shard ", index, " of ", count,
         ": shards count from 0, and there are at most ", most_shards);
  }
  return {.index = static_cast<std::size_t>(index), .count = static_cast<std::size_t>(count)};
}

/// Gives an environment variable, or null.
using environment_reader = std::function<const char*(const char*)>;

inline std::optional<std::size_t> whole_number(std::string_view text) {
  if (text.find_first_not_of("0123456789") != std::string_view::npos) return std::nullopt;
  return leading_number(text);
}

/// Every task of every member of a job array is one shard.
inline checked_shard slurm_shard(const environment_reader& variable) {
  const auto number = [&](const char* name) {
    const char* const text = variable(name);
    return whole_number(text != nullptr ? text : "");
  };
  std::size_t index = 0;
  std::size_t count = 1;
  if (const auto id = number("SLURM_ARRAY_TASK_ID")) {
    const std::size_t first = number("SLURM_ARRAY_TASK_MIN").value_or(0);
    const std::size_t last = number("SLURM_ARRAY_TASK_MAX").value_or(*id);
    const std::size_t step = number("SLURM_ARRAY_TASK_STEP").value_or(1);
    count = number("SLURM_ARRAY_TASK_COUNT").value_or(0);
    if (step == 0 || first + ((count - 1) * step) != last) {
      const bool stepped = count > 1 && last > first && (last - first) % (count - 1) == 0;
      fail("cannot divide a sweep among this job array, since Slurm tells a task only the range ",
           "of the indices and its step. Write them as a range, such as --array=",
           stepped ? concat(first, '-', last, ':', (last - first) / (count - 1)) : "0-7",
           ", or set DROVER_SHARD=<index>/<count>");
    }
    index = (*id - first) / step;
  }
  // SLURM_NTASKS will not do: a batch script has it too, and runs only once. Of the tasks of
  // `srun --pty`, only the one with the terminal lives on.
  if (const auto tasks = number("SLURM_STEP_NUM_TASKS"); tasks && !number("SLURM_PTY_PORT")) {
    index = (index * *tasks) + number("SLURM_PROCID").value_or(0);
    count *= *tasks;
  }
  return existing_shard(index, count);
}

/// Throws `error` if the option or the environment names no shard.
inline checked_shard choose_shard(const std::optional<shard>& option,
                                  const environment_reader& variable = std::getenv) {
  if (option) return existing_shard(option->index, option->count);
  const char* const text = variable("DROVER_SHARD");
  if (text == nullptr || *text == 0) return slurm_shard(variable);
  const auto halves = split(text, "/");
  if (halves.size() != 2 || !whole_number(halves[0]) || !whole_number(halves[1])) {
    fail("DROVER_SHARD is \"", text, "\", but must be <index>/<count>, such as 0/4");
  }
  return existing_shard(*whole_number(halves[0]), *whole_number(halves[1]));
}

}  // namespace drover::detail::trials
