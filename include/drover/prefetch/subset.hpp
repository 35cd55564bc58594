#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include <drover/generator.hpp>
#include <drover/os/error.hpp>
#include <drover/pool/codec.hpp>
#include <drover/prefetch/detail/permutation.hpp>
#include <drover/prefetch/field.hpp>
#include <drover/prefetch/rows.hpp>
#include <drover/prefetch/source.hpp>

namespace drover {
namespace detail {

/// How many samples follow the `earlier` share of a series. It counts in steps, so windows of any
/// length agree.
inline std::int64_t samples_after(std::int64_t samples, std::int64_t overlap, double earlier) {
  const std::int64_t steps = samples + overlap;
  return steps - std::llround(static_cast<double>(steps) * earlier);
}

/// The samples from `begin` to just before `end`, which a subset leaves out.
struct left_out {
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

}  // namespace detail

/// Some of another source's samples, numbered from 0. Throws `error` for one that does not exist.
template <sample_source Source>
class subset {
 public:
  /// The samples listed, in that order. Repeats are allowed.
  subset(Source source, std::vector<std::int64_t> samples)
      : source_(std::move(source)),
        size_(std::ssize(samples)),
        listed_(std::make_shared<const std::vector<std::int64_t>>(std::move(samples))) {
    const std::int64_t whole = detail::size_of_source(source_);
    for (const std::int64_t sample : *listed_) {
      if (sample < 0 || sample >= whole) {
        detail::fail("a subset lists sample ", sample, ", but its source has ", whole);
      }
    }
  }

  /// The samples from `begin` to just before `end`.
  subset(Source source, std::int64_t begin, std::int64_t end)
      : source_(std::move(source)), first_(begin) {
    const std::int64_t whole = detail::size_of_source(source_);
    if (begin < 0 || begin > end || end > whole) {
      detail::fail("cannot take samples ", begin, " to ", end, " of ", whole,
                   ": keep 0 <= begin <= end <= size");
    }
    size_ = end - begin;
  }

  /// @private For `k_fold`: all but a run of samples, which must lie within the source.
  subset(Source source, std::in_place_t /*tag*/, detail::left_out gap)
      : source_(std::move(source)),
        size_(detail::size_of_source(source_) - (gap.end - gap.begin)),
        gap_(gap) {}

  /// What the whole source calls this one's sample `index`, which is in [0, size()).
  [[nodiscard]] std::int64_t original(std::int64_t index) const {
    if (listed_) return (*listed_)[static_cast<std::size_t>(index)];
    return first_ + index + (index < gap_.begin ? 0 : gap_.end - gap_.begin);
  }

  /// The source that they were chosen from.
  [[nodiscard]] const Source& whole() const noexcept { return source_; }

  /// The number of samples that were chosen.
  [[nodiscard]] std::int64_t size() const noexcept { return size_; }
  /// Those of the whole source.
  [[nodiscard]] auto fields() const { return source_.fields(); }
  /// That of the whole source, or 0 if it has none; see `sample_source`.
  [[nodiscard]] std::int64_t overlap() const { return detail::overlap_of(source_); }
  /// @private A digest of which samples these are, by which a shared feed tells folds apart.
  [[nodiscard]] std::uint64_t selection(detail::selection_key /*key*/) const {
    generator digest = generator(detail::selection_of(source_)).fork(first_).fork(size_);
    digest = digest.fork(gap_.begin).fork(gap_.end);
    if (listed_) {
      for (const std::int64_t sample : *listed_) digest = digest.fork(sample);
    }
    return digest();
  }
  /// @private The element that fills a field's shorter rows.
  [[nodiscard]] std::vector<std::byte> padding(detail::padding_key key) const {
    return detail::padding_of(source_, key.field);
  }
  /// That of the whole source, or an empty value if it has none; see `sample_source`.
  [[nodiscard]] auto thread_state() const { return detail::make_thread_state(source_); }

  /// Has the whole source write these samples to `out`. Every index is in [0, size()).
  void fill_batch(std::span<const std::int64_t> samples, field_refs out, generator& random,
                  detail::thread_state_of<Source>& state) const {
    std::vector<std::int64_t> originals(samples.size());
    std::ranges::transform(samples, originals.begin(),
                           [this](std::int64_t index) { return original(index); });
    detail::fill_from(source_, originals, out, random, state);
  }

 private:
  friend codec<subset>;

  Source source_;
  std::int64_t first_ = 0;
  std::int64_t size_ = 0;
  detail::left_out gap_;
  std::shared_ptr<const std::vector<std::int64_t>> listed_;  // null for a plain range
};

static_assert(sample_source<subset<row_source<2>>>);

/// A subset crosses between processes if its source does.
template <class Source>
struct codec<subset<Source>> {
  /// @private The source, the list if there is one, and otherwise the range and its gap.
  using parts = std::tuple<Source, std::optional<std::vector<std::int64_t>>, std::int64_t,
                           std::int64_t, detail::left_out>;
  /// @private
  static parts encode(const subset<Source>& chosen) {
    return {chosen.source_, chosen.listed_ ? std::optional(*chosen.listed_) : std::nullopt,
            chosen.first_, chosen.size_, chosen.gap_};
  }
  /// @private
  static subset<Source> decode(parts all) {
    auto& [source, listed, first, size, gap] = all;
    if (listed) return {std::move(source), std::move(*listed)};
    if (gap.end > gap.begin) return {std::move(source), std::in_place, gap};
    return {std::move(source), first, first + size};
  }
};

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

/// Holds out one of several folds whose sizes differ by at most one. Samples that overlap are a
/// series, and walk forward: the folds divide its later half, and each trains on what precedes it
/// and shares no step with it. Throws `error` if a part would be empty, or on being asked to
/// shuffle a series.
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
  if (gap > 0) {
    const std::int64_t each = detail::samples_after(size, gap, 0.5) / options.folds;
    const std::int64_t first = size - ((options.folds - options.fold) * each);
    if (each < 1 || first - gap < 1) {
      detail::fail("fold ", options.fold, " of these ", size,
                   " overlapping windows leaves none to ",
                   "train on or none to hold out: use shorter windows or fewer folds");
    }
    return {{source, 0, first - gap}, {source, first, first + each}};
  }
  const auto start = [&](std::int64_t fold) {
    return (fold * (size / options.folds)) + std::min(fold, size % options.folds);
  };
  const std::int64_t begin = start(options.fold);
  const std::int64_t end = start(options.fold + 1);
  if (!options.shuffle) return {{source, std::in_place, {begin, end}}, {source, begin, end}};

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

/// The earlier samples for training and the later ones for validation. `train_fraction` divides the
/// series, so windows of any length are scored on the same targets. Earlier windows that share a
/// step with those are left out. Throws `error` if a part would be empty.
template <sample_source Source>
  requires std::copy_constructible<Source>
[[nodiscard]] data_split<Source> time_split(const Source& source, double train_fraction) {
  const bool proper = train_fraction > 0 && train_fraction < 1;
  if (!proper) detail::fail("time_split needs a fraction between 0 and 1, not ", train_fraction);
  const std::int64_t size = detail::size_of_source(source);
  const std::int64_t gap = detail::overlap_of(source);
  const std::int64_t cut = size - gap - detail::samples_after(size, gap, train_fraction);
  if (cut < 1 || cut + gap >= size) {
    detail::fail("splitting ", size, " samples at ", train_fraction, ", with ", gap,
                 " left out between the parts, leaves one part empty: use more data, shorter ",
                 "windows or another fraction");
  }
  return {{source, 0, cut}, {source, cut + gap, size}};
}

}  // namespace drover
