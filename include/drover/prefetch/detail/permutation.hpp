#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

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

/// A random order of 0 ... size - 1 that stays within a few blocks at a time, computed on demand.
///
/// The numbers are cut into blocks as a ring is, from a random point, so that neither the cuts nor
/// the short block at the end favour any. The whole blocks are shuffled, and the row of blocks is
/// divided into groups as evenly as can be. Each group's numbers are then shuffled together.
class block_permutation {
 public:
  /// `block_size` and `most_blocks`, the most in a group, are positive.
  block_permutation(std::int64_t size, std::int64_t block_size, std::int64_t most_blocks,
                    generator& random)
      : size_(size),
        block_size_(std::min(block_size, std::max<std::int64_t>(size, 1))),
        first_cut_(size > 0 ? random.below(size) : 0),
        whole_blocks_(size / block_size_, random),
        group_keys_(random()) {
    const std::int64_t blocks = pieces(size, block_size_);
    const std::int64_t groups = pieces(blocks, most_blocks);
    small_group_ = blocks / groups * block_size_;
    small_groups_from_ = blocks % groups * (small_group_ + block_size_);
  }

  [[nodiscard]] std::int64_t size() const noexcept { return size_; }

  [[nodiscard]] std::int64_t operator[](std::int64_t position) const noexcept {
    const bool small = position >= small_groups_from_;
    const std::int64_t group_size = small_group_ + (small ? 0 : block_size_);
    const std::int64_t within = (position - (small ? small_groups_from_ : 0)) % group_size;
    const std::int64_t group_start = position - within;
    generator random = group_keys_.fork(group_start);
    const feistel_permutation mixed(std::min(group_size, size_ - group_start), random);
    return before_mixing(group_start + mixed[within]);
  }

 private:
  /// How many pieces of at most `each` make up `total`; at least one.
  static std::int64_t pieces(std::int64_t total, std::int64_t each) noexcept {
    return total > 0 ? ((total - 1) / each) + 1 : 1;
  }

  /// The number at a position in the row of shuffled blocks.
  [[nodiscard]] std::int64_t before_mixing(std::int64_t position) const noexcept {
    const std::int64_t slot = position / block_size_;
    const std::int64_t block = slot < whole_blocks_.size() ? whole_blocks_[slot] : slot;
    const std::int64_t past_cut = (block * block_size_) + (position % block_size_);
    const std::int64_t to_end = size_ - first_cut_;
    return past_cut < to_end ? first_cut_ + past_cut : past_cut - to_end;
  }

  std::int64_t size_;
  std::int64_t block_size_;
  std::int64_t first_cut_;
  permutation whole_blocks_;
  generator group_keys_;
  std::int64_t small_group_ = 0;        // in numbers; the groups before have one block more
  std::int64_t small_groups_from_ = 0;  // a position
};

}  // namespace drover::detail
