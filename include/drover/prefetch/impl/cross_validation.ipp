#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <numeric>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include <drover/arena/arena.hpp>
#include <drover/os/descriptor.hpp>
#include <drover/os/error.hpp>
#include <drover/prefetch/cross_validation.hpp>
#include <drover/prefetch/detail/fold_layout.hpp>
#include <drover/prefetch/detail/hidden_series.hpp>
#include <drover/prefetch/detail/source_survey.hpp>

namespace drover::detail::folds {

inline constexpr int most_folds = 100;
inline constexpr std::size_t most_classes = 100'000;

any_source erase_columns(const column_set& columns) {
  any_source erased{.size = columns.rows(), .built_in = true};
  for (const column& each : columns.columns()) {
    erased.fields.resize(erased.fields.size() + (std::holds_alternative<padded>(each) ? 2 : 1));
  }
  columns.describe(erased.fields);
  erased.open = [columns]() -> source_reader {
    return [columns](std::span<const std::int64_t> chosen, field_refs out, generator& /*random*/) {
      columns.copy(chosen, out);
    };
  };
  return erased;
}

any_source pick(any_source all, std::vector<std::int64_t> chosen) {
  all.size = std::ssize(chosen);
  all.open = [open = std::move(all.open), list = std::make_shared<const std::vector<std::int64_t>>(
                                              std::move(chosen))]() -> source_reader {
    return [read = open(), list](std::span<const std::int64_t> wanted, field_refs out,
                                 generator& random) {
      std::vector<std::int64_t> originals(wanted.size());
      const std::int64_t* const from = list->data();
      for (std::int64_t* to = originals.data(); const std::int64_t each : wanted)
        *to++ = from[each];
      read(originals, out, random);
    };
  };
  return all;
}

/// A source's last field, as float64.
inline shared_tensor last_field_of(const any_source& source, const std::string& name) {
  shape sizes = source.fields.back().sample_shape;
  sizes.insert(sizes.begin(), source.size);
  const writable_tensor all = arena().allocate<double>(sizes);
  scan(source, [&, next = all.values<double>().begin()](const host_batch& batch) mutable {
    const batch_tensor& part = batch.fields.back();
    if (!std::ranges::equal(part.shape() | std::views::drop(1), sizes | std::views::drop(1))) {
      fail(name, " must have the same shape in every sample");
    }
    next = std::ranges::copy(part.values<double>(), next).out;
  });
  const auto values = all.values<double>();
  const auto bad =
      std::ranges::find_if_not(values, [](double each) { return std::isfinite(each); });
  if (bad == values.end()) return all.freeze();
  const std::int64_t sample = (bad - values.begin()) / (all.numel() / source.size);
  refuse_value(name, sample, tensor_ref(all)[sample]);
}

/// All the rows, if none is `chosen`.
inline shared_tensor as_float64(row_gather rows, const std::string& name,
                                const std::vector<std::int64_t>& chosen = {}) {
  const any_source all = erase_columns(column_set({std::move(rows)}));
  return last_field_of(chosen.empty() ? all : pick(all, chosen), name);
}

/// A number for each sample, or none.
inline std::vector<double> numbers_in(const std::optional<shared_tensor>& given, std::int64_t count,
                                      const char* name) {
  if (!given) return {};
  if (given->numel() != count || given->rank() == 0 || given->size(0) != count) {
    fail(name, " needs one number for each of the ", count, " samples, but has the shape ",
         shape_text(given->shape()));
  }
  const shared_tensor all = as_float64(row_gather(hold(*given)), name);
  return {all.values<double>().begin(), all.values<double>().end()};
}

inline std::vector<double> labels_in(const shared_tensor& targets) {
  const auto values = targets.values<double>();
  const auto is_whole = [](double each) { return each == std::floor(each); };
  if (targets.numel() != targets.size(0) || !std::ranges::all_of(values, is_whole)) return {};
  std::vector<double> labels(values.begin(), values.end());
  std::ranges::sort(labels);
  labels.erase(std::ranges::unique(labels).begin(), labels.end());
  if (labels.size() > most_classes) labels.clear();
  return labels;
}

inline void require_sound(const validation_options& options, std::int64_t overlap) {
  if (options.folds < 1 || options.folds > most_folds) {
    fail("folds must be from 1 to ", most_folds, ", not ", options.folds);
  }
  if (options.held_out && (!(*options.held_out > 0) || *options.held_out >= 1)) {
    fail("held_out must be between 0 and 1, not ", *options.held_out);
  }
  if (overlap > 0 && options.walk_forward == false && !options.groups && !options.fold_of) {
    fail("these windows overlap, so folds that do not walk forward would train on what they hold ",
         "out. Leave walk_forward unset, or give each series a number in groups");
  }
}

/// Divides the samples of a series.
inline layout walk(const plan& made, const series_order& series, bool was_hidden,
                   std::span<const double> times, const validation_options& options) {
  if (options.stratified == true) {
    fail("these samples are a series, and stratified folds would train on its future. Leave ",
         "stratified unset");
  }
  std::vector<std::span<const std::size_t>> stretches{series.order};
  // Windows that are sorted by class come from a recording of each.
  if (was_hidden && !made.labels.empty()) {
    auto runs = runs_of(series.order, made.targets.values<double>());
    if (runs.size() == made.labels.size()) stretches = std::move(runs);
  }
  layout fold_of(series.order.size());
  const double share = options.held_out.value_or(options.folds == 1 ? 0.2 : 0.5);
  for (const auto each : stretches) {
    walk_forward(each, times, stretches.size() == 1 ? series.overlap : 0, options.folds, share,
                 fold_of);
  }
  return fold_of;
}

inline layout deal(const plan& made, std::span<const double> groups,
                   const validation_options& options) {
  if (options.held_out && options.folds > 1) {
    fail("these folds hold out every sample once. For a share of them, set folds to 1");
  }
  const auto count = static_cast<std::size_t>(made.targets.size(0));
  std::vector<double> strata(count);
  if (options.stratified.value_or(!made.labels.empty() && 2 * made.labels.size() <= count)) {
    if (made.targets.numel() != made.targets.size(0)) {
      fail("stratified folds need one label for each sample, but the targets have the shape ",
           shape_text(made.targets.shape()));
    }
    std::ranges::copy(made.targets.values<double>(), strata.begin());
  }
  const double share = options.held_out.value_or(0.2);
  return groups.empty()
             ? deal_samples(strata, options.folds, share, generator(options.seed))
             : deal_groups(groups, strata, options.folds, share, generator(options.seed));
}

inline layout as_given(const std::vector<double>& numbers) {
  layout fold_of;
  for (const double each : numbers) {
    if (each != std::floor(each) || each < -1 || each >= most_folds) {
      fail("fold_of needs whole numbers from -1 to ", most_folds - 1, ", not ", each);
    }
    fold_of.push_back(static_cast<int>(each));
  }
  return fold_of;
}

/// A fold trains on the other folds' samples, or on the earlier ones', less any that overlap its
/// own.
inline shared_tensor roles_of(const layout& fold_of, int folds, const series_order& series,
                              bool forward) {
  const writable_tensor roles = arena().allocate<std::uint8_t>({folds, std::ssize(fold_of)});
  for (int fold = 0; fold != folds; ++fold) {
    std::vector<role> own(fold_of.size(), role::trains);
    const auto sweep_along = [&](const auto& order) {
      std::int64_t near = 0;
      for (const std::size_t sample : order) {
        if (near-- > 0 || (forward && fold_of[sample] > fold)) own[sample] = role::unused;
        if (fold_of[sample] == fold) own[sample] = role::validates, near = series.overlap;
      }
    };
    sweep_along(series.order);
    sweep_along(series.order | std::views::reverse);
    for (const role needed : {role::validates, role::trains}) {
      if (std::ranges::find(own, needed) != own.end()) continue;
      fail("fold ", fold, " of ", folds, " has nothing to ",
           needed == role::trains ? "train on" : "hold out", " among these ", own.size(),
           " samples",
           series.overlap > 0 ? concat(", each of which overlaps the next ", series.overlap) : "",
           ". Use more data or groups, or fewer folds");
    }
    std::ranges::copy(std::as_bytes(std::span(own)), roles[fold].data());
  }
  return roles.freeze();
}

inline std::optional<series_order> hidden_series(const source_traits& traits) {
  for (std::size_t c = 0; traits.columns != nullptr && c + 1 != traits.columns->columns().size();
       ++c) {
    const auto* const rows = std::get_if<row_gather>(&traits.columns->columns()[c]);
    if (auto found = rows != nullptr ? find_series(*rows, traits.rows) : std::nullopt) return found;
  }
  return std::nullopt;
}

inline void divide(plan& made, const source_traits& traits, const validation_options& options) {
  const std::int64_t count = made.targets.size(0);
  const std::vector<double> groups = numbers_in(options.groups, count, "groups");
  series_order series{in_order(static_cast<std::size_t>(count)), traits.overlap};
  if (options.fold_of) {
    const layout given = as_given(numbers_in(options.fold_of, count, "fold_of"));
    made.roles = roles_of(given, std::max(std::ranges::max(given), 0) + 1, series, false);
    return;
  }
  if (traits.is_series) {
    std::ranges::stable_sort(series.order, {}, [&](std::size_t each) { return traits.rows[each]; });
  } else if (auto found = groups.empty() ? hidden_series(traits) : std::nullopt) {
    const bool ignored = options.walk_forward == false;
    notice("these samples are overlapping windows of a series, ",
           ignored ? "and folds that do not walk forward are scored on steps that they trained on"
                   : "so each fold trains only on what comes before its part");
    if (!ignored) series = *std::move(found);
  }
  made.walks_forward =
      options.walk_forward.value_or((series.overlap > 0 || traits.is_series) && groups.empty());
  if (made.walks_forward && !groups.empty()) series.order = sorted_by(series.order, groups);
  const layout fold_of = made.walks_forward
                             ? walk(made, series, series.overlap != traits.overlap, groups, options)
                             : deal(made, groups, options);
  made.roles = roles_of(fold_of, options.folds, series, made.walks_forward);
}

/// With a horizon of 0 the target is a window's last step, so this is the step before.
inline std::optional<shared_tensor> last_known_in(const column_set& columns,
                                                  const std::vector<std::int64_t>& chosen) {
  const auto* const inputs = std::get_if<row_gather>(&columns.columns().front());
  const auto& targets = std::get<row_gather>(columns.columns().back());
  if (inputs == nullptr || !inputs->slide() || targets.slide()->first == 0) return std::nullopt;
  const sliding last{.first = std::min(*inputs->slide()->length, targets.slide()->first) - 1,
                     .count = columns.rows(),
                     .stride = targets.slide()->stride};
  return as_float64(row_gather(targets.whole(), last), "the last known target", chosen);
}

plan make_plan(const any_source& source, const source_traits& traits,
               const validation_options& options) {
  require_sound(options, traits.overlap);
  if (source.fields.size() < 2 || source.size == 0 || traits.padded[source.fields.size() - 2]) {
    fail(
        "cross-validation needs samples whose last field is a target of fixed shape, after one or ",
        "more inputs, as rows(x, y) gives");
  }
  plan made{.roles = {},
            .targets = traits.columns != nullptr
                           ? as_float64(std::get<row_gather>(traits.columns->columns().back()),
                                        "the target", traits.rows)
                           : last_field_of(source, "the target"),
            .padded = traits.padded};
  made.labels = labels_in(made.targets);
  divide(made, traits, options);
  measure(made, source, traits, options.feature_dim);
  if (traits.columns != nullptr) made.last_known = last_known_in(*traits.columns, traits.rows);
  return made;
}

source_traits traits_of(const column_set& columns) {
  source_traits traits{.overlap = columns.overlap(), .columns = &columns};
  const auto* const first = std::get_if<row_gather>(columns.columns().data());
  traits.is_series = first != nullptr && first->slide();
  for (const column& each : columns.columns()) {
    traits.padded.push_back(std::holds_alternative<padded>(each));
    if (traits.padded.back()) traits.padded.push_back(false);  // its lengths
  }
  traits.rows.resize(static_cast<std::size_t>(columns.rows()));
  std::iota(traits.rows.begin(), traits.rows.end(), 0);
  return traits;
}

std::vector<std::int64_t> samples_with(const plan& divided, int fold, role wanted) {
  if (fold < 0 || fold >= divided.roles.size(0)) {
    fail("there is no fold ", fold, " of ", divided.roles.size(0), ": they count from 0");
  }
  const shared_tensor roles = divided.roles[fold];
  std::vector<std::int64_t> found;
  for (std::int64_t sample = 0; const std::uint8_t each : roles.values<std::uint8_t>()) {
    if (role{each} == wanted) found.push_back(sample);
    ++sample;
  }
  return found;
}

}  // namespace drover::detail::folds

namespace drover {

validated<> cross_validation(const std::vector<shared_tensor>& tensors,
                             const validation_options& options) {
  std::vector<detail::column> columns;
  columns.reserve(tensors.size());
  for (const shared_tensor& each : tensors) columns.push_back(detail::make_column(each));
  const detail::column_set all(std::move(columns));
  using namespace detail::folds;
  return {{all.share()}, make_plan(erase_columns(all), traits_of(all), options)};
}

}  // namespace drover
