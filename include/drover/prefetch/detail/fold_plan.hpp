#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <drover/arena/shared_tensor.hpp>
#include <drover/prefetch/rows.hpp>

namespace drover::detail::folds {

enum class role : std::uint8_t { unused, trains, validates };

/// Of each feature of one field, over the samples of one training part.
struct scale {
  std::vector<double> mean{};
  std::vector<double> stddev{};
};

/// It follows from the data, up to rounding, so a folder does not compare it.
struct measurements {
  /// By fold and then by field. A last entry is for all the samples.
  std::vector<std::vector<scale>> scales{};
  /// By field and then by feature: whether all its values are whole numbers.
  std::vector<std::vector<bool>> whole{};
};

/// How a source is divided, and all that is known of it.
struct plan {
  shared_tensor roles;    ///< [folds, samples]
  shared_tensor targets;  ///< float64 [samples, ...]
  /// For windows: the last target that each one could know, as float64.
  std::optional<shared_tensor> last_known{};
  std::vector<double> labels{};  ///< in order; empty unless the targets could be classes
  /// By field; -1 for one whose samples have one number, or are padded.
  std::vector<int> feature_dims{};
  std::vector<bool> padded{};
  bool walks_forward = false;
  measurements measured{};
};

/// What a plan needs to know of a source that its erased form lacks.
struct source_traits {
  std::int64_t overlap = 0;
  bool is_series = false;  ///< even if its windows lie apart
  std::vector<bool> padded{};
  const column_set* columns = nullptr;  ///< null unless it is made of them
  std::vector<std::int64_t> rows{};     ///< which of their rows its samples are
};

}  // namespace drover::detail::folds
