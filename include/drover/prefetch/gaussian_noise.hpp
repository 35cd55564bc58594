#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>

#include <drover/generator.hpp>
#include <drover/os/linkage.hpp>
#include <drover/prefetch/field.hpp>
#include <drover/prefetch/transform.hpp>

namespace drover {

/// Adds independent normal noise to each element of a floating-point field, afresh for every batch
/// of every epoch. The bits do not depend on the processor's instruction set.
struct gaussian_noise {
  /// Which field gets the noise, from 0.
  std::size_t field = 0;
  /// The noise's standard deviation. Its mean is 0.
  double stddev = 1;

  /// Throws `error` unless the field exists and is floating-point, and `stddev` is finite and not
  /// negative.
  DROVER_RUNTIME void describe(std::span<drover::field> fields) const;

  /// Adds noise to a batch in place; see `batch_transform`.
  DROVER_RUNTIME void operator()(field_refs batch, generator& random) const;
};

static_assert(batch_transform<gaussian_noise>);

}  // namespace drover

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/prefetch/impl/gaussian_noise.ipp>
#endif
