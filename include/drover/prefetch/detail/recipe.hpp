#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include <drover/arena/detail/layout.hpp>
#include <drover/arena/tensor_ref.hpp>
#include <drover/io/shape.hpp>
#include <drover/os/error.hpp>
#include <drover/os/mapping.hpp>
#include <drover/prefetch/batch_tensor.hpp>
#include <drover/prefetch/field.hpp>
#include <drover/prefetch/generator.hpp>
#include <drover/prefetch/order.hpp>
#include <drover/prefetch/queue_options.hpp>
#include <drover/prefetch/source.hpp>
#include <drover/prefetch/transform.hpp>

namespace drover::detail {

/// What one epoch consists of.
struct epoch_plan {
  std::int64_t epoch = 0;
  arrangement order;
  std::int64_t batches = 0;
  /// Where each field starts in a slot, then the slot's size.
  std::vector<std::size_t> offsets;
};

struct host_batch {
  std::vector<batch_tensor> fields;
  std::shared_ptr<const std::vector<std::int64_t>> samples;
};

class recipe;

/// The source with one thread's state. It starts empty, and the recipe sets it up.
using source_reader = std::function<void(std::span<const std::int64_t>, field_refs, generator&)>;

/// Stands between a queue and its recipe, and may have a batch already. Thread-safe.
class batch_cache {
 public:
  batch_cache() = default;
  batch_cache(const batch_cache&) = delete;
  batch_cache& operator=(const batch_cache&) = delete;
  virtual ~batch_cache() = default;

  /// Gives what `steps.make_afresh` would.
  virtual host_batch get(const recipe& steps, const epoch_plan& plan, std::int64_t index,
                         const std::shared_ptr<std::byte>& slot, source_reader& read) = 0;
};

/// A source, an order and transforms with their types erased: the function from a seed, an epoch
/// and an index to a batch. Once it is put together, any number of threads may use it.
class recipe {
 public:
  using reader = source_reader;

  template <sample_source Source>
  recipe(Source source, const queue_options& options)
      : options_(options), samples_(size_of_source(source)), selection_(selection_of(source)) {
    if (options.batch_size < 1) fail("batch_size must be 1 or more, not ", options.batch_size);
    const auto fields = source.fields();
    fields_ = source_fields_ = std::vector<field>(fields.begin(), fields.end());
    sample_bytes_.resize(fields_.size());
    make_room();
    open_ = [shared = std::make_shared<const Source>(std::move(source))]() -> reader {
      struct holder {  // lets the state be of a type that cannot move
        explicit holder(const Source& from) : state(make_thread_state(from)) {}
        thread_state_of<Source> state;
      };
      return [shared, own = std::make_shared<holder>(*shared)](
                 std::span<const std::int64_t> samples, field_refs out, generator& random) {
        fill_from(*shared, samples, out, random, own->state);
      };
    };
    options.shuffle ? use_order(shuffled{}) : use_order(sequential{});
  }

  template <sample_order Order>
  void add(Order order) {
    if (options_.shuffle) {
      fail("a queue was given both `.shuffle = true` and an order: leave out the option, and use ",
           "`shuffled{}` within the order");
    }
    use_order(std::move(order));
  }

  template <batch_transform Transform>
  void add(Transform transform) {
    if constexpr (requires { transform.describe(std::span(fields_)); }) {
      transform.describe(std::span(fields_));
      make_room();
    }
    transforms_.emplace_back(
        [shared = std::make_shared<const Transform>(std::move(transform))](
            field_refs batch, generator& random) { (*shared)(batch, random); });
  }

  void use_cache(std::unique_ptr<batch_cache> cache) noexcept { cache_ = std::move(cache); }

  [[nodiscard]] const queue_options& options() const noexcept { return options_; }
  [[nodiscard]] std::uint64_t selection() const noexcept { return selection_; }
  /// The fields as the last transform leaves them.
  [[nodiscard]] const std::vector<field>& fields() const noexcept { return fields_; }

  [[nodiscard]] epoch_plan plan(std::int64_t epoch) const {
    constexpr std::size_t alignment = 256;
    if (epoch < 0) fail("there is no epoch ", epoch, ": epochs count from 0");
    epoch_plan result{.epoch = epoch, .order = arrange_(epoch), .batches = 0, .offsets = {0}};
    const std::int64_t size = result.order.size();
    const bool short_last = size % options_.batch_size != 0 && !options_.drop_last;
    result.batches = (size / options_.batch_size) + (short_last ? 1 : 0);
    for (const std::int64_t bytes : sample_bytes_) {
      const shape room{std::min(size, options_.batch_size), bytes};
      result.offsets.push_back(result.offsets.back() +
                               round_up(dense_bytes(dtype::uint8, room), alignment));
    }
    return result;
  }

  [[nodiscard]] std::vector<std::int64_t> samples_of(const epoch_plan& plan,
                                                     std::int64_t index) const {
    const std::int64_t first = index * options_.batch_size;
    return plan.order.read(first, std::min(options_.batch_size, plan.order.size() - first));
  }

  /// Puts a batch in `slot`. Throws what the source, the order or a transform throws.
  [[nodiscard]] host_batch make(const epoch_plan& plan, std::int64_t index,
                                const std::shared_ptr<std::byte>& slot, reader& read) const {
    return cache_ ? cache_->get(*this, plan, index, slot, read)
                  : make_afresh(plan, index, slot, read);
  }

  [[nodiscard]] host_batch make_afresh(const epoch_plan& plan, std::int64_t index,
                                       const std::shared_ptr<std::byte>& slot, reader& read) const {
    auto samples = std::make_shared<const std::vector<std::int64_t>>(samples_of(plan, index));
    const std::int64_t rows = std::ssize(*samples);

    std::vector<mutable_tensor_ref> views;
    views.reserve(fields_.size());
    for (std::size_t f = 0; f != fields_.size(); ++f) {
      shape sizes = source_fields_[f].sample_shape;
      sizes.insert(sizes.begin(), rows);
      views.emplace_back(slot.get() + plan.offsets[f], source_fields_[f].type, std::move(sizes));
    }
    // The first sample is part of the key so that shards with one seed do not share their noise.
    const generator key =
        generator(options_.seed).fork(plan.epoch).fork(index).fork(samples->front());
    if (!read) read = open_();
    for (std::size_t stage = 0; stage <= transforms_.size(); ++stage) {
      generator random = key.fork(static_cast<std::int64_t>(stage));
      stage == 0 ? read(*samples, views, random) : transforms_[stage - 1](views, random);
      settle(views, rows, plan, slot.get());
    }

    host_batch result{.fields = {}, .samples = std::move(samples)};
    result.fields.reserve(views.size());
    for (const mutable_tensor_ref& view : views) {
      result.fields.push_back(tensor_access::make<batch_tensor>(
          slot, view.data(), dense_layout(view.dtype(), view.shape())));
    }
    return result;
  }

 private:
  template <class Order>
  void use_order(Order order) {
    arrange_ = [shared = std::make_shared<const Order>(std::move(order)), samples = samples_,
                seed = options_.seed](std::int64_t epoch) {
      return arrangement(*shared, samples, seed, epoch);
    };
  }

  /// Transforms work in place, so a field needs the room of its largest stage.
  void make_room() {
    for (std::size_t f = 0; f != fields_.size(); ++f) {
      const std::size_t bytes = dense_bytes(fields_[f].type, fields_[f].sample_shape);
      sample_bytes_[f] = std::max(sample_bytes_[f], static_cast<std::int64_t>(bytes));
    }
  }

  /// Makes each view that a stage left contiguous in its own field's room. One may point into
  /// another's, so all are read before any is written.
  void settle(std::span<mutable_tensor_ref> views, std::int64_t rows, const epoch_plan& plan,
              std::byte* slot) const {
    std::vector<std::pair<std::byte*, std::vector<std::byte>>> moves;
    for (std::size_t f = 0; f != views.size(); ++f) {
      mutable_tensor_ref& view = views[f];
      std::byte* const home = slot + plan.offsets[f];
      check_fits(view, f, rows);
      if (view.data() == home && view.is_contiguous()) continue;
      copy_dense(view, moves.emplace_back(home, view.nbytes()).second.data());
      view = {home, view.dtype(), view.shape()};
    }
    for (const auto& [home, dense] : moves) std::ranges::copy(dense, home);
  }

  void check_fits(const mutable_tensor_ref& view, std::size_t f, std::int64_t rows) const {
    if (view.rank() == 0 || view.size(0) != rows) {
      fail("field ", f, " of a batch of ", rows, " samples was given the shape ",
           shape_text(view.shape()), ": keep the first dimension as it is");
    }
    if (std::cmp_greater(view.nbytes(), rows * sample_bytes_[f])) {
      fail("field ", f, " grew to ", to_string(view.dtype()), ' ', shape_text(view.shape()),
           ", beyond its room: declare its largest size in fields() or describe()");
    }
  }

  queue_options options_;
  std::int64_t samples_;
  std::uint64_t selection_;  // which samples of a larger source these are
  std::vector<field> source_fields_;
  std::vector<field> fields_;
  std::vector<std::int64_t> sample_bytes_;
  std::function<reader()> open_;
  std::function<arrangement(std::int64_t epoch)> arrange_;
  std::vector<std::function<void(field_refs, generator&)>> transforms_;
  std::unique_ptr<batch_cache> cache_;
};

}  // namespace drover::detail
