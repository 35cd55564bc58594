#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include <drover/os/linkage.hpp>
#include <drover/prefetch/field.hpp>
#include <drover/prefetch/generator.hpp>
#include <drover/prefetch/transform.hpp>

namespace drover {

/// Replaces each `x` of a float32 or float64 field with `(x - mean) / stddev`.
struct normalize {
  std::size_t field = 0;
  /// One number for the whole field, or one for each position along `dim`.
  std::vector<double> mean{0.0};
  std::vector<double> stddev{1.0};
  /// A dimension of one sample; negative counts from the end.
  int dim = -1;

  DROVER_RUNTIME void describe(std::span<drover::field> fields) const;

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
