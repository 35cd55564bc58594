#pragma once

// A run's folder.

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <optional>
#include <string>

#include <drover/sweep.hpp>

#include "arguments.hpp"

namespace example {

/// The first of runs/lstm/1, runs/lstm/2, ... that is free.
inline std::filesystem::path new_folder() {
  const std::filesystem::path parent = "runs/lstm";
  std::filesystem::create_directories(parent);
  for (int number = 1;; ++number) {
    std::filesystem::path folder = parent / std::to_string(number);
    if (std::filesystem::create_directory(folder)) return folder;
  }
}

/// Whether to write the file of --save. A run that was cut short leaves an older one alone.
template <class Config>
bool prepare_to_save(const std::optional<std::string>& path,
                     const drover::sweep_results<Config>& ranked) {
  namespace fs = std::filesystem;
  if (!path) return false;
  const auto ended = [](const auto& each) { return each.status >= drover::trial_status::failed; };
  const auto failed = [](const auto& each) { return each.status == drover::trial_status::failed; };
  const bool whole = ranked.finished() ||
                     (std::ranges::all_of(ranked, ended) && std::ranges::any_of(ranked, failed));
  if (!whole && fs::exists(*path)) {
    std::printf("The run has not finished, so %s stays as it was.\n", path->c_str());
    return false;
  }
  // The folder's best.safetensors is a link to a trial's model, which must not be replaced.
  if (fs::is_symlink(*path) && is_in_a_trial(*path)) fs::remove(*path);
  return true;
}

/// A folder knows its sweep by the epochs that it began with. More than those train it on.
template <class Config>
int first_epochs(const std::string& dir, int wanted) try {
  int first = 0;
  int longest = 0;
  for (const auto& model : drover::read_sweep<Config>(dir)) {
    first = std::max(first, model.planned_epochs);
    longest = std::max(longest, model.epochs);
  }
  if (first == 0 || first > wanted) return wanted;
  if (longest > wanted) std::printf("Some of these models have run %d epochs already.\n", longest);
  return first;
} catch (const drover::error&) {
  return wanted;  // the folder is new, or the sweep will say what is wrong with it
}

}  // namespace example
