#pragma once

#include <algorithm>
#include <cstdint>

#include <drover/generator.hpp>
#include <drover/prefetch/detail/feistel.hpp>
#include <drover/prefetch/detail/permutation.hpp>

namespace drover::detail {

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
