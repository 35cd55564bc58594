#pragma once

// Arithmetic on values, with broadcasting, and reductions.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include <ATen/ExpandUtils.h>

#include <drover/train/detail/lower/moves.hpp>

namespace drover::detail::lower {

/// Operands that are broadcast to one shape, and the layout in which to work on them.
class aligned {
 public:
  explicit aligned(std::vector<value> operands) : all_(std::move(operands)) {
    const value& lead = leader_of(all_);
    for (const value& each : all_) sizes_ = at::infer_size_dimvector(sizes_, each.sizes);
    lead_ = static_cast<std::size_t>(&lead - all_.data());
    all_[lead_] = expanded(lead, sizes_);
    at_ = natural(all_[lead_]);
    for (value& each : all_) {
      each = expanded(each.home == nullptr && each.at.samples != at_.samples ? in_slot(each) : each,
                      sizes_);
    }
  }

  [[nodiscard]] tape& on() const noexcept { return *all_.front().on; }
  [[nodiscard]] std::int64_t samples() const noexcept { return at_.samples; }
  [[nodiscard]] rows rows_of(std::size_t i) const {
    return i < all_.size() ? rows_in(all_[i], at_) : rows();
  }
  [[nodiscard]] value result(rows made) const {
    return all_[lead_].with(sizes_, at_, std::move(made));
  }

  /// An operand's number for each row, if it is the same for all samples.
  [[nodiscard]] std::optional<selection> by_row(std::size_t i) const {
    if (i == lead_ || all_[i].home == nullptr || all_[i].home->type != at::kFloat)
      return std::nullopt;
    std::optional<selection> found = select(all_[i], at_);
    return found && found->step == 0 ? found : std::nullopt;
  }

 private:
  std::vector<value> all_;
  extents sizes_;
  layout at_;
  std::size_t lead_ = 0;
};

/// One of the functions in kernels/lanes/program/functions.hpp.
template <class... Values>
value map(std::string_view word, const Values&... operands) {
  const aligned all({operands...});
  return all.result(
      all.on().map(word, all.samples(), {all.rows_of(0), all.rows_of(1), all.rows_of(2)}));
}

inline value operator+(const value& a, const value& b) {
  const aligned both({a, b});
  for (const std::size_t i : {0U, 1U}) {
    if (const auto shift = both.by_row(i))
      return both.result(both.on().affine(both.samples(), both.rows_of(1 - i), {}, *shift));
  }
  const rows others = both.rows_of(1);
  std::vector<rows> pairs;
  for (const row each : both.rows_of(0)) pairs.push_back({each, others[pairs.size()]});
  return both.result(both.on().sum(both.samples(), pairs));
}

inline value operator*(const value& a, const value& b) {
  const aligned both({a, b});
  for (const std::size_t i : {0U, 1U}) {
    if (const auto scale = both.by_row(i))
      return both.result(both.on().affine(both.samples(), both.rows_of(1 - i), *scale, {}));
  }
  return both.result(both.on().map("multiply", both.samples(), {both.rows_of(0), both.rows_of(1)}));
}

/// `x * scale + shift`, in one pass if it can be.
inline value scaled_and_shifted(const value& x, const value& scale, const value& shift) {
  const aligned all({x, scale, shift});
  const auto scales = all.by_row(1);
  const auto shifts = all.by_row(2);
  if (!scales || !shifts) return (x * scale) + shift;
  return all.result(all.on().affine(all.samples(), all.rows_of(0), *scales, *shifts));
}

/// A number to go with `x`.
inline value like(const value& x, double number) { return constant(*x.on, number); }

inline value operator+(const value& a, double b) { return a + like(a, b); }
inline value operator*(const value& a, double b) { return a * like(a, b); }
inline value operator-(const value& a) { return a * -1; }
inline value operator-(const value& a, const value& b) { return a + -b; }
inline value operator-(double a, const value& b) {
  return scaled_and_shifted(b, like(b, -1), like(b, a));
}
inline value operator/(const value& a, const value& b) { return map("divide", a, b); }
inline value operator/(double a, const value& b) { return like(b, a) / b; }

// A condition is 1 or 0.
inline value operator<(const value& a, const value& b) { return map("less", a, b); }
inline value operator<=(const value& a, const value& b) { return map("less or equal", a, b); }
inline value equal(const value& a, const value& b) { return map("equal", a, b); }
inline value where(const value& condition, const value& a, const value& b) {
  return map("choose", a, b, condition);
}

inline value square(const value& x) { return map("square", x); }
inline value sigmoid(const value& x) { return map("sigmoid", x); }
inline value rsqrt(const value& x) { return 1 / map("sqrt", x); }

/// The bound counts as within, and a NaN passes.
inline value at_least(const value& x, const value& low) { return where(x < low, low, x); }
inline value at_most(const value& x, const value& high) { return where(high < x, high, x); }

/// Makes the step fail, and so run on LibTorch, unless all elements are from `low` to `high`.
/// Returns the value in rows.
inline value required(const value& x, std::int64_t low, std::int64_t high) {
  value loaded = in_layout(x, natural(x));
  x.on->require(loaded.at.samples, loaded.in_rows, low, high);
  return loaded;
}

/// The first of the largest of each group.
inline rows largest(tape& on, std::int64_t samples, std::vector<rows> groups) {
  for (;;) {
    std::array<rows, 3> pairs;
    for (const rows& group : groups) {
      for (std::size_t i = 0; i != group.size() / 2 * 2; ++i) pairs[i % 2].push_back(group[i]);
    }
    if (pairs[0].empty()) break;
    const rows winners = on.map("first largest", samples, pairs);
    for (auto next = winners.begin(); rows& group : groups) {
      const auto count = std::ssize(group) / 2;
      group.erase(group.begin(), group.begin() + (2 * count));
      group.insert(group.begin(), next, next + count);
      next += count;
    }
  }
  rows found;
  for (const rows& group : groups) found.push_back(group.front());
  return found;
}

enum class reduction : bool { sum, largest };

/// Places within a run of elements.
using window = std::vector<std::int64_t>;

/// For each run of `length` elements, the reduction of each window. The result has these sizes.
inline value pooled(const value& x, std::int64_t length, const std::vector<window>& windows,
                    reduction how, c10::IntArrayRef sizes) {
  const layout at = natural(x, length);
  const rows all = rows_in(x, at);
  std::vector<rows> groups;
  for (auto run = all.begin(); run != all.end(); run += length) {
    for (const window& places : windows) {
      rows& group = groups.emplace_back();
      for (const std::int64_t place : places) group.push_back(run[place]);
    }
  }
  return x.with(
      sizes, {at.samples, std::max<std::int64_t>(at.inner / length, 1) * std::ssize(windows)},
      how == reduction::sum ? x.on->sum(at.samples, groups) : largest(*x.on, at.samples, groups));
}

/// Over these dimensions, or with none over all. They stay, with a size of 1.
inline value reduced(const value& x, c10::IntArrayRef dims, reduction how) {
  if (x.dim() == 0) return x;
  extents sizes = x.sizes;
  if (dims.empty()) std::ranges::fill(sizes, 1);
  for (const std::int64_t d : dims) sizes[x.index_of(d)] = 1;
  extents order(x.sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_partition(order, [&](std::int64_t d) { return sizes[x.index_of(d)] != 1; });
  value y = std::ranges::is_sorted(order)
                ? x
                : rearranged(x, [&](const Tensor& each) { return each.permute(order); });
  const std::int64_t results = c10::multiply_integers(sizes);
  const std::int64_t length = x.numel() / results;
  const layout at = natural(y);
  if (how == reduction::largest || at.keeps(length) || length % (at.samples * at.inner) != 0) {
    window whole(static_cast<std::size_t>(length));
    std::iota(whole.begin(), whole.end(), 0);
    return pooled(y, length, {whole}, how, sizes);
  }
  // The lanes are among the terms.
  const rows all = rows_in(y, at);
  std::vector<rows> groups;
  for (auto run = all.begin(); run != all.end(); run += length / at.samples) {
    groups.emplace_back(run, run + (length / at.samples));
  }
  value totals = in_new_slot(*x.on, sizes, learns(all));
  x.on->store(at.samples, x.on->sum(at.samples, groups), *select(totals, {}));
  return totals;
}

inline value sum(const value& x, c10::IntArrayRef dims = {}) {
  return reduced(x, dims, reduction::sum);
}

inline value mean(const value& x, c10::IntArrayRef dims = {}) {
  const value total = sum(x, dims);
  return total * (static_cast<double>(total.numel()) / static_cast<double>(x.numel()));
}

/// Less the largest, or less 0 where that is infinite, so that `exp` cannot overflow.
inline value top_of(const value& x, c10::IntArrayRef dims) {
  const value top = reduced(detached(x), dims, reduction::largest);
  return where(equal(map("abs", top), like(x, std::numeric_limits<double>::infinity())), like(x, 0),
               top);
}

inline value log_softmax(const value& x, std::int64_t dim) {
  const value shifted = x - reduced(detached(x), dim, reduction::largest);
  return shifted - map("log", sum(map("exp", shifted), dim));
}

}  // namespace drover::detail::lower
