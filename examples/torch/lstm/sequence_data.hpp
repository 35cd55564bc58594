#pragma once

// The arrays that the models learn from, and their batches. The arrays stay as they were loaded, in
// whatever dtype, and only batches are converted.

#include <cstdint>

#include <drover/arena.hpp>
#include <drover/prefetch.hpp>

namespace example {

/// A plain struct, so tasks can take it. Its tensors cross as handles, not copies. A run's folder
/// knows its data by these fields, so a change to them would make old folders be refused.
struct sequence_data {
  drover::shared_tensor x;  ///< [samples, steps, features], or [steps, features] with a window
  drover::shared_tensor y;  ///< [samples or steps, outputs]
  std::int64_t window = 0;  ///< zero if `x` is already cut into samples
  std::int64_t horizon = 1;
  std::int64_t classes = 0;  ///< zero for regression
  drover::normalize x_scale{.field = 0};
  drover::normalize y_scale{.field = 1};
};

using samples = drover::subset<drover::row_source<2>>;

/// Scaling comes first, in float64, since float32 would round away a small signal on a large
/// offset.
using batch_queue =
    drover::prefetch_queue<samples, drover::cast<double>, drover::normalize, drover::cast<float>,
                           drover::cast<double>, drover::normalize, drover::cast<float>>;

samples all_samples(const sequence_data& data);

/// Holds out the last fifth, so that time never runs backwards. Labelled samples are often sorted
/// by class, so they give up a random fifth instead.
drover::data_split<drover::row_source<2>> split(const sequence_data& data);

/// Standardised float32 batches.
batch_queue batches_of(const sequence_data& data, samples part,
                       const drover::queue_options& options);

/// Three features, and a target that depends on how they were several steps ago.
sequence_data generated_series(const drover::arena& arena);

}  // namespace example
