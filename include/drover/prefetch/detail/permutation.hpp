#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include <drover/prefetch/generator.hpp>

namespace drover::detail {

/// A random order of 0 ... size - 1, the same on every platform. A small one is a table. A large
/// one is computed on demand by a Feistel network, so that a worker's memory and the time to start
/// an epoch do not grow with the dataset.
class permutation {
 public:
  static constexpr std::int64_t largest_table = std::int64_t{1} << 20U;

  permutation(std::int64_t size, generator& random) : size_(size) {
    if (size > largest_table) {
      const auto bits = static_cast<unsigned>(std::bit_width(static_cast<std::uint64_t>(size - 1)));
      low_bits_ = bits / 2;
      high_bits_ = bits - low_bits_;
      for (std::uint64_t& key : keys_) key = random();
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
    if (size_ <= largest_table) return table_[static_cast<std::size_t>(position)];
    // The network permutes a power of two. Following a cycle until it is back in range permutes
    // the range, in under two steps on average.
    std::uint64_t value = encipher(static_cast<std::uint64_t>(position));
    while (std::cmp_greater_equal(value, size_)) value = encipher(value);
    return static_cast<std::int64_t>(value);
  }

 private:
  static std::uint64_t scramble(std::uint64_t half, std::uint64_t key, unsigned bits) noexcept {
    const std::uint64_t product = (half ^ key) * 0xbf58476d1ce4e5b9U;
    return ((product ^ (product >> 32U)) * 0x94d049bb133111ebU) >> (64U - bits);
  }

  [[nodiscard]] std::uint64_t encipher(std::uint64_t value) const noexcept {
    std::uint64_t high = value >> low_bits_;
    std::uint64_t low = value ^ (high << low_bits_);
    for (std::size_t round = 0; round != keys_.size(); round += 2) {
      high ^= scramble(low, keys_[round], high_bits_);
      low ^= scramble(high, keys_[round + 1], low_bits_);
    }
    return (high << low_bits_) | low;
  }

  std::int64_t size_;
  std::vector<std::uint32_t> table_;
  std::array<std::uint64_t, 4> keys_{};
  unsigned low_bits_ = 0;
  unsigned high_bits_ = 0;
};

}  // namespace drover::detail
