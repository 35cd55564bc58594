#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include <drover/generator.hpp>
#include <drover/io/shape.hpp>
#include <drover/os/error.hpp>
#include <drover/prefetch/field.hpp>
#include <drover/prefetch/rows.hpp>
#include <drover/prefetch/source.hpp>
#include <drover/prefetch/subset.hpp>

namespace drover {

/// Sources of one type and size, read in step: sample `i` has sample `i` of each. So a batch is
/// [samples, sources, ...], and has for each source what a queue with the same options would give
/// of it alone. It gives each member of a stack its own fold. Copies share the sources.
template <sample_source Source>
class side_by_side {
  static constexpr std::size_t field_count = detail::field_count<Source>;

  struct scratch {
    std::vector<std::unique_ptr<detail::held_state<Source>>> states;
    std::array<std::vector<std::byte>, field_count> batches;
  };

 public:
  /// Throws `error` if there is no source, if their sizes or fields differ, or if they pad rows.
  explicit side_by_side(std::vector<Source> sources)
      : sources_(std::make_shared<const std::vector<Source>>(std::move(sources))) {
    if (sources_->empty()) detail::fail("side_by_side needs at least one source");
    const auto wanted = sources_->front().fields();
    for (const Source& each : *sources_) {
      if (detail::size_of_source(each) != size()) {
        detail::fail("sources that go side by side must have one size, but these have ", size(),
                     " and ", detail::size_of_source(each), " samples. For folds, first take a ",
                     "subset whose size is a multiple of their count");
      }
      const auto own = each.fields();
      for (std::size_t f = 0; f != field_count; ++f) {
        if (own[f].type != wanted[f].type || own[f].sample_shape != wanted[f].sample_shape ||
            !detail::padding_of(each, f).empty()) {
          detail::fail("sources that go side by side must give field ", f, " one type and one ",
                       "fixed shape. Convert them to match, and pad rows beforehand");
        }
      }
    }
  }

  /// That of each source.
  [[nodiscard]] std::int64_t size() const { return detail::size_of_source(sources_->front()); }
  /// Those of each source, with a first dimension that counts the sources.
  [[nodiscard]] std::array<field, field_count> fields() const {
    std::array<field, field_count> all = sources_->front().fields();
    for (field& each : all)
      each.sample_shape.insert(each.sample_shape.begin(), std::ssize(*sources_));
    return all;
  }
  /// The largest of the sources' overlaps.
  [[nodiscard]] std::int64_t overlap() const {
    std::int64_t most = 0;
    for (const Source& each : *sources_) most = std::max(most, detail::overlap_of(each));
    return most;
  }
  /// @private
  [[nodiscard]] std::uint64_t selection(detail::selection_key /*key*/) const {
    return detail::selection_of_all(*sources_);
  }
  /// A thread has each source's state, and room for one source's batch.
  [[nodiscard]] scratch thread_state() const {
    scratch own;
    for (const Source& each : *sources_) {
      own.states.push_back(std::make_unique<detail::held_state<Source>>(each));
    }
    return own;
  }

  /// Throws `error` if a source makes its batch smaller than its fields say.
  void fill_batch(std::span<const std::int64_t> samples, field_refs out, generator& random,
                  scratch& own) const {
    std::array<mutable_tensor_ref, field_count> whole;
    for (std::size_t f = 0; f != field_count; ++f) {
      shape sizes = out[f].shape();
      sizes.erase(sizes.begin() + 1);
      own.batches[f].resize(out[f].nbytes() / sources_->size());
      whole[f] = {own.batches[f].data(), out[f].dtype(), std::move(sizes)};
    }
    for (std::size_t s = 0; s != sources_->size(); ++s) {
      std::array<mutable_tensor_ref, field_count> filled = whole;
      generator same = random;
      detail::fill_from((*sources_)[s], samples, filled, same, own.states[s]->state);
      for (std::size_t f = 0; f != field_count; ++f) {
        if (filled[f].shape() != whole[f].shape()) {
          detail::fail("a source that goes side by side must fill the whole shape of field ", f);
        }
        const std::size_t width = own.batches[f].size() / samples.size();
        std::byte* const to = out[f].data() + (s * width);
        for (std::size_t i = 0; width > 0 && i != samples.size(); ++i) {
          std::memcpy(to + (i * sources_->size() * width), &own.batches[f][i * width], width);
        }
      }
    }
  }

 private:
  std::shared_ptr<const std::vector<Source>> sources_;
};

static_assert(sample_source<side_by_side<row_source<2>>>);

}  // namespace drover
