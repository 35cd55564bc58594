#pragma once

#include <fcntl.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <drover/io/detail/file_index.hpp>
#include <drover/io/file_error.hpp>
#include <drover/os/descriptor.hpp>
#include <drover/os/text.hpp>
#include <drover/pool/codec.hpp>
#include <drover/sweep/detail/store/encode.hpp>
#include <drover/sweep/detail/store/objective.hpp>
#include <drover/sweep/detail/store/trade_offs.hpp>
#include <drover/sweep/results.hpp>

// What a sweep's folder holds. The names of these fields are the journal's keys, so none may
// change. Times are seconds since 1970. A `point` is one report of a metric.
namespace drover::detail::trials {

inline constexpr int journal_version = 2;
inline constexpr std::size_t most_repeats = 1000;

/// A sound record says something that this release does not understand.
class DROVER_VISIBLE unknown_format : public error {
 public:
  explicit unknown_format(const std::string& what)
      : error("it has " + what + ". Use a newer drover, or another folder") {}
};

/// How an attempt ended.
enum class outcome : std::uint8_t { interrupted, failed, completed, pruned, paused };

inline constexpr std::array<std::string_view, 5> outcome_names{"interrupted", "failed", "completed",
                                                               "pruned", "paused"};

}  // namespace drover::detail::trials

template <>
struct drover::codec<drover::detail::trials::outcome> {
  static std::string encode(detail::trials::outcome value) {
    return std::string(detail::trials::outcome_names.at(static_cast<std::size_t>(value)));
  }
  static detail::trials::outcome decode(const std::string& name) {
    using namespace detail::trials;
    for (std::size_t i = 0; i != outcome_names.size(); ++i) {
      if (outcome_names.at(i) == name) return static_cast<outcome>(i);
    }
    throw unknown_format("a trial with the unknown outcome " + detail::excerpt(name));
  }
};

namespace drover::detail::trials {

/// Seconds since 1970.
inline double wall_time(
    std::chrono::system_clock::time_point moment = std::chrono::system_clock::now()) {
  const auto since = std::chrono::floor<std::chrono::microseconds>(moment.time_since_epoch());
  return static_cast<double>(since.count()) / 1e6;
}

/// What every run in a folder must agree on.
struct identity {
  using format = extensible;
  std::string config_type{};
  std::string value_type{};
  std::vector<std::string> arguments{};
  std::uint64_t seed = 0;
};

/// A process began to work on the sweep.
struct run_record {
  using format = extensible;
  int version = journal_version;
  identity sweep{};
  objective goal{};
  trade_terms terms{};
  std::size_t threads = 0;
  double time = 0;
  std::string build{};                        ///< of the program
  std::vector<std::string> argument_names{};  ///< as `names_in` gives them
  std::vector<std::string> logarithmic{};     ///< the fields that are searched on such a scale
  bool unchecked = false;  ///< whether this build has yet to show that it plans the same epochs
  std::size_t copy = 0;    ///< the id of the copy of the program
  std::uint64_t list = 0;  ///< a digest of its list of configs
};

/// How many trials the sweep is to have. The latest counts.
struct plan_record {
  using format = extensible;
  std::optional<std::size_t> trials{};  ///< empty while a search has not said
  bool choosing = false;                ///< which are to train for longer is yet to be decided
  double time = 0;
  std::optional<double> limit_reached{};  ///< in seconds; no more is then to be done
};

/// A config, and its trials: `repeats` of them, numbered from `trial` on.
struct trial_record {
  using format = extensible;
  std::size_t trial = 0;
  json config{};
  std::size_t copy = 0;  ///< how many equal configs come before it
  std::size_t repeats = 1;
  /// Of a fork: the first trial of the config from whose checkpoints it starts, and after how many
  /// epochs those were saved.
  std::optional<std::size_t> parent{};
  int from_epoch = 0;
  std::string names{};  ///< what the numbers of the config's enums and variants stood for

  /// Each repeat of a fork starts from the same repeat of its parent.
  [[nodiscard]] std::optional<std::size_t> parent_of(std::size_t number) const noexcept {
    return parent ? std::optional(*parent + (number - trial)) : std::nullopt;
  }
};

/// Written when an attempt starts, and again when it has ended. Attempts count from 1, across runs.
struct attempt_record {
  using format = extensible;
  std::size_t trial = 0;
  std::size_t attempt = 0;
  std::string host{};
  int pid = 0;
  std::string device{};
  double started = 0;
  std::optional<double> ended{};
  std::string failure{};
  std::uint64_t gpu_memory = 0;
  double held_back = 0;
  /// For a function over a group: the first of the trials that shared this attempt.
  std::optional<std::size_t> stack{};
  std::string build{};  ///< of the program

  /// The same for all those trials. It has the time, as a part of a stack may go on alone.
  [[nodiscard]] std::optional<std::string> stack_name() const {
    if (!stack) return std::nullopt;
    return concat("stack ", *stack, " at ", std::to_string(started));
  }
};

/// News from a running trial. After a restore it starts with all that the checkpoint knew.
struct progress_record {
  using format = extensible;
  std::size_t trial = 0;
  std::size_t attempt = 0;
  int epochs = 0;
  int planned = 0;
  int loop = 0;  ///< which of the function's loops over epochs, from 1
  std::vector<point> points{};
  double seconds = 0;  ///< of this attempt so far
  double waited = 0;   ///< the part of them spent waiting for batches
  /// Earlier releases entered a rung by these two, and not by a `verdict_record`.
  std::optional<double> rung{};
  int at_rung = 0;  ///< zero means the rung of `epochs`
  std::string warning{};
  bool continues = false;  ///< the points of the attempt before, in this same journal, stand
  std::string step{};      ///< in an attempt's last news: how most of its training steps ran

  [[nodiscard]] int rung_epochs() const noexcept { return at_rung > 0 ? at_rung : epochs; }
};

struct end_record {
  using format = extensible;
  std::size_t trial = 0;
  std::size_t attempt = 0;
  trials::outcome outcome = outcome::interrupted;
  std::string error{};
  json value{};
  bool value_in_file = false;
  std::string names{};  ///< as a `trial_record`'s, for the value
};

/// A decision on all the trials of one config, whose first is `trial`.
struct verdict_record {
  using format = extensible;
  std::size_t trial = 0;
  int epochs = 0;
  int rung = 0;  ///< where `value` was judged, if at any
  double value = 0;
  std::string stop{};  ///< the name of a `stop_reason`; empty if they go on
  bool alone = false;  ///< it is on `trial` alone, which has run out of patience
};

/// A population was ranked. Each fork takes the place of one of the replaced.
struct generation_record {
  using format = extensible;
  int next = 0;  ///< the count of epochs from which it is ranked again
  std::vector<std::size_t> replaced{};
  std::vector<trial_record> forks{};
};

/// Finished trials were chosen to train for longer.
struct extension_record {
  struct chosen {
    using format = extensible;
    std::size_t trial = 0;
    std::size_t after_attempt = 0;
    int loop = 0;
    int planned = 0;                ///< the epochs that its function asks for
    std::optional<point> earned{};  ///< the report that was its score
  };

  using format = extensible;
  int epochs = 0;
  std::size_t best = 0;
  std::vector<chosen> trials{};
};

using record = std::variant<run_record, trial_record, attempt_record, progress_record, end_record,
                            plan_record, verdict_record, generation_record, extension_record>;

inline constexpr std::array<std::string_view, std::variant_size_v<record>> record_names{
    "run", "trial", "attempt", "progress", "end", "plan", "verdict", "generation", "extension"};

inline std::filesystem::path journal_folder(const std::filesystem::path& dir) {
  return dir / "journal";
}

inline std::filesystem::path journal_file(const std::filesystem::path& dir, std::size_t slot) {
  return journal_folder(dir) / concat("shard-", slot, ".log");
}

/// A copy of the program writes by way of its *pass*: `<dir>/journal/copy-<slot>-<id>/../..`. This
/// takes that out of any paths in a text.
inline std::string without_pass(std::string text) {
  constexpr std::string_view start = "/journal/copy-";
  constexpr std::string_view end = "/../..";
  for (std::size_t at = text.find(start); at != std::string::npos; at = text.find(start, at + 1)) {
    const std::size_t after = text.find_first_not_of("0123456789-", at + start.size());
    if (after != std::string::npos && text.compare(after, end.size(), end) == 0)
      text.erase(at, after + end.size() - at);
  }
  return text;
}

inline std::filesystem::path trial_folder(const std::filesystem::path& dir, std::size_t trial) {
  return dir / "trials" / std::to_string(trial);
}

inline std::filesystem::path snapshots_folder(const std::filesystem::path& dir) {
  return dir / "snapshots";
}

/// Holds a trial's files as they were when forks were made of it.
inline std::filesystem::path snapshot_folder(const std::filesystem::path& dir, std::size_t trial,
                                             int epochs) {
  return snapshots_folder(dir) / concat(trial, '-', epochs);
}

inline std::filesystem::path log_file(const std::filesystem::path& dir, std::size_t trial) {
  return dir / "logs" / (std::to_string(trial) + ".log");
}

/// Adds a line to a trial's log, if it can.
inline void append_to_log(const std::filesystem::path& dir, std::size_t trial,
                          const std::string& line) {
  const std::filesystem::path path = log_file(dir, trial);
  const unique_fd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (file) write_all(file.get(), line + '\n');
}

inline constexpr const char* latest_file = "latest.safetensors";
inline constexpr const char* previous_file = "drover-previous.safetensors";
inline constexpr const char* reports_file = "drover-reports.log";
inline constexpr const char* best_file = "best.safetensors";
inline constexpr const char* earned_file = "drover-earned.safetensors";
inline constexpr const char* targets_file = "drover-targets.safetensors";
inline constexpr const char* value_file = "value.json";

/// It never makes a pass again.
inline void make_folder(const std::filesystem::path& wanted) {
  const std::filesystem::path path = without_pass(wanted);
  std::error_code problem;
  std::filesystem::create_directories(path, problem);
  if (problem) fail_file("create", path, problem.value());
}

}  // namespace drover::detail::trials
