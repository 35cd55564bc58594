#pragma once

// The arrays that the models learn from. They stay as they were loaded, in whatever dtype.

#include <cmath>
#include <cstdint>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include <drover/fit.hpp>

#include "arguments.hpp"

namespace example {

[[noreturn]] void reject(const auto&... parts) { throw std::runtime_error(c10::str(parts...)); }

struct arrays {
  std::vector<drover::shared_tensor> x;
  drover::shared_tensor y;
  drover::window_options cut;  ///< its length is 0 unless X is one series
};

/// Unless the text names an array, it is the file's only one, or the one called `usual`. A file
/// that does not fit in memory is read from the disk as it is needed.
inline drover::shared_tensor load_array(const std::string& text, const char* usual) {
  const auto load = [](const auto&... which) {
    try {
      return drover::arena().load(which...);
    } catch (const drover::out_of_memory&) {
      return drover::arena().map(which...);
    }
  };
  const auto [file, name] = array_name(text);
  if (!name.empty()) return load(file, name);
  try {
    return load(file);
  } catch (const drover::file_error& first) {
    try {
      return load(file, usual);
    } catch (const drover::file_error&) {
      reject(first.what(), file.ends_with(".npz") ? ". Name one as " + file + ":NAME" : "");
    }
  }
}

/// The only input needs a dimension for its features, even if it has one.
inline std::vector<drover::shared_tensor> load_inputs(const arguments& args) {
  std::vector<drover::shared_tensor> all;
  all.reserve(args.x.size());
  for (const std::string& each : args.x) all.push_back(load_array(each, "x"));
  if (all.size() == 1 && all[0].rank() == 1) all[0] = all[0].reshape({all[0].size(0), 1});
  return all;
}

/// Three features, and a target that depends on how they were several steps ago.
inline arrays generated_series() {
  constexpr int steps = 4000;
  const auto x = drover::arena().allocate<float>({steps, 3});
  const auto y = drover::arena().allocate<float>({steps});
  const auto input = x.view<float, 2>();
  const auto target = y.values<float>();
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the same series every time
  std::normal_distribution<float> noise;
  for (unsigned t = 0; t != steps; ++t) {
    input(t, 0) = std::sin(static_cast<float>(t) * 0.13F) + (0.1F * noise(random));
    input(t, 1) = (t > 0 ? 0.8F * input(t - 1, 1) : 0.0F) + (0.6F * noise(random));
    input(t, 2) = noise(random);
    if (t >= 8) {
      target[t] =
          (input(t - 8, 0) * input(t - 3, 1)) + (0.5F * input(t - 5, 2)) + (0.1F * noise(random));
    }
  }
  return {{x.freeze()}, y.freeze(), {.length = 16}};
}

inline arrays load_arrays(const arguments& args) {
  arrays all = args.x.empty() ? generated_series() : arrays{load_inputs(args), {}, {.length = 0}};
  if (!args.x.empty())
    all.y = args.y.empty() ? load_array(args.x.front(), "x") : load_array(args.y, "y");
  all.cut = {.length = args.window > 0 ? args.window : all.cut.length,
             .horizon = args.horizon,
             .target_length = args.forecast};
  const drover::shape shape = all.x.front().shape();
  if (args.files.empty() && all.cut.length == 0 && shape.size() != 3) {
    reject("X has shape ", c10::IntArrayRef(shape),
           ", and not [samples, steps, features]. If it is one series, ",
           "[steps, features], add --window N. If each row is a sample with one feature, save X[:, "
           ":, None]");
  }
  if (args.files.empty() && all.cut.length > 0 && shape.size() > 2) {
    reject("X has shape ", c10::IntArrayRef(shape),
           ", so it is already cut into samples; leave out --window");
  }
  return all;
}

/// Numbers may be in the order of time, so a single fold holds out the last of them, and sequences
/// walk forward. Labelled samples are often sorted by class.
inline drover::validation_options validation_for(const arguments& args, const arrays& data) {
  drover::validation_options how{.folds = args.folds};
  if (!args.classify) how.stratified = false;
  if (!args.classify && (args.folds == 1 || data.x.front().rank() == 3)) how.walk_forward = true;
  if (!args.split.empty()) how.walk_forward = args.split == "time";
  return how;
}

inline drover::validated<> divide(const arrays& data, const drover::validation_options& how) {
  if (data.cut.length > 0)
    return drover::cross_validation(drover::windows(data.x.front(), data.y, data.cut), how);
  std::vector<drover::shared_tensor> columns = data.x;
  columns.push_back(data.y);
  return drover::cross_validation(columns, how);
}

}  // namespace example
