#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <utility>
#include <vector>

#include <drover/generator.hpp>
#include <drover/os/error.hpp>
#include <drover/prefetch/detail/permutation.hpp>
#include <drover/prefetch/source.hpp>
#include <drover/prefetch/subset.hpp>

namespace drover {

/// Two parts of a source that share no data: `auto [train, validation] = time_split(all, 0.8)`.
template <sample_source Source>
struct data_split {
  /// The samples to learn from.
  subset<Source> train;
  /// The samples that are held out.
  subset<Source> validation;
};

/// How `k_fold` divides a source, and which part it holds out.
struct fold_options {
  /// How many parts: from 2 to the number of samples.
  std::int64_t folds = 5;
  /// Which fold is held out, from 0.
  std::int64_t fold = 0;
  /// Deals the samples to the folds at random, and lists them in 8 bytes each. Otherwise each fold
  /// is a consecutive run, and takes no memory.
  bool shuffle = false;
  /// Decides the deal, with `shuffle`. Give every fold the same one.
  std::uint64_t seed = 0;
};

/// Holds out one of several folds whose sizes differ by at most one. Windows that share a step
/// with the fold are left out of the training part. Throws `error` if a part would be empty, or on
/// being asked to shuffle samples that overlap.
template <sample_source Source>
  requires std::copy_constructible<Source>
[[nodiscard]] data_split<Source> k_fold(const Source& source, const fold_options& options) {
  const std::int64_t size = detail::size_of_source(source);
  const std::int64_t gap = detail::overlap_of(source);
  if (options.folds < 2 || options.folds > size || options.fold < 0 ||
      options.fold >= options.folds) {
    detail::fail("cannot hold out fold ", options.fold, " of ", options.folds, " from ", size,
                 " samples: keep 0 <= fold < folds and 2 <= folds <= samples");
  }
  if (options.shuffle && gap > 0) {
    detail::fail("shuffled folds of overlapping windows would put the same steps in training and ",
                 "validation: turn shuffle off, or use time_split");
  }
  const auto start = [&](std::int64_t fold) {
    return (fold * (size / options.folds)) + std::min(fold, size % options.folds);
  };
  const std::int64_t begin = start(options.fold);
  const std::int64_t end = start(options.fold + 1);

  if (!options.shuffle) {
    const detail::left_out near{std::max<std::int64_t>(begin - gap, 0), std::min(end + gap, size)};
    if (near.end - near.begin == size) {
      detail::fail("all ", size, " windows overlap fold ", options.fold,
                   ", which leaves none to train on: use shorter windows or more folds");
    }
    return {{source, std::in_place, near}, {source, begin, end}};
  }

  generator random(options.seed);
  const detail::permutation place(size, random);
  std::vector<std::int64_t> train;
  std::vector<std::int64_t> validation;
  for (std::int64_t sample = 0; sample != size; ++sample) {
    const std::int64_t at = place[sample];
    (at >= begin && at < end ? validation : train).push_back(sample);
  }
  return {{source, std::move(train)}, {source, std::move(validation)}};
}

/// The earlier samples for training and the later ones for validation. Windows that share a step
/// with both are left out, and `train_fraction` divides the rest. Throws `error` if a part would be
/// empty.
template <sample_source Source>
  requires std::copy_constructible<Source>
[[nodiscard]] data_split<Source> time_split(const Source& source, double train_fraction) {
  const bool proper = train_fraction > 0 && train_fraction < 1;
  if (!proper) detail::fail("time_split needs a fraction between 0 and 1, not ", train_fraction);
  const std::int64_t size = detail::size_of_source(source);
  const std::int64_t gap = detail::overlap_of(source);
  const std::int64_t cut = std::llround(static_cast<double>(size - gap) * train_fraction);
  if (cut < 1 || cut + gap >= size) {
    detail::fail("splitting ", size, " samples at ", train_fraction, ", with ", gap,
                 " left out between the parts, leaves one part empty: use more data, shorter ",
                 "windows or another fraction");
  }
  return {{source, 0, cut}, {source, cut + gap, size}};
}

}  // namespace drover
