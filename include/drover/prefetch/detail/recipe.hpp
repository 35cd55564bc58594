#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include <drover/arena/tensor_ref.hpp>
#include <drover/generator.hpp>
#include <drover/os/error.hpp>
#include <drover/os/linkage.hpp>
#include <drover/prefetch/batch.hpp>
#include <drover/prefetch/field.hpp>
#include <drover/prefetch/orders.hpp>
#include <drover/prefetch/queue_types.hpp>
#include <drover/prefetch/source.hpp>
#include <drover/prefetch/transforms.hpp>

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

  DROVER_RUNTIME recipe(any_source source, const queue_options& options);
  DROVER_RUNTIME recipe(recipe&& other) noexcept;
  recipe& operator=(recipe&&) = delete;
  DROVER_RUNTIME ~recipe();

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
  [[nodiscard]] any_source source() const { return {samples_, source_fields_, open_}; }
  /// The fields as the last transform leaves them.
  [[nodiscard]] const std::vector<field>& fields() const noexcept { return fields_; }

  [[nodiscard]] DROVER_RUNTIME epoch_plan plan(std::int64_t epoch) const;

  [[nodiscard]] DROVER_RUNTIME std::vector<std::int64_t> samples_of(const epoch_plan& plan,
                                                                    std::int64_t index) const;

  /// Puts a batch in `slot`. Throws what the source, the order or a transform throws.
  [[nodiscard]] DROVER_RUNTIME host_batch make(const epoch_plan& plan, std::int64_t index,
                                               const std::shared_ptr<std::byte>& slot,
                                               reader& read) const;

  [[nodiscard]] DROVER_RUNTIME host_batch make_afresh(const epoch_plan& plan, std::int64_t index,
                                                      const std::shared_ptr<std::byte>& slot,
                                                      reader& read) const;

 private:
  template <class Order>
  void use_order(Order order) {
    arrange_ = [shared = std::make_shared<const Order>(std::move(order)), samples = samples_,
                seed = options_.seed](std::int64_t epoch) {
      return arrangement(*shared, samples, seed, epoch);
    };
  }

  /// Transforms work in place, so a field needs the room of its largest stage.
  DROVER_RUNTIME void make_room();

  /// Makes each view that a stage left contiguous in its own field's room. One may point into
  /// another's, so all are read before any is written.
  DROVER_RUNTIME void settle(std::span<mutable_tensor_ref> views, std::int64_t rows,
                             const epoch_plan& plan, std::byte* slot) const;

  DROVER_RUNTIME void check_fits(const mutable_tensor_ref& view, std::size_t f,
                                 std::int64_t rows) const;

  queue_options options_;
  std::int64_t samples_;
  std::vector<field> source_fields_;
  std::vector<field> fields_;
  std::vector<std::int64_t> sample_bytes_;
  std::function<reader()> open_;
  std::function<arrangement(std::int64_t epoch)> arrange_;
  std::vector<std::function<void(field_refs, generator&)>> transforms_;
  std::unique_ptr<batch_cache> cache_;
};

/// How many samples stay in a core's cache, even as float64.
inline std::int64_t cached_batch_size(const any_source& source) {
  std::size_t bytes = 1;
  for (const field& each : source.fields) bytes += dense_bytes(dtype::float64, each.sample_shape);
  return static_cast<std::int64_t>(((128U << 10U) / bytes) + 1);
}

/// Shows `visit` each batch of the first epoch, on this thread.
DROVER_RUNTIME void read_through(const recipe& steps,
                                 const std::function<void(const host_batch&)>& visit);

}  // namespace drover::detail

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/prefetch/detail/impl/recipe.ipp>
#endif
