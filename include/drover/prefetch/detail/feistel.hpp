#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>

#include <drover/generator.hpp>

namespace drover::detail {

/// A random order of 0 ... size - 1 that a Feistel network computes on demand. It takes no memory,
/// and four random numbers to make.
class feistel_permutation {
 public:
  /// `size` is positive.
  feistel_permutation(std::int64_t size, generator& random) noexcept : size_(size) {
    constexpr unsigned fewest_bits = 6;  // narrower halves mix badly
    const auto needed = static_cast<unsigned>(std::bit_width(static_cast<std::uint64_t>(size - 1)));
    const unsigned bits = std::max(needed, fewest_bits);
    low_bits_ = bits / 2;
    high_bits_ = bits - low_bits_;
    for (std::uint64_t& key : keys_) key = random();
  }

  [[nodiscard]] std::int64_t operator[](std::int64_t position) const noexcept {
    // The network permutes a power of two. Following a cycle until it is back in range permutes
    // the range, in under two steps on average unless it is tiny.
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
  std::array<std::uint64_t, 4> keys_{};
  unsigned low_bits_ = 0;
  unsigned high_bits_ = 0;
};

}  // namespace drover::detail
