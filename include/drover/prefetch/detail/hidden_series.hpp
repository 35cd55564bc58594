#pragma once

// Finds that a tensor's rows are windows that someone has cut from a series. Random folds would put
// nearly the same window in both parts.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include <drover/generator.hpp>
#include <drover/io/shape.hpp>
#include <drover/prefetch/detail/fold_layout.hpp>
#include <drover/prefetch/detail/gather.hpp>
#include <drover/prefetch/detail/hash.hpp>

namespace drover::detail::folds {

struct series_order {
  samples order;
  std::int64_t overlap = 0;  ///< with how many of the next in that order a sample shares a step
};

/// Takes one dimension of some rows for time. A row follows another if it starts with all the steps
/// that the other has from some shift on.
class series_finder {
 public:
  series_finder(const row_gather& rows, std::span<const std::int64_t> chosen, std::size_t dim)
      : rows_(&rows),
        chosen_(chosen),
        steps_(static_cast<std::size_t>(rows.row().sample_shape[dim])),
        compared_(std::min<std::size_t>(steps_ / 2, 16)),
        step_bytes_(
            dense_bytes(rows.row().type, std::span(rows.row().sample_shape).subspan(dim + 1))),
        row_(rows.row_bytes()),
        other_(row_) {}

  std::optional<series_order> find() {
    constexpr std::size_t fewest_rows = 16;
    if (count() < fewest_rows || compared_ == 0 || row_.empty()) return std::nullopt;
    if (!has_links(index_starts())) return std::nullopt;
    std::vector<link> links(count());
    for (std::size_t i = 0; i != count(); ++i) links[i] = link_from(i);
    // A lag table's newest step may come first, and then each row follows the next.
    double forward = 0;
    double all = 0;
    for (std::size_t i = 0; i != count(); ++i) {
      if (links[i].to != none) ++all, forward += links[i].to > i ? 1 : 0;
    }
    const bool ordered = std::max(forward, all - forward) >= 0.9 * all;
    std::vector<std::size_t> reaches;
    for (std::size_t i = 0; i != count(); ++i) {
      const auto [to, shift] = links[i];
      if (to == none) continue;
      reaches.push_back((steps_ - 1) / shift * (ordered ? std::max(to, i) - std::min(to, i) : 1));
    }
    const auto usual = reaches.begin() + (std::ssize(reaches) * 19 / 20);
    std::ranges::nth_element(reaches, usual);
    return series_order{ordered ? in_order(count()) : chained(links),
                        static_cast<std::int64_t>(*usual)};
  }

 private:
  static constexpr std::size_t none = SIZE_MAX;

  struct link {
    std::size_t to = none;
    std::size_t shift = 0;
  };

  [[nodiscard]] std::size_t count() const noexcept { return chosen_.size(); }

  void load(std::size_t row, std::vector<std::byte>& to) const {
    rows_->copy(chosen_.subspan(row, 1), to.data());
  }

  [[nodiscard]] std::uint64_t hash_at(std::size_t shift) const {
    generator all(0);
    for (std::size_t at = shift * step_bytes_; at < row_.size(); at += steps_ * step_bytes_) {
      const std::uint64_t part = hash_of(std::span(row_).subspan(at, compared_ * step_bytes_));
      all = all.fork(static_cast<std::int64_t>(part));
    }
    return all();
  }

  /// Returns the share of rows that start as an earlier one does.
  double index_starts() {
    starts_.reserve(count());
    starting_with_.reserve(count());
    for (std::size_t i = 0; i != count(); ++i) {
      load(i, row_);
      const auto [entry, is_new] = starting_with_.try_emplace(starts_.emplace_back(hash_at(0)), i);
      if (!is_new) entry->second = none;
    }
    return 1 - (static_cast<double>(starting_with_.size()) / static_cast<double>(count()));
  }

  /// Whether more rows have followers than chance explains. Rows of few distinct values follow one
  /// another a few times as often as they repeat, but seldom their neighbours at one shift.
  bool has_links(double repeated) {
    const std::size_t probes = std::min<std::size_t>(count(), 64);
    std::set<std::size_t> followers;
    std::map<std::pair<bool, std::size_t>, std::size_t> neighbours;
    for (std::size_t probe = 0; probe != probes; ++probe) {
      const std::size_t i = probe * count() / probes;
      const auto [to, shift] = link_from(i);
      if (to == none) continue;
      followers.insert(to);
      if ((to == i + 1 || to + 1 == i) && 5 * ++neighbours[{to > i, shift}] >= 3 * probes)
        return true;
    }
    const double chance = 0.3 + (4 * repeated) + (1 / std::sqrt(static_cast<double>(count())));
    return static_cast<double>(followers.size()) >= chance * static_cast<double>(probes);
  }

  /// The follower at the least shift. One number in common counts only between neighbours.
  link link_from(std::size_t row) {
    load(row, row_);
    const std::size_t numbers = row_.size() / steps_ / dense_bytes(rows_->row().type, {});
    for (std::size_t shift = 1; shift + compared_ <= steps_; ++shift) {
      const std::uint64_t wanted = hash_at(shift);
      if (wanted == starts_[row]) continue;
      const auto found = starting_with_.find(wanted);
      if (found == starting_with_.end()) continue;
      const bool telling = (steps_ - shift) * numbers > 1;
      for (const std::size_t next : {row + 1, row - 1, telling ? found->second : none}) {
        if (next < count() && starts_[next] == wanted && continues(next, shift))
          return {next, shift};
      }
    }
    return {};
  }

  bool continues(std::size_t next, std::size_t shift) {
    load(next, other_);
    const std::size_t shared = (steps_ - shift) * step_bytes_;
    for (std::size_t at = 0; at < row_.size(); at += steps_ * step_bytes_) {
      if (!std::ranges::equal(std::span(row_).subspan(at + (shift * step_bytes_), shared),
                              std::span(other_).subspan(at, shared))) {
        return false;
      }
    }
    return true;
  }

  static samples chained(const std::vector<link>& links) {
    std::vector<bool> follows(links.size());
    for (const link& each : links) {
      if (each.to != none) follows[each.to] = true;
    }
    samples order;
    std::vector<bool> placed(links.size());
    for (const bool in_cycles : {false, true}) {
      for (std::size_t first = 0; first != links.size(); ++first) {
        if (follows[first] && !in_cycles) continue;
        for (std::size_t i = first; i != none && !placed[i]; i = links[i].to) {
          placed[i] = true;
          order.push_back(i);
        }
      }
    }
    return order;
  }

  const row_gather* rows_;
  std::span<const std::int64_t> chosen_;
  std::size_t steps_;
  std::size_t compared_;
  std::size_t step_bytes_;
  std::vector<std::byte> row_;
  std::vector<std::byte> other_;
  std::vector<std::uint64_t> starts_;
  std::unordered_map<std::uint64_t, std::size_t> starting_with_;  // `none` if several do
};

/// Among the `chosen` rows. Time may be a row's first dimension or its last.
inline std::optional<series_order> find_series(const row_gather& rows,
                                               std::span<const std::int64_t> chosen) {
  const std::size_t rank = rows.row().sample_shape.size();
  std::optional<series_order> found;
  if (rank > 0) found = series_finder(rows, chosen, 0).find();
  if (rank > 1 && !found) found = series_finder(rows, chosen, rank - 1).find();
  return found;
}

}  // namespace drover::detail::folds
