#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include <drover/generator.hpp>
#include <drover/os/error.hpp>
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

/// Every sample once, in a new random order each epoch.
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

}  // namespace drover
