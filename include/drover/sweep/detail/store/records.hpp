#pragma once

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

#include <drover/io/file_error.hpp>
#include <drover/sweep/detail/store/encode.hpp>
#include <drover/sweep/detail/store/objective.hpp>

// What a sweep's folder holds. The names of these fields are the journal's keys: see
// docs/sweeps.md before changing one.
namespace drover::detail::trials {

inline constexpr int journal_version = 1;

/// Seconds since 1970.
inline double wall_time(
    std::chrono::system_clock::time_point moment = std::chrono::system_clock::now()) {
  const auto since = std::chrono::floor<std::chrono::microseconds>(moment.time_since_epoch());
  return static_cast<double>(since.count()) / 1e6;
}

/// What every run in a folder must agree on.
struct identity {
  std::string config_type{};
  std::string value_type{};
  std::vector<std::string> arguments{};
  std::uint64_t seed = 0;
};

/// A process began to work on the sweep.
struct run_record {
  int version = journal_version;
  identity sweep{};
  objective goal{};
  std::size_t shard = 0;
  std::size_t shards = 1;
  std::size_t threads = 0;
  double time = 0;
};

struct trial_record {
  std::size_t trial = 0;
  json config{};
  std::size_t copy = 0;  ///< how many equal configs come before it
};

/// Written when an attempt starts, and again when it has ended. Attempts count from 1, across runs.
struct attempt_record {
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
};

/// News from a running trial. After a restore, `points` has all that the checkpoint knew.
struct progress_record {
  std::size_t trial = 0;
  std::size_t attempt = 0;
  int epochs = 0;
  int planned = 0;
  std::vector<point> points{};
  double seconds = 0;            ///< of this attempt so far
  double waited = 0;             ///< the part of them spent waiting for batches
  std::optional<double> rung{};  ///< the value by which it is to be judged after `epochs`
};

struct end_record {
  std::size_t trial = 0;
  std::size_t attempt = 0;
  std::string outcome{};  ///< "completed", "pruned", "interrupted" or "failed"
  std::string error{};
  json value{};
  bool value_in_file = false;
};

using record = std::variant<run_record, trial_record, attempt_record, progress_record, end_record>;

inline constexpr std::array<std::string_view, std::variant_size_v<record>> record_names{
    "run", "trial", "attempt", "progress", "end"};

inline std::filesystem::path journal_folder(const std::filesystem::path& dir) {
  return dir / "journal";
}

inline std::filesystem::path journal_file(const std::filesystem::path& dir, std::size_t shard) {
  return journal_folder(dir) / concat("shard-", shard, ".log");
}

inline std::filesystem::path trial_folder(const std::filesystem::path& dir, std::size_t trial) {
  return dir / "trials" / std::to_string(trial);
}

inline std::filesystem::path log_file(const std::filesystem::path& dir, std::size_t trial) {
  return dir / "logs" / (std::to_string(trial) + ".log");
}

inline constexpr const char* latest_file = "latest.safetensors";
inline constexpr const char* best_file = "best.safetensors";
inline constexpr const char* value_file = "value.json";

inline void make_folder(const std::filesystem::path& path) {
  std::error_code problem;
  std::filesystem::create_directories(path, problem);
  if (problem) fail_file("create", path, problem.value());
}

}  // namespace drover::detail::trials
