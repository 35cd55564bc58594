#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>

#include <drover/os/linkage.hpp>
#include <drover/prefetch/field.hpp>
#include <drover/prefetch/generator.hpp>
#include <drover/prefetch/transform.hpp>

namespace drover {

/// Adds independent normal noise to each element of a floating-point field, afresh for every batch
/// of every epoch. The bits do not depend on the processor's instruction set.
struct gaussian_noise {
  std::size_t field = 0;
  double stddev = 1;

  DROVER_RUNTIME void describe(std::span<drover::field> fields) const;

  DROVER_RUNTIME void operator()(field_refs batch, generator& random) const;
};

static_assert(batch_transform<gaussian_noise>);

}  // namespace drover

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/prefetch/impl/gaussian_noise.ipp>
#endif
