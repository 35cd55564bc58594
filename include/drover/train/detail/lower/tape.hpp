#pragma once

// Writes a program one word at a time, and then its backward pass.
//
// No row is written twice. The gradient of a row is the list of rows that its users have passed
// back, so a sum, a slice or a join passes its own on without any instruction.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <ranges>
#include <string_view>
#include <utility>
#include <vector>

#include <drover/train/detail/lower/program.hpp>

namespace drover::detail::lower {

inline bool learns(const rows& any) {
  return std::ranges::any_of(any, [](row each) { return each % 2 != 0; });
}

/// Some numbers of a slot.
struct selection {
  slot* home = nullptr;  ///< null if there are none
  bool learns = false;
  offsets rows{};
  offsets columns{};
  std::int64_t step = 0;

  [[nodiscard]] numbers values() const {
    return {home != nullptr ? &home->data : nullptr, rows, columns, step};
  }
  [[nodiscard]] numbers gradients() const {
    home->has_gradient = true;
    return {&home->gradient, rows, columns, step};
  }
};

class tape {
 public:
  /// Both must outlive it.
  tape(program& to, const kernels::program_form& form) : to_(&to), form_(&form) {}

  [[nodiscard]] program& target() const noexcept { return *to_; }

  [[nodiscard]] const kernels::word& word(std::string_view name) const {
    return *std::ranges::find(form_->words, name, &kernels::word::name);
  }

  /// Adds an instruction, and returns its `out`.
  rows emit(std::string_view name, draft next) {
    if (next.run == nullptr) next.run = word(name).forward;
    rows out = next.out;
    to_->add(std::move(next));
    return out;
  }

  /// In reverse order, these write the backward pass.
  void later(std::function<void()> write) { backward_.push_back(std::move(write)); }

  /// The same for one that needs the gradient of `result`, and is skipped if there is none.
  void later(std::int64_t samples, const rows& result, std::function<void(const rows&)> write) {
    if (!learns(result)) return;
    later([=, this, write = std::move(write)] {
      if (const std::optional<rows> gradient = gradient_of(samples, result)) write(*gradient);
    });
  }

  void pass_back(const rows& to, const rows& gradient) {
    for (std::size_t i = 0; i != to.size(); ++i) {
      if (to[i] % 2 != 0) passed_[to[i]].push_back(gradient[i] & ~1);
    }
  }

  /// These instructions follow all others of the forward pass, so that it can fail harmlessly.
  void last(std::function<void()> write) { last_.push_back(std::move(write)); }

  void finish() {
    for (const auto& write : last_) write();
    to_->turn_back();
    for (const auto& write : std::exchange(backward_, {}) | std::views::reverse) write();
    to_->merge(word("product").forward, word("relu").forward, 0, word("rectified product").forward);
    to_->merge(word("product").forward, word("relu").backward[0], 3,
               word("masked product").forward);
    to_->plan();
  }

  rows load(std::int64_t samples, const selection& from) {
    static const std::map<at::ScalarType, const char*> words{
        {at::kFloat, "load"},     {at::kDouble, "load double"}, {at::kLong, "load int64"},
        {at::kInt, "load int32"}, {at::kByte, "load byte"},     {at::kBool, "load byte"}};
    if (!words.contains(from.home->type))
      refuse("it takes a tensor of ", c10::toString(from.home->type));
    const std::int64_t count = std::ssize(from.rows);
    rows out = emit(words.at(from.home->type), {.samples = samples,
                                                .count = count,
                                                .out = to_->new_rows(samples, count, from.learns),
                                                .first = from.values()});
    later(samples, out, [=, this](const rows& gradient) {
      emit("store",
           {.samples = samples, .count = count, .in = {gradient}, .first = from.gradients()});
    });
    return out;
  }

  /// Adds the rows to those numbers.
  void store(std::int64_t samples, const rows& x, const selection& to) {
    const std::int64_t count = std::ssize(x);
    emit("store", {.samples = samples, .count = count, .in = {x}, .first = to.values()});
    if (!learns(x)) return;
    later([=, this] {
      if (!to.home->has_gradient) return;
      pass_back(x, emit("load gradient", {.samples = samples,
                                          .count = count,
                                          .out = to_->new_rows(samples, count, false),
                                          .first = to.gradients()}));
    });
  }

  rows zero(std::int64_t samples) {
    static const float nothing = 0;
    static void* const address = const_cast<float*>(&nothing);
    rows& found = zeros_[samples];
    if (found.empty()) {
      found = emit("load", {.samples = samples,
                            .count = 1,
                            .out = to_->new_rows(samples, 1, false),
                            .first = {.base = &address, .rows = {0}}});
    }
    return found;
  }

  /// A function of the elements of up to three lists.
  rows map(std::string_view name, std::int64_t samples, const std::array<rows, 3>& x) {
    const kernels::word& how = word(name);
    const auto wanted = [=](std::size_t i) { return how.backward[i] != nullptr && learns(x[i]); };
    const std::int64_t count = std::ssize(x[0]);
    if (how.keeps == kernels::keeping::slope && wanted(0))
      return map_with_slope(how, samples, x[0]);
    rows out = emit(name, {.samples = samples,
                           .count = count,
                           .out = to_->new_rows(samples, count, wanted(0) || wanted(1)),
                           .in = {x[0], x[1], x[2]}});
    later(samples, out, [=, this](const rows& gradient) {
      for (const std::size_t i : {0U, 1U}) {
        if (!wanted(i)) continue;
        pass_back(x[i], emit(name, {.run = how.backward[i],
                                    .samples = samples,
                                    .count = count,
                                    .out = to_->new_rows(samples, count, false),
                                    .in = {how.keeps == kernels::keeping::result ? out : x[0], x[1],
                                           x[2], gradient}}));
      }
    });
    return out;
  }

  /// The sum of each group.
  rows sum(std::int64_t samples, const std::vector<rows>& groups) {
    rows out(groups.size());
    rows members;
    offsets bounds{0};
    for (const rows& group : groups) {
      if (group.size() < 2) continue;
      members.insert(members.end(), group.begin(), group.end());
      bounds.push_back(std::ssize(members));
    }
    const std::int64_t count = std::ssize(bounds) - 1;
    rows sums;
    if (count > 0) {
      sums = emit("sum", {.samples = samples,
                          .count = count,
                          .out = to_->new_rows(samples, count, learns(members)),
                          .in = {members},
                          .first = {.rows = bounds}});
    }
    for (std::size_t i = 0, next = 0; i != groups.size(); ++i) {
      if (groups[i].size() > 1) {
        out[i] = sums[next++];
      } else {
        out[i] = groups[i].empty() ? zero(samples).front() : groups[i].front();
      }
    }
    later(samples, sums, [=, this](const rows& gradient) {
      rows each;
      for (std::size_t i = 0; i != gradient.size(); ++i) {
        each.resize(static_cast<std::size_t>(bounds[i + 1]), gradient[i]);
      }
      pass_back(members, each);
    });
    return out;
  }

  /// Each row times one number, plus another.
  rows affine(std::int64_t samples, const rows& x, const selection& scale, const selection& shift) {
    const std::int64_t count = std::ssize(x);
    rows out = emit(
        "affine", {.samples = samples,
                   .count = count,
                   .out = to_->new_rows(samples, count, learns(x) || scale.learns || shift.learns),
                   .in = {x},
                   .first = scale.values(),
                   .second = shift.values()});
    later(samples, out, [=, this](const rows& gradient) {
      const numbers shifts = shift.learns ? shift.gradients() : numbers{};
      if (scale.learns) {
        emit("dot", {.samples = samples,
                     .count = count,
                     .in = {gradient, x},
                     .first = scale.gradients(),
                     .second = shifts});
      } else if (shift.learns) {
        emit("store", {.samples = samples, .count = count, .in = {gradient}, .first = shifts});
      }
      if (!learns(x)) return;
      pass_back(x, scale.home == nullptr
                       ? gradient
                       : emit("affine", {.samples = samples,
                                         .count = count,
                                         .out = to_->new_rows(samples, count, false),
                                         .in = {gradient},
                                         .first = scale.values()}));
    });
    return out;
  }

  /// Makes the step fail unless all their samples are from `low` to `high`.
  void require(std::int64_t samples, const rows& x, std::int64_t low, std::int64_t high) {
    emit("require",
         {.samples = samples, .count = std::ssize(x), .depth = low, .positions = high, .in = {x}});
  }

 private:
  rows map_with_slope(const kernels::word& how, std::int64_t samples, const rows& x) {
    const std::int64_t count = std::ssize(x);
    rows out = emit(how.name, {.run = how.backward[0],
                               .samples = samples,
                               .count = count,
                               .out = to_->new_rows(samples, 2 * count, true),
                               .in = {x}});
    const rows slopes(out.begin() + count, out.end());
    out.resize(x.size());
    later(samples, out, [=, this](const rows& gradient) {
      pass_back(x, emit("multiply", {.samples = samples,
                                     .count = count,
                                     .out = to_->new_rows(samples, count, false),
                                     .in = {gradient, slopes}}));
    });
    return out;
  }

  std::optional<rows> gradient_of(std::int64_t samples, const rows& result) {
    std::vector<rows> groups;
    groups.reserve(result.size());
    for (const row each : result) {
      auto found = passed_.extract(each);
      groups.push_back(found ? std::move(found.mapped()) : rows());
    }
    if (std::ranges::all_of(groups, &rows::empty)) return std::nullopt;
    return sum(samples, groups);
  }

  program* to_;
  const kernels::program_form* form_;
  std::vector<std::function<void()>> backward_;
  std::vector<std::function<void()>> last_;
  std::map<row, rows> passed_;
  std::map<std::int64_t, rows> zeros_;  // by their samples
};

}  // namespace drover::detail::lower
