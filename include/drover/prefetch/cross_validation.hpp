#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include <drover/arena/shared_tensor.hpp>
#include <drover/os/linkage.hpp>
#include <drover/prefetch/detail/fold_plan.hpp>
#include <drover/prefetch/rows.hpp>
#include <drover/prefetch/source.hpp>
#include <drover/prefetch/subset.hpp>

namespace drover {

/// How `cross_validation` divides the samples. What is unset is chosen from the data.
struct validation_options {
  /// How many parts are held out in turn, from 1 to 100.
  int folds = 5;
  /// Gives every part its share of each class. Unset, it does so if the targets are labels.
  std::optional<bool> stratified{};
  /// A number for each sample. Samples with the same one stay in one part. With `walk_forward` they
  /// are the samples' times.
  std::optional<shared_tensor> groups{};
  /// Trains each fold only on what comes before its part. Unset, it does so for windows.
  std::optional<bool> walk_forward{};
  /// The share that is held out by one fold, or by all that walk forward. Unset, it is a fifth for
  /// one fold, and half for several.
  std::optional<double> held_out{};
  /// Decides which samples go to which part.
  std::uint64_t seed = 0;
  /// Your own parts, in place of the options above: for each sample, the fold that holds it out,
  /// from 0, or -1 if none does.
  std::optional<shared_tensor> fold_of{};
  /// The dimension of an input that counts its features, each of which has its own scale. Unset, it
  /// is a sample's last. It is the first if there are three or more, as in an image, or if that is
  /// the shorter of two and its entries differ far more in scale.
  std::optional<int> feature_dim{};
};

namespace detail::folds {

DROVER_RUNTIME source_traits traits_of(const column_set& columns);

template <std::size_t Fields>
source_traits traits_of(const row_source<Fields>& source) {
  return traits_of(source.columns());
}

template <class Source>
source_traits traits_of(const Source& source) {
  source_traits traits{.overlap = overlap_of(source)};
  for (std::size_t f = 0; f != field_count<Source>; ++f) {
    traits.padded.push_back(!padding_of(source, f).empty());
  }
  return traits;
}

template <class Source>
source_traits traits_of(const subset<Source>& source) {
  source_traits traits = traits_of(source.whole());
  const std::vector<std::int64_t> all = std::exchange(traits.rows, {});
  for (std::int64_t i = 0; traits.columns != nullptr && i != source.size(); ++i) {
    traits.rows.push_back(all[static_cast<std::size_t>(source.original(i))]);
  }
  return traits;
}

DROVER_RUNTIME plan make_plan(const any_source& source, const source_traits& traits,
                              const validation_options& options);
DROVER_RUNTIME std::vector<std::int64_t> samples_with(const plan& divided, int fold, role wanted);

/// A `row_source` with any count of fields.
struct table {
  column_set::shared columns;
};

DROVER_RUNTIME any_source erase_columns(const column_set& columns);
inline any_source erase_source(const table& source) {
  return erase_columns(column_set(source.columns));
}
/// These samples of a source, in this order.
DROVER_RUNTIME any_source pick(any_source all, std::vector<std::int64_t> chosen);

}  // namespace detail::folds

/// A source that `cross_validation` has divided, for `fit`. Tasks can take it.
template <class Source = detail::folds::table>
struct validated {
  /// @private
  Source source;
  /// @private
  detail::folds::plan plan;

  /// How many parts are held out in turn.
  [[nodiscard]] int folds() const { return static_cast<int>(plan.roles.size(0)); }
  /// Whether each fold trains only on the past.
  [[nodiscard]] bool walks_forward() const noexcept { return plan.walks_forward; }
  /// The numbers of the samples that a fold learns from, in order.
  [[nodiscard]] std::vector<std::int64_t> train(int fold) const {
    return samples_with(plan, fold, detail::folds::role::trains);
  }
  /// The numbers of those that it holds out.
  [[nodiscard]] std::vector<std::int64_t> validation(int fold) const {
    return samples_with(plan, fold, detail::folds::role::validates);
  }
};

/// Divides a source into folds, and measures each feature's scale in each training part. A sample's
/// last field is its target, and the others are the inputs. It reads every sample, and throws
/// `error` for a NaN or an infinity, or if a part would be empty.
template <sample_source Source>
[[nodiscard]] validated<Source> cross_validation(const Source& source,
                                                 const validation_options& options = {}) {
  using namespace detail::folds;
  return {source, make_plan(detail::erase_source(source), traits_of(source), options)};
}

/// The same for `rows` or `windows`. Rows that turn out to be overlapping windows of a series, in
/// any order, walk forward too. It looks for rows that start with the end of another: 16 steps or
/// more, or half of a shorter window. Rows that are already in order must have the earliest first.
template <std::size_t Fields>
[[nodiscard]] validated<> cross_validation(const row_source<Fields>& source,
                                           const validation_options& options = {}) {
  using namespace detail::folds;
  return {{source.columns().share()},
          make_plan(erase_columns(source.columns()), traits_of(source), options)};
}

/// The same for the rows of tensors whose count is known only at run time.
[[nodiscard]] DROVER_RUNTIME validated<> cross_validation(const std::vector<shared_tensor>& tensors,
                                                          const validation_options& options = {});

}  // namespace drover

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/prefetch/impl/cross_validation.ipp>
#endif
