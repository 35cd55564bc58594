#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <drover/sweep/detail/store/collect.hpp>
#include <drover/sweep/detail/store/encode.hpp>
#include <drover/sweep/detail/store/sealed_file.hpp>

namespace drover::detail::trials {

/// The tensor of a model's file that holds its `review`, as JSON text.
inline constexpr const char* review_tensor = "drover/review";

/// What a trial of `fit` says of its model, for people to read.
struct review {
  struct fold {
    using format = extensible;
    std::vector<double> curve{};  ///< its score after epoch 1, 1 + `stride` and so on
    int stride = 1;
    int best_epoch = 0;
    double best = 0;
  };

  using format = extensible;
  std::vector<fold> folds{};
  std::map<std::string, double> scores{};
  /// The same for guesses that need no model, by name.
  std::map<std::string, std::map<std::string, double>> baselines{};
  /// An even sample of the held-out targets, and what was predicted for each.
  std::vector<double> targets{};
  std::vector<double> predictions{};
  /// Or how often each true label, by row, was given each label.
  std::vector<double> labels{};
  std::vector<std::int64_t> confusion{};
};

/// Nothing if the model's file is missing or has none.
inline std::optional<review> review_in(const std::filesystem::path& model) try {
  const std::optional<tensor_file> file = open_header(model);
  if (!file) return std::nullopt;
  return decode<review>(parse_json(text_in(*file, review_tensor)));
} catch (const file_error&) {
  return std::nullopt;
} catch (const json::exception&) {
  return std::nullopt;
}

/// That of the best config, or of its best repeat.
inline std::optional<review> review_of_leader(const history& known,
                                              const std::filesystem::path& dir) {
  const std::optional<std::size_t> first = leader(known);
  if (!first) return std::nullopt;
  return review_in(best_model_of(known, best_repeat(known, *first), dir));
}

}  // namespace drover::detail::trials
