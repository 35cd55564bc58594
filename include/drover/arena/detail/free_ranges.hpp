#pragma once

#include <cstddef>
#include <iterator>
#include <map>
#include <optional>
#include <set>
#include <utility>

namespace drover::detail {

/// The unused parts of `[0, size)`: best fit, with neighbours merged. Logarithmic time.
class free_ranges {
 public:
  explicit free_ranges(std::size_t size) { insert(0, size); }

  /// The offset of `size` bytes, now in use; empty if no gap is large enough.
  std::optional<std::size_t> take(std::size_t size) {
    const auto fit = by_size_.lower_bound({size, 0});
    if (fit == by_size_.end()) return std::nullopt;
    const auto [gap, offset] = *fit;
    erase(by_offset_.find(offset));
    if (gap > size) insert(offset + size, gap - size);
    return offset;
  }

  void give_back(std::size_t offset, std::size_t size) {
    if (const auto next = by_offset_.find(offset + size); next != by_offset_.end()) {
      size += next->second;
      erase(next);
    }
    if (const auto next = by_offset_.lower_bound(offset); next != by_offset_.begin()) {
      const auto previous = std::prev(next);
      if (previous->first + previous->second == offset) {
        offset = previous->first;
        size += previous->second;
        erase(previous);
      }
    }
    insert(offset, size);
  }

 private:
  void insert(std::size_t offset, std::size_t size) {
    by_offset_.emplace(offset, size);
    by_size_.emplace(size, offset);
  }

  void erase(std::map<std::size_t, std::size_t>::iterator gap) {
    by_size_.erase({gap->second, gap->first});
    by_offset_.erase(gap);
  }

  std::map<std::size_t, std::size_t> by_offset_;
  std::set<std::pair<std::size_t, std::size_t>> by_size_;
};

}  // namespace drover::detail
