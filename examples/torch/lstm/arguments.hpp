#pragma once

// What the command line asks for.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace example {

/// `./dev run --help` explains each. An empty list or text was not given.
struct arguments {
  std::vector<std::string> x;
  std::string y;
  std::int64_t window = 0;
  std::int64_t horizon = 1;
  std::optional<std::int64_t> forecast;
  bool classify = false;
  bool no_scale = false;
  int folds = 1;
  std::string split;

  std::vector<std::string> cells;
  std::vector<std::int64_t> hidden;
  std::vector<std::int64_t> layers;
  std::vector<std::string> files;
  std::vector<double> dropout;
  bool fine_tune = false;
  bool trust_eval = false;

  std::vector<double> rates;
  std::string search = "grid";
  std::size_t models = 0;
  int repeats = 1;
  int epochs = 10;
  int patience = 0;
  std::optional<double> time_limit;

  std::size_t workers = 0;
  std::string devices = "auto";
  std::string precision = "float32";
  bool graph = false;
  std::string dir;
  bool ensemble = false;
  std::string save;

  std::string predict;
  std::string out = "predictions.npy";
};

/// Nothing after --help. Throws for a mistake, before any work is done.
std::optional<arguments> read_arguments(int argc, const char* const* argv);

/// An array in a file: "d.npz:prices".
struct array_name {
  explicit array_name(const std::string& text);

  std::string file;
  std::string name;  ///< empty if none is given
};

/// Whether the path is, or leads to, a file of a trial in some run's folder.
bool is_in_a_trial(const std::filesystem::path& path);

}  // namespace example
