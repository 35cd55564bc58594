#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>

#include <drover/os/error.hpp>
#include <drover/sweep/detail/search/layout.hpp>

namespace drover::detail::search {

void layout::require_room(std::size_t more) const {
  if (size() + more > max_dimensions) {
    fail("a search space may have ", max_dimensions,
         " dimensions, and each item of a list has its own: search fewer fields or shorter lists");
  }
}

void layout::add(const scale& values) {
  require_room(1);
  dimensions_.push_back({values, std::nullopt});
}

void layout::add(const layout& part, condition only_if) {
  require_room(part.size());
  std::ranges::sort(only_if.levels);
  const std::size_t offset = size();
  for (const dimension& each : part.dimensions_) {
    dimension& added = dimensions_.emplace_back(each);
    if (added.only_if) {
      added.only_if->parent += offset;
    } else {
      added.only_if = only_if;
    }
  }
}

bool layout::active(std::size_t d, const point& at) const {
  const std::optional<condition>& only_if = dimensions_[d].only_if;
  if (!only_if) return true;
  const std::optional<level>& parent = at[only_if->parent];
  return parent && std::ranges::binary_search(only_if->levels, *parent);
}

bool layout::exclusive(std::size_t a, std::size_t b) const {
  // Climbs from both, until their conditions are on the same dimension.
  while (dimensions_[a].only_if && dimensions_[b].only_if) {
    const condition& first = *dimensions_[a].only_if;
    const condition& second = *dimensions_[b].only_if;
    if (first.parent == second.parent) {
      return std::ranges::find_first_of(first.levels, second.levels) == first.levels.end();
    }
    if (first.parent > second.parent) {
      a = first.parent;
    } else {
      b = second.parent;
    }
  }
  return false;
}

position layout::position_of(const point& at) const {
  position unit(size(), std::numeric_limits<double>::quiet_NaN());
  for (std::size_t d = 0; d != size(); ++d) {
    if (at[d]) unit[d] = (*this)[d].to_unit(*at[d]);
  }
  return unit;
}

point layout::first_with(std::size_t d) const {
  point at(size());
  for (; dimensions_[d].only_if; d = dimensions_[d].only_if->parent) {
    at[dimensions_[d].only_if->parent] = dimensions_[d].only_if->levels.front();
  }
  for (std::size_t each = 0; each != size(); ++each) {
    if (!at[each] && active(each, at)) at[each] = (*this)[each].first();
  }
  return at;
}

point layout::draw(const generator& random, std::int64_t index) const {
  point drawn(size());
  for (std::size_t d = 0; d != size(); ++d) {
    if (!active(d, drawn)) continue;
    drawn[d] = (*this)[d].draw(random.fork(static_cast<std::int64_t>(d)).fork(index));
  }
  return drawn;
}

point layout::perturb(const point& from, generator random, double factor, double redraw) const {
  if (!std::isfinite(factor) || factor <= 1) {
    fail("perturb needs a factor above 1, such as 1.2, not ", factor);
  }
  if (std::isnan(redraw) || redraw < 0 || redraw > 1) {
    fail("perturb needs a probability of redrawing from 0 to 1, not ", redraw);
  }
  point moved(size());
  for (std::size_t d = 0; d != size(); ++d) {
    if (!active(d, moved)) continue;
    const bool afresh = random.uniform() < redraw || !from[d];
    moved[d] =
        afresh ? (*this)[d].draw(generator(random())) : (*this)[d].move(*from[d], factor, random);
  }
  return moved;
}

void layout::advance(point& at) const {
  std::size_t kept = size();
  for (; kept != 0; --kept) {
    std::optional<level>& digit = at[kept - 1];
    if (digit) digit = (*this)[kept - 1].after(*digit);
    if (digit) break;
  }
  for (std::size_t d = kept; d != size(); ++d) {
    if (active(d, at)) at[d] = (*this)[d].first();
  }
}

}  // namespace drover::detail::search
