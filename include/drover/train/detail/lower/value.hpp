#pragma once

// A tensor of a program. It is in rows, or in a slot, and goes from one to the other as needed.
//
// Any dimension may fill the lanes, and the results are right whichever does. It is the one that
// counts samples, as far as that can be told from where the tensor came, since then almost nothing
// has to move.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <c10/util/accumulate.h>
#include <c10/util/strides.h>

#include <drover/train/detail/lower/tape.hpp>

namespace drover::detail::lower {

using extents = c10::DimVector;

/// A tensor's elements, in their order, as `[any, samples, inner]`. There is a row for each pair of
/// the first index and the last. So a reshape changes nothing.
struct layout {
  std::int64_t samples = 1;
  std::int64_t inner = 1;

  bool operator==(const layout& other) const noexcept {
    return samples == other.samples && (inner == other.inner || samples == 1);
  }
  /// Whether each run of `count` elements lies in as many rows.
  [[nodiscard]] bool keeps(std::int64_t count) const noexcept {
    return samples == 1 || inner % count == 0;
  }
};

struct value {
  tape* on = nullptr;
  extents sizes{};
  bool sampled = false;  ///< whether it comes from the batch

  layout at{};
  rows in_rows{};

  slot* home = nullptr;  ///< null if it is in rows
  extents strides{};
  std::int64_t offset = 0;
  bool slot_learns = false;

  [[nodiscard]] std::int64_t dim() const noexcept { return std::ssize(sizes); }
  [[nodiscard]] std::int64_t numel() const { return c10::multiply_integers(sizes); }
  /// A negative dimension counts from the end.
  [[nodiscard]] std::size_t index_of(std::int64_t d) const noexcept {
    return static_cast<std::size_t>(d < 0 ? d + dim() : d);
  }
  [[nodiscard]] std::int64_t size(std::int64_t d) const { return sizes[index_of(d)]; }
  /// How many elements one index of dimension `d` has.
  [[nodiscard]] std::int64_t after(std::size_t d) const {
    return c10::multiply_integers(c10::IntArrayRef(sizes).slice(d + 1));
  }
  [[nodiscard]] bool learns() const {
    return home != nullptr ? slot_learns : lower::learns(in_rows);
  }

  /// A value of these rows, which has come from this one.
  [[nodiscard]] value with(c10::IntArrayRef new_sizes, layout new_at, rows new_rows) const {
    return {.on = on,
            .sizes = extents(new_sizes),
            .sampled = sampled,
            .at = new_at,
            .in_rows = std::move(new_rows)};
  }
};

inline value detached(value x) {
  x.slot_learns = false;
  for (row& each : x.in_rows) each &= ~1;
  return x;
}

inline value in_new_slot(tape& on, c10::IntArrayRef sizes, bool learns) {
  slot& home = on.target().new_slot();
  const std::int64_t count = c10::multiply_integers(sizes);
  home.set(on.target().new_scratch(count));
  if (learns) home.set_gradient(on.target().new_scratch(count));
  return {.on = &on,
          .sizes = extents(sizes),
          .home = &home,
          .strides = c10::contiguous_strides(sizes),
          .slot_learns = learns};
}

inline value constant(tape& on, const Tensor& elements) {
  slot& home = on.target().new_slot();
  home.set(elements.to(at::kFloat).contiguous());
  return {.on = &on,
          .sizes = extents(elements.sizes()),
          .home = &home,
          .strides = extents(home.tensor.strides())};
}

inline value constant(tape& on, double number) {
  return constant(on, at::full({}, number, at::kFloat));
}

/// Notes that a value in a slot is read, and returns where from.
inline value for_reading(value x) {
  if (x.home->tail != nullptr && x.offset >= x.home->tail_offset) {
    x.offset -= x.home->tail_offset;
    x.home = x.home->tail;
  }
  x.home->is_read = true;
  return x;
}

/// The first sample of each row, and the step to the next. Nothing if no one step serves all.
inline std::optional<selection> select(const value& given, layout at) {
  const value x = for_reading(given);
  selection found{.home = x.home, .learns = x.slot_learns, .rows = {x.offset}};
  const auto add_outer = [&](std::int64_t size, std::int64_t stride) {
    const std::size_t count = found.rows.size();
    for (std::size_t i = count; i != count * static_cast<std::size_t>(size); ++i) {
      found.rows.push_back(found.rows[i - count] + stride);
    }
  };
  bool placed = at.samples == 1;
  for (std::size_t d = x.sizes.size(); d-- != 0;) {
    std::int64_t size = x.sizes[d];
    std::int64_t stride = x.strides[d];
    if (size == 1) continue;
    for (; d != 0 && (x.sizes[d - 1] == 1 || x.strides[d - 1] == size * stride); --d)
      size *= x.sizes[d - 1];
    const std::int64_t missing = at.inner / std::ssize(found.rows);
    if (!placed && size > missing) {
      if (at.inner % std::ssize(found.rows) != 0 || size % (missing * at.samples) != 0)
        return std::nullopt;
      add_outer(missing, stride);
      found.step = stride * missing;
      stride = found.step * at.samples;
      size /= missing * at.samples;
      placed = true;
    }
    add_outer(size, stride);
  }
  return found;
}

/// A layout that suits a value, and in which each run of `whole` elements lies in as many rows.
inline layout natural(const value& x, std::int64_t whole = 1) {
  if (x.home == nullptr) return x.at.keeps(whole) ? x.at : layout{x.numel() / whole, whole};
  if (const layout flat{x.numel() / whole, whole}; !x.sampled && select(x, flat)) return flat;
  // Samples are the outermost thing in a batch's memory, however it has been viewed since.
  layout best;
  std::int64_t rank = -1;
  for (std::size_t d = 0; d != x.sizes.size(); ++d) {
    const bool known = x.strides[d] != 0 && x.strides[d] == x.home->sample_stride;
    const std::int64_t own = known ? program::most_floats : x.strides[d];
    if (x.sizes[d] == 1 || x.after(d) % whole != 0 || own <= rank) continue;
    rank = own;
    best = {x.sizes[d], x.after(d)};
  }
  return best;
}

inline rows rows_in(const value& x, layout at);

/// A contiguous copy.
inline value copied_to_slot(const value& x) {
  const layout at = natural(x);
  const rows from = rows_in(x, at);
  value copy = in_new_slot(*x.on, x.sizes, learns(from));
  copy.sampled = x.sampled;
  copy.home->sample_stride = at.samples > 1 ? at.inner : 0;
  x.on->store(at.samples, from, *select(copy, at));
  return copy;
}

inline value in_slot(const value& x) { return x.home != nullptr ? x : copied_to_slot(x); }
inline value in_floats(const value& x) {
  return x.home != nullptr && x.home->type == at::kFloat ? x : copied_to_slot(x);
}

inline rows rows_in(const value& x, layout at) {
  if (x.home == nullptr && x.at == at) return x.in_rows;
  std::optional<selection> from = select(in_slot(x), at);
  if (!from) from = select(copied_to_slot(x), at);
  // A number that is broadcast is loaded once.
  std::map<std::int64_t, std::size_t> places;
  const offsets all = std::exchange(from->rows, {});
  for (const std::int64_t each : all) {
    if (places.try_emplace(each, places.size()).second) from->rows.push_back(each);
  }
  const rows loaded = x.on->load(at.samples, *from);
  rows found;
  found.reserve(all.size());
  for (const std::int64_t each : all) found.push_back(loaded[places[each]]);
  return found;
}

inline value in_layout(const value& x, layout at) { return x.with(x.sizes, at, rows_in(x, at)); }

/// Of several values, the one that the others should follow into its layout.
inline const value& leader_of(std::span<const value> all) {
  return *std::ranges::max_element(all, {}, [](const value& each) {
    return std::tuple(each.sampled, each.home == nullptr && each.at.samples > 1, each.numel());
  });
}

}  // namespace drover::detail::lower
