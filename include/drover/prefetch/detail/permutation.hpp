#pragma once

#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include <drover/generator.hpp>
#include <drover/prefetch/detail/feistel.hpp>

namespace drover::detail {

/// A random order of 0 ... size - 1, the same on every platform. A small one is a table. A large
/// one is computed on demand, so that a worker's memory and the time to start an epoch do not grow
/// with the dataset.
class permutation {
 public:
  static constexpr std::int64_t largest_table = std::int64_t{1} << 20U;

  permutation(std::int64_t size, generator& random) : size_(size) {
    if (size > largest_table) {
      computed_.emplace(size, random);
      return;
    }
    table_.resize(static_cast<std::size_t>(size));
    std::iota(table_.begin(), table_.end(), 0U);
    for (std::int64_t left = size; left > 1; --left) {
      std::swap(table_[static_cast<std::size_t>(left - 1)],
                table_[static_cast<std::size_t>(random.below(left))]);
    }
  }

  [[nodiscard]] std::int64_t size() const noexcept { return size_; }

  [[nodiscard]] std::int64_t operator[](std::int64_t position) const noexcept {
    return computed_ ? (*computed_)[position] : table_[static_cast<std::size_t>(position)];
  }

 private:
  std::int64_t size_;
  std::vector<std::uint32_t> table_;
  std::optional<feistel_permutation> computed_;
};

}  // namespace drover::detail
