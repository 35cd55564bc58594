#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <typeinfo>
#include <utility>

#include <drover/prefetch/batch.hpp>
#include <drover/prefetch/batch_range.hpp>
#include <drover/prefetch/concatenated.hpp>
#include <drover/prefetch/detail/feed_client.hpp>
#include <drover/prefetch/detail/hash.hpp>
#include <drover/prefetch/detail/pipeline.hpp>
#include <drover/prefetch/detail/recipe.hpp>
#include <drover/prefetch/orders.hpp>
#include <drover/prefetch/queue_types.hpp>
#include <drover/prefetch/rows.hpp>
#include <drover/prefetch/shared_feed.hpp>
#include <drover/prefetch/side_by_side.hpp>
#include <drover/prefetch/source.hpp>
#include <drover/prefetch/subset.hpp>
#include <drover/prefetch/transforms.hpp>

namespace drover::detail {

/// Whether a part of a queue runs none of the user's code, which may wait for something or rely on
/// there being only one producer. Only then may the loop's thread make batches beside the
/// producers.
template <class Part>
inline constexpr bool own_part =
    std::same_as<Part, sequential> || std::same_as<Part, shuffled> ||
    std::same_as<Part, block_shuffled> || std::same_as<Part, weighted> ||
    std::same_as<Part, normalize> || std::same_as<Part, gaussian_noise> ||
    std::same_as<Part, keep_on_host>;
template <std::size_t Fields>
inline constexpr bool own_part<row_source<Fields>> = true;
template <class T>
inline constexpr bool own_part<cast<T>> = true;
template <class Source>
inline constexpr bool own_part<subset<Source>> = own_part<Source>;
template <class Source>
inline constexpr bool own_part<concatenated<Source>> = own_part<Source>;
template <class Source>
inline constexpr bool own_part<side_by_side<Source>> = own_part<Source>;
template <class Order>
inline constexpr bool own_part<sharded<Order>> = own_part<Order>;

/// Whether a part holds something that decides its batches, and that a feed cannot compare. An
/// order does not, since the feed compares each batch's samples.
template <class Part>
inline constexpr bool hides_settings = !(own_part<Part> || std::is_empty_v<Part> ||
                                         sample_order<Part> || std::same_as<Part, shared_feed>);

template <class Part>
std::string settings_of(const Part& /*part*/) {
  return {};
}
template <class T>
std::string settings_of(const cast<T>& part) {
  return concat(part.field);
}
inline std::string settings_of(const gaussian_noise& part) {
  return concat(part.field, ' ', hash_of(std::span(&part.stddev, 1)));
}
inline std::string settings_of(const normalize& part) {
  return concat(part.field, ' ', part.dim, ' ', hash_of(std::span(part.mean)), ' ',
                hash_of(std::span(part.stddev)));
}

/// It is empty unless one of the parts is a feed.
template <class Source, class... Parts>
queue_identity identity_of(const Source& source, const Parts&... parts) {
  queue_identity known;
  if constexpr ((std::same_as<Parts, shared_feed> || ...)) {
    known = {
        .settings = concat(typeid(void (*)(Source*, Parts*...)).name(), ' ', selection_of(source)),
        .can_read_source = own_part<Source>,
        .needs_label = (hides_settings<Source> || ... || hides_settings<Parts>)};
    for (std::size_t f = 0; f != field_count<Source>; ++f) {
      const std::vector<std::byte> filler = padding_of(source, f);
      known.settings += concat(',', hash_of(std::span(filler)));
    }
    ((known.settings += ',' + settings_of(parts)), ...);
  }
  return known;
}

}  // namespace drover::detail

namespace drover {
namespace detail {

struct queue_access;

template <class Part>
concept queue_part = sample_order<Part> || batch_transform<Part> || std::same_as<Part, shared_feed>;

template <std::size_t Fields>
batch<Fields> next_host_batch(cursor& pass) {
  batch_outcome outcome = pass.take();
  if (outcome.failure) std::rethrow_exception(outcome.failure);
  return batch_access::make<Fields>(std::move(outcome.batch.fields),
                                    std::move(outcome.batch.samples));
}

}  // namespace detail

/// Makes batches from a source on background threads, ahead of the loop that uses them. A batch
/// depends only on the seed, its epoch and its index.
///
/// After the options come at most one order, at most one `shared_feed`, and any number of
/// transforms, which run in turn:
///
///     prefetch_queue batches{rows(x, y), {.batch_size = 256, .shuffle = true}, cast<float>{0}};
///     for (auto [inputs, targets] : batches.epoch(0)) { ... }
///
/// It serves one loop at a time, on one thread; `position` and `stats` are for any thread. Its
/// threads start with the first loop, and are joined when it and its ranges are gone.
template <sample_source Source, detail::queue_part... Parts>
class prefetch_queue {
  static_assert((0 + ... + (sample_order<Parts> ? 1 : 0)) <= 1, "a queue takes only one order");
  static_assert((0 + ... + (std::same_as<Parts, shared_feed> ? 1 : 0)) <= 1,
                "a queue takes only one feed");

 public:
  /// What a loop over an epoch receives.
  using batch_type = batch<detail::field_count<Source>>;

  /// Throws `error` for bad options, or a transform that does not suit its field.
  explicit prefetch_queue(Source source, queue_options options = {}, Parts... parts) {
    const detail::queue_identity identity = detail::identity_of(source, parts...);
    detail::recipe steps(detail::erase_source(std::move(source)), options);
    (add(steps, std::move(parts), identity), ...);
    line_ = detail::make_pipeline(std::move(steps),
                                  (detail::own_part<Source> && ... && detail::own_part<Parts>));
  }

  prefetch_queue(prefetch_queue&&) noexcept = default;
  prefetch_queue& operator=(prefetch_queue&&) noexcept = default;
  ~prefetch_queue() = default;

  /// The batches of an epoch, from the first unless `seek` says otherwise. Epochs count from 0 and
  /// may be visited in any order. Starting the range ends any earlier one.
  [[nodiscard]] batch_range<batch_type> epoch(std::int64_t number) {
    return detail::range_access::make(std::make_unique<detail::cursor>(line_, number),
                                      detail::next_host_batch<detail::field_count<Source>>);
  }

  /// How far the loop has come, for a later `seek`. It counts the batch that the loop is working
  /// on, and none that is only prefetched.
  [[nodiscard]] queue_position position() const { return line_->position(); }

  /// Makes the next loop, if it is over `to.epoch`, skip the batches that `to` counts; after an
  /// epoch's end that is all of them. Ends a loop in progress. Throws `error` if the epoch has no
  /// such position.
  void seek(queue_position to) { line_->seek(to); }

  /// Calls `action` on the loop's thread each time that it has finished with a batch. What it
  /// throws leaves the loop. It replaces any earlier action, and may be empty.
  void between_batches(std::function<void()> action) {
    line_->between_batches() = std::move(action);
  }

  /// Counts and waiting times so far, which show whether the loop or the producers are slower.
  [[nodiscard]] queue_stats stats() const { return line_->stats(); }

 private:
  friend detail::queue_access;

  template <class Part>
  static void add(detail::recipe& steps, Part part,  // NOLINT(*-value-param): most are moved
                  const detail::queue_identity& identity) {
    if constexpr (std::same_as<Part, shared_feed>) {
      steps.use_cache(std::make_unique<detail::feed_client>(part, identity));
    } else {
      steps.add(std::move(part));
    }
  }

  std::shared_ptr<detail::pipeline> line_;
};

struct detail::queue_access {
  template <class Source, class... Parts>
  static pipeline* line_of(const prefetch_queue<Source, Parts...>& queue) noexcept {
    return queue.line_.get();
  }
};

}  // namespace drover
