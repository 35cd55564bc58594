#pragma once

#include <cstdint>

#include <drover/generator.hpp>
#include <drover/os/error.hpp>
#include <drover/prefetch/detail/block_permutation.hpp>
#include <drover/prefetch/order.hpp>

namespace drover {

/// Every sample once, in a new order each epoch that suits data larger than RAM. It takes a few
/// blocks of consecutive samples at random, shuffles their samples together, and then takes the
/// next few. So an epoch reads each part of a mapped file about once.
struct block_shuffled {
  /// The samples in a block. Make it a few megabytes, for the disk's sake.
  std::int64_t block_size = 1024;
  /// The most blocks that are shuffled together. They should fit in a quarter of the memory.
  std::int64_t blocks = 16;

  /// One epoch's indices; see `sample_order`. Throws `error` unless `block_size` and `blocks` are
  /// positive.
  [[nodiscard]] auto arrange(std::int64_t samples, std::int64_t /*epoch*/,
                             generator& random) const {
    if (block_size < 1 || blocks < 1) {
      detail::fail("block_shuffled needs a block_size and blocks of 1 or more, not ", block_size,
                   " and ", blocks);
    }
    return detail::block_permutation(samples, block_size, blocks, random);
  }
};

static_assert(sample_order<block_shuffled>);

}  // namespace drover
