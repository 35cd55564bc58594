#pragma once

// A run's folder.

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <string>

#include <drover/fit.hpp>

#include "data.hpp"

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

/// A folder knows its sweep by the epochs that it began with. More than those train it on. It is 0
/// if no model has begun.
template <class Config>
int first_epochs(const std::string& dir, int wanted) try {
  int first = 0;
  int longest = 0;
  for (const auto& model : drover::read_sweep<Config, drover::fit_value>(dir)) {
    first = std::max(first, model.planned_epochs);
    longest = std::max(longest, model.epochs);
  }
  if (first > wanted)
    reject(dir, " began with ", first, " epochs; give as many or more, or choose another --dir");
  if (longest > wanted) std::printf("Some of these models have run %d epochs already.\n", longest);
  return first;
} catch (const drover::error&) {
  return 0;  // the folder is new, or the sweep will say what is wrong with it
}

}  // namespace example
