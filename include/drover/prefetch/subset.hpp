#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include <drover/generator.hpp>
#include <drover/os/error.hpp>
#include <drover/prefetch/field.hpp>
#include <drover/prefetch/rows.hpp>
#include <drover/prefetch/source.hpp>

namespace drover {
namespace detail {

template <class Source>
std::int64_t overlap_of(const Source& source) {
  if constexpr (requires { source.overlap(); }) {
    return static_cast<std::int64_t>(source.overlap());
  } else {
    return 0;
  }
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
  Source source_;
  std::int64_t first_ = 0;
  std::int64_t size_ = 0;
  detail::left_out gap_;
  std::shared_ptr<const std::vector<std::int64_t>> listed_;  // null for a plain range
};

static_assert(sample_source<subset<row_source<2>>>);

}  // namespace drover
