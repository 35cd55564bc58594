#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include <drover/generator.hpp>
#include <drover/os/linkage.hpp>
#include <drover/prefetch/field.hpp>
#include <drover/prefetch/transform.hpp>

namespace drover {

/// Replaces each `x` of a float32 or float64 field with `(x - mean) / stddev`.
struct normalize {
  /// Which field to change, from 0.
  std::size_t field = 0;
  /// What is subtracted: one number for the whole field, or one for each position along `dim`.
  std::vector<double> mean{0.0};
  /// What the difference is divided by: one number, or one for each position along `dim`.
  std::vector<double> stddev{1.0};
  /// The dimension of one sample that has the channels; negative counts from the end.
  int dim = -1;

  /// Throws `error` unless the field exists and is float32 or float64, the numbers are finite and
  /// suit `dim`, and each `stddev` is above 0.
  DROVER_RUNTIME void describe(std::span<drover::field> fields) const;

  /// Changes a batch in place; see `batch_transform`.
  DROVER_RUNTIME void operator()(field_refs batch, generator& /*random*/) const;

 private:
  /// How many consecutive elements belong to one channel.
  [[nodiscard]] DROVER_RUNTIME std::size_t run_length(std::span<const std::int64_t> sample) const;
};

static_assert(batch_transform<normalize>);

}  // namespace drover

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/prefetch/impl/normalize.ipp>
#endif
