#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include <drover/arena/tensor_ref.hpp>
#include <drover/generator.hpp>
#include <drover/os/error.hpp>
#include <drover/os/linkage.hpp>
#include <drover/pool/codec.hpp>
#include <drover/prefetch/field.hpp>
#include <drover/prefetch/rows.hpp>
#include <drover/prefetch/source.hpp>
#include <drover/prefetch/subset.hpp>

namespace drover::detail {

/// All of `concatenated` that does not depend on its parts' type: which part has a sample, and how
/// their pieces make one batch.
class concatenation {
 public:
  struct column {
    field layout;
    /// As `padding_of` gives it.
    std::vector<std::byte> padding;
  };

  /// Has a part, given by number, fill some rows with samples that it numbers from 0.
  using part_reader =
      std::function<void(std::size_t, std::span<const std::int64_t>, field_refs, generator&)>;

  /// Adds a part at the end. Throws `error` if it has samples whose columns differ from the rest.
  DROVER_RUNTIME void append(std::int64_t samples, std::span<const column> columns);

  [[nodiscard]] std::int64_t size() const noexcept { return starts_.back(); }
  [[nodiscard]] const std::vector<column>& columns() const noexcept { return columns_; }

  DROVER_RUNTIME void fill(std::span<const std::int64_t> samples, field_refs out, generator& random,
                           const part_reader& read) const;

 private:
  /// Neighbouring rows of a batch that one part filled, each padded to `length`.
  struct padded_run {
    std::int64_t begin = 0;
    std::int64_t end = 0;
    std::int64_t length = 0;
  };

  /// Checks a part's columns, and makes room for its longest row.
  DROVER_RUNTIME void admit(std::size_t part, std::span<const column> columns);

  /// Pads every run to the length of the longest, and makes `batch` a view of the result.
  DROVER_RUNTIME static void even_out(mutable_tensor_ref& batch, std::span<const padded_run> runs,
                                      std::span<const std::byte> padding);

  std::vector<std::int64_t> starts_{0};  // of each part, and then the end
  std::vector<column> columns_;
};

}  // namespace drover::detail

namespace drover {

/// Sources of one type, end to end: the first one's samples, then the second's, and so on. Each
/// sample comes from one part alone, so no window spans two. Copies share the parts.
template <sample_source Source>
class concatenated {
  static constexpr std::size_t field_count = detail::field_count<Source>;
  using part_states = std::vector<std::unique_ptr<detail::held_state<Source>>>;

 public:
  /// Throws `error` if there is no part, or if their fields differ in type or shape. Only the
  /// longest row of ragged tensors may differ. An empty part may have any fields.
  explicit concatenated(std::vector<Source> parts) {
    if (parts.empty()) detail::fail("there is nothing to concatenate: give at least one source");
    auto all = std::make_shared<contents>();
    for (const Source& part : parts) {
      const auto layouts = part.fields();
      std::array<detail::concatenation::column, field_count> columns;
      for (std::size_t f = 0; f != field_count; ++f) {
        columns[f] = {.layout = layouts[f], .padding = detail::padding_of(part, f)};
      }
      all->whole.append(detail::size_of_source(part), columns);
      overlap_ = std::max(overlap_, detail::overlap_of(part));
    }
    all->parts = std::move(parts);
    all_ = std::move(all);
  }

  /// The number of samples in all the parts.
  [[nodiscard]] std::int64_t size() const noexcept { return all_->whole.size(); }
  /// The dtype and largest shape of each field, over all the parts.
  [[nodiscard]] std::array<field, field_count> fields() const {
    std::array<field, field_count> layouts;
    std::ranges::transform(all_->whole.columns(), layouts.begin(),
                           &detail::concatenation::column::layout);
    return layouts;
  }
  /// The largest of the parts' overlaps.
  [[nodiscard]] std::int64_t overlap() const noexcept { return overlap_; }
  /// @private A digest of which samples these are, by which a shared feed tells sources apart.
  [[nodiscard]] std::uint64_t selection(detail::selection_key /*key*/) const {
    return detail::selection_of_all(all_->parts);
  }
  /// @private The element that fills a field's shorter rows.
  [[nodiscard]] std::vector<std::byte> padding(detail::padding_key key) const {
    return all_->whole.columns()[key.field].padding;
  }
  /// A thread makes a part's own state when it first reads from that part, and keeps it.
  [[nodiscard]] part_states thread_state() const { return part_states(all_->parts.size()); }

  /// Has each sample's own part write it to `out`. Every index is in [0, size()). A part's
  /// `sample_error` is nested in one that names the part.
  void fill_batch(std::span<const std::int64_t> samples, field_refs out, generator& random,
                  part_states& states) const {
    all_->whole.fill(samples, out, random,
                     [&](std::size_t number, std::span<const std::int64_t> own, field_refs rows,
                         generator& forked) {
                       const Source& part = all_->parts[number];
                       auto& held = states[number];
                       if (!held) held = std::make_unique<detail::held_state<Source>>(part);
                       detail::fill_from(part, own, rows, forked, held->state);
                     });
  }

 private:
  friend codec<concatenated>;

  struct contents {
    std::vector<Source> parts;
    detail::concatenation whole;
  };

  std::shared_ptr<const contents> all_;
  std::int64_t overlap_ = 0;
};

static_assert(sample_source<concatenated<row_source<2>>>);

/// It crosses between processes if its parts do.
template <class Source>
struct codec<concatenated<Source>> {
  /// @private
  static std::vector<Source> encode(const concatenated<Source>& whole) { return whole.all_->parts; }
  /// @private
  static concatenated<Source> decode(std::vector<Source> parts) {
    return concatenated<Source>(std::move(parts));
  }
};

}  // namespace drover

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/prefetch/impl/concatenated.ipp>
#endif
