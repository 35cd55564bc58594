#pragma once

// What an order is, and drover's own.

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <drover/arena/tensor_ref.hpp>
#include <drover/generator.hpp>
#include <drover/os/error.hpp>
#include <drover/os/linkage.hpp>
#include <drover/prefetch/detail/permutation.hpp>

namespace drover {
namespace detail {

template <class List>
using position_in = decltype(std::declval<const List&>().size());

template <class List>
concept index_list = requires(const List& list, position_in<List> position) {
  { list[position] } -> std::convertible_to<std::int64_t>;
};

template <index_list List>
std::int64_t index_at(const List& list, std::int64_t position) {
  return static_cast<std::int64_t>(list[static_cast<position_in<List>>(position)]);
}

}  // namespace detail

/// Which samples an epoch visits. `arrange` returns a vector of indices, or anything else with a
/// `size()` and an `operator[]` that several threads may call. It may repeat or omit samples. To be
/// resumable it must depend only on its arguments.
template <class Order>
concept sample_order =
    std::move_constructible<Order> &&
    requires(const Order& order, std::int64_t samples, std::int64_t epoch, generator& random) {
      { order.arrange(samples, epoch, random) } -> detail::index_list;
    };

/// Every sample once, first to last.
struct sequential {
  /// The indices from 0 to `samples` - 1; see `sample_order`.
  [[nodiscard]] static auto arrange(std::int64_t samples, std::int64_t /*epoch*/,
                                    generator& /*random*/) {
    struct identity {
      std::int64_t count;
      [[nodiscard]] std::int64_t size() const noexcept { return count; }
      std::int64_t operator[](std::int64_t position) const noexcept { return position; }
    };
    return identity{samples};
  }
};

static_assert(sample_order<sequential>);

/// Every sample once, in a new random order each epoch. It takes at most 4 MiB, however many there
/// are.
struct shuffled {
  /// A permutation that `random` decides; see `sample_order`.
  [[nodiscard]] static auto arrange(std::int64_t samples, std::int64_t /*epoch*/,
                                    generator& random) {
    return detail::permutation(samples, random);
  }
};

static_assert(sample_order<shuffled>);

namespace detail {

/// One epoch's order, whatever its type. Thread-safe.
class arrangement {
 public:
  arrangement() = default;

  template <sample_order Order>
  arrangement(const Order& order, std::int64_t samples, std::uint64_t seed, std::int64_t epoch) {
    if (samples < 0) fail("the number of samples must not be negative, but is ", samples);
    generator random = generator(seed).fork(epoch);
    using list_type = decltype(order.arrange(samples, epoch, random));
    auto list = std::make_shared<const list_type>(order.arrange(samples, epoch, random));
    size_ = static_cast<std::int64_t>(list->size());
    read_ = [list = std::move(list), samples](std::int64_t position, std::span<std::int64_t> out) {
      for (std::int64_t& sample : out) {
        sample = index_at(*list, position++);
        if (sample < 0 || sample >= samples) {
          fail("the order names sample ", sample, ", but the source has ", samples);
        }
      }
    };
  }

  [[nodiscard]] std::int64_t size() const noexcept { return size_; }

  /// Throws `error` if the order names a sample that does not exist.
  [[nodiscard]] std::vector<std::int64_t> read(std::int64_t first, std::int64_t count) const {
    std::vector<std::int64_t> samples(static_cast<std::size_t>(count));
    read_(first, samples);
    return samples;
  }

 private:
  std::int64_t size_ = 0;
  std::function<void(std::int64_t, std::span<std::int64_t>)> read_;
};

}  // namespace detail

/// The samples that a queue with this order and seed visits in one epoch, for use with no queue.
template <sample_order Order>
[[nodiscard]] std::vector<std::int64_t> epoch_samples(const Order& order, std::int64_t samples,
                                                      std::int64_t epoch, std::uint64_t seed = 0) {
  const detail::arrangement all(order, samples, seed, epoch);
  return all.read(0, all.size());
}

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

/// Draws samples with replacement, each in proportion to its weight.
class weighted {
 public:
  /// `weights` is a vector or tensor with one number for each sample. An epoch has `draws`
  /// samples, by default as many as there are weights. Throws `error` unless the weights are
  /// finite, none is negative and some are positive.
  DROVER_RUNTIME explicit weighted(const tensor_ref& weights,
                                   std::optional<std::int64_t> draws = {});

  /// One epoch's draws; see `sample_order`. Throws `error` unless there are `samples` weights.
  [[nodiscard]] auto arrange(std::int64_t samples, std::int64_t /*epoch*/,
                             generator& random) const {
    if (samples != std::ssize(*totals_)) {
      detail::fail("there are ", totals_->size(), " weights for ", samples,
                   " samples: give one for each");
    }
    struct lottery {
      std::shared_ptr<const std::vector<double>> totals;
      std::int64_t count;
      generator tickets;
      [[nodiscard]] std::int64_t size() const noexcept { return count; }
      std::int64_t operator[](std::int64_t position) const {
        return std::ranges::upper_bound(*totals, tickets.fork(position).uniform()) -
               totals->begin();
      }
    };
    return lottery{.totals = totals_, .count = draws_, .tickets = generator(random())};
  }

 private:
  /// Running totals that end at exactly 1.
  DROVER_RUNTIME static std::vector<double> running_shares(const tensor_ref& weights);

  std::shared_ptr<const std::vector<double>> totals_;
  std::int64_t draws_;
};

static_assert(sample_order<weighted>);

}  // namespace drover

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/prefetch/impl/orders.ipp>
#endif
