#pragma once

// Reads all of a source, to refuse values that are not finite and to measure each feature's scale.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <drover/os/error.hpp>
#include <drover/prefetch/detail/fold_plan.hpp>
#include <drover/prefetch/detail/moments.hpp>
#include <drover/prefetch/detail/recipe.hpp>
#include <drover/prefetch/transforms.hpp>

namespace drover::detail::folds {

/// Calls `visit(batch)` for all of a source in order, with every field as float64.
inline void scan(const any_source& source, const std::function<void(const host_batch&)>& visit) {
  recipe steps(source, {.batch_size = cached_batch_size(source)});
  for (std::size_t f = 0; f != source.fields.size(); ++f) steps.add(cast<double>{f});
  read_through(steps, visit);
}

inline std::string name_of_field(const any_source& source, std::size_t f) {
  if (f + 1 == source.fields.size()) return "the target";
  return source.fields.size() == 2 ? "the input" : concat("input ", f + 1);
}

[[noreturn]] inline void refuse_value(const std::string& name, std::int64_t sample,
                                      const tensor_ref& values) {
  const auto all = values.values<double>();
  const auto bad = std::ranges::max_element(
      all, {}, [](double each) { return std::isnan(each) ? INFINITY : std::abs(each); });
  shape place = values.shape();
  for (std::int64_t rest = bad - all.begin(); std::int64_t& index : place | std::views::reverse) {
    index = std::exchange(rest, rest / index) % index;
  }
  fail(name, " of sample ", sample, " has ", *bad, place.empty() ? "" : " at " + shape_text(place),
       "; drop or fill missing, infinite and huge values first");
}

inline int feature_dim_of(const field& of, bool is_target, std::optional<int> chosen) {
  const auto rank = static_cast<int>(of.sample_shape.size());
  if (rank == 0) return -1;
  if (is_target || !chosen || rank == 1) return rank >= 3 ? 0 : rank - 1;
  if (*chosen < -rank || *chosen >= rank) {
    fail("feature_dim is ", *chosen, ", but a sample has the shape ", shape_text(of.sample_shape));
  }
  return (*chosen + rank) % rank;
}

/// Measures one field in each training part, and in all the samples.
class field_survey {
 public:
  field_survey(const plan& made, const field& of, int dim, std::string name)
      : roles_(made.roles.values<std::uint8_t>()),
        count_(static_cast<std::size_t>(made.roles.size(1))),
        name_(std::move(name)),
        type_(of.type),
        whole_(
            dim < 0 ? 1 : static_cast<std::size_t>(of.sample_shape[static_cast<std::size_t>(dim)]),
            true),
        run_(dim < 0 ? 1
                     : dense_bytes(
                           dtype::uint8,
                           std::span(of.sample_shape).subspan(static_cast<std::size_t>(dim) + 1))),
        one_(whole_.size()),
        parts_(static_cast<std::size_t>(made.roles.size(0)) + 1, one_) {}

  void add(const batch_tensor& batch, std::span<const std::int64_t> numbers) {
    const std::span<const double> all = batch.values<double>();
    if (all.empty()) return;
    const std::size_t each = all.size() / numbers.size();
    for (std::size_t i = 0; i != numbers.size(); ++i) {
      one_.measure(all.subspan(i * each, each), run_);
      if (!one_.is_finite()) refuse_value(name_, numbers[i], batch[static_cast<std::int64_t>(i)]);
      for (std::size_t fold = 0; fold != parts_.size(); ++fold) {
        const std::size_t at = (fold * count_) + static_cast<std::size_t>(numbers[i]);
        if (at >= roles_.size() || role{roles_[at]} == role::trains) parts_[fold].add(one_);
      }
    }
    for (std::size_t f = 0; f != whole_.size(); ++f) {
      for (std::size_t at = f * run_; whole_[f] && at < all.size(); at += whole_.size() * run_) {
        whole_[f] =
            std::ranges::all_of(all.subspan(at, run_), [](double x) { return x == std::floor(x); });
      }
    }
  }

  /// How many times the narrowest feature's deviation they span together.
  [[nodiscard]] double unevenness() const {
    const auto [lowest, highest] = std::ranges::minmax(parts_.back().means());
    const auto [narrowest, widest] = std::ranges::minmax(parts_.back().deviations(type_));
    return (highest - lowest + widest) / narrowest;
  }

  void add_to(measurements& all) const {
    all.whole.push_back(whole_);
    all.scales.resize(parts_.size());
    for (std::size_t fold = 0; fold != parts_.size(); ++fold) {
      all.scales[fold].push_back({parts_[fold].means(), parts_[fold].deviations(type_)});
    }
  }

 private:
  std::span<const std::uint8_t> roles_;
  std::size_t count_;
  std::string name_;
  dtype type_;
  std::vector<bool> whole_;
  std::size_t run_;
  moments one_;
  std::vector<moments> parts_;
};

inline void measure(plan& made, const any_source& source, const source_traits& traits,
                    std::optional<int> feature_dim) {
  std::vector<field_survey> surveys;
  std::map<std::size_t, field_survey> channels_first;  // of the inputs that might be
  for (std::size_t f = 0; f != source.fields.size(); ++f) {
    const field& each = source.fields[f];
    if (dense_bytes(each.type, each.sample_shape) == 0) {
      fail(name_of_field(source, f), " is empty: its shape is ", shape_text(each.sample_shape));
    }
    const bool is_target = f + 1 == source.fields.size();
    // The steps of a window of one series are all the same feature.
    const bool only_steps =
        (traits.overlap > 0 || traits.is_series) && each.sample_shape.size() == 1 && !is_target;
    made.feature_dims.push_back(
        made.padded[f] || only_steps ? -1 : feature_dim_of(each, is_target, feature_dim));
    surveys.emplace_back(made, each, made.feature_dims.back(), name_of_field(source, f));
    if (!feature_dim && !is_target && !traits.is_series && made.feature_dims.back() == 1 &&
        each.sample_shape[0] < each.sample_shape[1]) {
      channels_first.try_emplace(f, made, each, 0, name_of_field(source, f));
    }
  }
  scan(source, [&](const host_batch& batch) {
    for (std::size_t f = 0; f != surveys.size(); ++f)
      surveys[f].add(batch.fields[f], *batch.samples);
    for (auto& [f, other] : channels_first) other.add(batch.fields[f], *batch.samples);
  });
  for (auto& [f, other] : channels_first) {
    if (other.unevenness() <= 3 * surveys[f].unevenness()) continue;
    surveys[f] = std::move(other);
    made.feature_dims[f] = 0;
  }
  for (const field_survey& each : surveys) each.add_to(made.measured);
}

}  // namespace drover::detail::folds
