#pragma once

#include <cstdint>
#include <utility>

#include <drover/generator.hpp>
#include <drover/os/error.hpp>
#include <drover/prefetch/order.hpp>

namespace drover {

/// Which share of each epoch a `sharded` order takes.
struct shard_options {
  /// Which shard this is, from 0.
  std::int64_t index = 0;
  /// How many shards divide the samples.
  std::int64_t count = 1;
  /// Leaves out up to `count - 1` samples an epoch so that all shards are equally long, which
  /// ranks that step together need.
  bool equal = false;
};

/// Every `count`th sample of another order. Shards with one seed divide each epoch among them.
template <sample_order Order>
class sharded {
 public:
  /// Throws `error` unless 0 <= index < count.
  sharded(Order order, shard_options options) : order_(std::move(order)), options_(options) {
    if (options.index < 0 || options.index >= options.count) {
      detail::fail("there is no shard ", options.index, " of ", options.count,
                   ": keep 0 <= index < count");
    }
  }

  /// This shard's part of what the other order gives; see `sample_order`.
  [[nodiscard]] auto arrange(std::int64_t samples, std::int64_t epoch, generator& random) const {
    struct part {
      decltype(std::declval<const Order&>().arrange(samples, epoch, random)) whole;
      shard_options shard;
      [[nodiscard]] std::int64_t size() const {
        const auto all = static_cast<std::int64_t>(whole.size());
        return (all / shard.count) + (!shard.equal && shard.index < all % shard.count ? 1 : 0);
      }
      std::int64_t operator[](std::int64_t position) const {
        return detail::index_at(whole, shard.index + (position * shard.count));
      }
    };
    return part{.whole = order_.arrange(samples, epoch, random), .shard = options_};
  }

 private:
  Order order_;
  shard_options options_;
};

static_assert(sample_order<sharded<shuffled>>);

}  // namespace drover
