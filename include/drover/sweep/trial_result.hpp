#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>

#include <drover/pool/options.hpp>

namespace drover {

/// The last three are final. Running the sweep again continues a trial in any other.
enum class trial_status : std::uint8_t {
  waiting,     ///< it has not started
  unfinished,  ///< it was interrupted, or another shard is running it
  failed,      ///< it threw, crashed, timed out or did not fit
  completed,
  pruned,
  diverged,  ///< it ended with a metric that is not finite
};

constexpr std::string_view to_string(trial_status status) {
  constexpr std::array<std::string_view, 6> names{"waiting",   "unfinished", "failed",
                                                  "completed", "pruned",     "diverged"};
  return names.at(static_cast<std::size_t>(status));
}

template <class Config, class Value = void>
struct trial_result {
  /// Counts from 0, and names the trial's files.
  std::size_t number = 0;
  Config config;
  trial_status status = trial_status::waiting;
  /// The best finite value of the sweep's metric. Empty if there is none, or the last is not.
  std::optional<double> score{};
  int epochs = 0;
  /// Each metric, by the count of epochs after which it was reported.
  std::map<std::string, std::map<int, double>> metrics{};
  /// What the function returned.
  std::optional<std::conditional_t<std::is_void_v<Value>, std::monostate, Value>> value{};
  /// Why it failed.
  std::string error{};
  /// How often it was started, and for how long it ran in all.
  std::size_t attempts = 0;
  seconds duration{};
  /// The model as it was at `score`. Empty if the trial has saved none.
  std::filesystem::path best_model{};
  std::filesystem::path log{};
};

}  // namespace drover
