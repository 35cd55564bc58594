#pragma once

// Views, slices, joins and padding. They only rename rows, and LibTorch itself says how: its
// operator runs on tensors whose elements name their own rows and lanes.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <span>
#include <vector>

#include <ATen/InferSize.h>

#include <drover/train/detail/lower/value.hpp>

namespace drover::detail::lower {

/// It may only rearrange its tensors' elements, and add zeros.
using rearrangement = c10::function_ref<std::vector<Tensor>(const std::vector<Tensor>&)>;

inline constexpr double lane_codes = 0x1p26;

/// For each element, its lane plus `lane_codes` times one more than its row.
inline Tensor codes_of(const value& x) {
  const std::int64_t inner = x.at.samples == 1 ? 1 : x.at.inner;
  const Tensor listed = at::tensor(x.in_rows).to(at::kDouble).view({-1, 1, inner});
  return (((listed + 1) * lane_codes) + at::arange(x.at.samples, at::kDouble).unsqueeze(1))
      .view(x.sizes);
}

/// The inverse. Nothing if the lanes are no longer together and in order.
inline std::optional<value> from_codes(const Tensor& codes, const value& source) {
  layout at{.samples = source.at.samples};
  const Tensor flat = codes.contiguous();
  const std::span all(flat.const_data_ptr<double>(), static_cast<std::size_t>(flat.numel()));
  if (at.samples > 1) {
    const auto first = std::ranges::find_if(all, [](double code) { return code != 0; });
    if (first == all.end()) return std::nullopt;
    at.inner = std::find(first, all.end(), *first + 1) - first;
  }
  if (all.empty() || flat.numel() % (at.samples * at.inner) != 0) return std::nullopt;
  const Tensor split = flat.view({-1, at.samples, at.inner});
  const Tensor firsts = split.slice(1, 0, 1).contiguous();
  const Tensor lanes = at::arange(at.samples, at::kDouble).unsqueeze(1);
  if (!split.equal((firsts + lanes) * firsts.ne(0))) return std::nullopt;
  rows found;
  for (const double code :
       std::span(firsts.const_data_ptr<double>(), static_cast<std::size_t>(firsts.numel()))) {
    const auto number = static_cast<row>(code / lane_codes);
    if (number * lane_codes != code) return std::nullopt;
    found.push_back(number == 0 ? source.on->zero(at.samples).front() : number - 1);
  }
  return source.with(codes.sizes(), at, std::move(found));
}

/// Nothing unless all the results are views.
inline std::optional<std::vector<value>> viewed(const value& x, rearrangement change) {
  std::int64_t extent = x.offset + 1;
  for (std::size_t d = 0; d != x.sizes.size(); ++d) extent += (x.sizes[d] - 1) * x.strides[d];
  const Tensor model = at::empty({extent}, at::kFloat).as_strided(x.sizes, x.strides, x.offset);
  std::vector<value> views;
  for (const Tensor& each : change({model})) {
    if (!each.is_alias_of(model) || each.numel() == 0) return std::nullopt;
    value& view = views.emplace_back(x);
    view.sizes = each.sizes();
    view.strides = each.strides();
    view.offset = each.storage_offset();
  }
  return views;
}

/// The layout that `x` needs in order to be joined with `lead`. Nothing if it is along the lanes.
inline std::optional<layout> beside(const value& x, const value& lead) {
  if (lead.at.samples == 1 || x.sizes == lead.sizes) return lead.at;
  for (std::size_t d = lead.sizes.size(); x.dim() == lead.dim() && d-- != 0;) {
    const std::int64_t within = lead.at.inner / lead.after(d);
    if (lead.sizes[d] < within * lead.at.samples) continue;
    if (lead.at.inner % lead.after(d) != 0 || x.sizes[d] != lead.sizes[d]) break;
    return layout{lead.at.samples, x.after(d) * within};
  }
  return std::nullopt;
}

/// With the leader in this layout. Nothing if that would move lanes.
inline std::optional<std::vector<value>> renamed(std::span<const value> all, layout at,
                                                 rearrangement change) {
  const value& given = leader_of(all);
  const value lead = in_layout(given, at);
  std::vector<Tensor> codes;
  for (const value& each : all) {
    const std::optional<layout> own = beside(each, lead);
    if (!own) return std::nullopt;
    codes.push_back(codes_of(&each == &given ? lead : in_layout(each, *own)));
  }
  std::vector<value> results;
  for (const Tensor& each : change(codes)) {
    std::optional<value> found = from_codes(each, lead);
    if (!found) return std::nullopt;
    results.push_back(*std::move(found));
  }
  return results;
}

inline std::vector<value> rearranged(std::span<const value> all, rearrangement change) {
  const bool alone = all.size() == 1;
  std::optional<std::vector<value>> found;
  if (alone && all[0].home != nullptr) found = viewed(all[0], change);
  if (!found) found = renamed(all, natural(leader_of(all)), change);
  if (!found && alone) found = viewed(copied_to_slot(all[0]), change);
  if (found) return *std::move(found);
  // With one lane anything can be done, but only a small tensor's elements are worth a row each.
  if (leader_of(all).numel() <= 2048) found = renamed(all, {}, change);
  if (!found) refuse("it joins or rearranges the samples of a large tensor");
  std::ranges::transform(*found, found->begin(), copied_to_slot);
  return *std::move(found);
}

inline value rearranged(const value& x, c10::function_ref<Tensor(const Tensor&)> change) {
  return rearranged(
             std::span(&x, 1),
             [&](const std::vector<Tensor>& one) { return std::vector{change(one.front())}; })
      .front();
}

inline value reshaped(value x, c10::IntArrayRef sizes) {
  if (x.home != nullptr)
    return rearranged(x, [&](const Tensor& each) { return each.reshape(sizes); });
  x.sizes = at::infer_size_dv(sizes, x.numel());
  return x;
}

inline value expanded(const value& x, c10::IntArrayRef sizes) {
  if (c10::multiply_integers(sizes) == x.numel()) return x.sizes == sizes ? x : reshaped(x, sizes);
  // One lane would become a row for each element.
  return rearranged(x.at.samples == 1 ? in_slot(x) : x,
                    [&](const Tensor& each) { return each.expand(sizes); });
}

inline value transposed(const value& x, std::int64_t a, std::int64_t b) {
  return rearranged(x, [&](const Tensor& each) { return each.transpose(a, b); });
}

inline value sliced(const value& x, std::int64_t dim, std::int64_t start, std::int64_t count) {
  return rearranged(x, [&](const Tensor& each) { return each.narrow(dim, start, count); });
}

inline value joined(std::span<const value> parts, std::int64_t dim) {
  if (parts.size() == 1) return parts.front();
  return rearranged(parts,
                    [&](const std::vector<Tensor>& all) { return std::vector{at::cat(all, dim)}; })
      .front();
}

}  // namespace drover::detail::lower
