#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include <drover/os/mapping.hpp>
#include <drover/prefetch/detail/cell_cache.hpp>
#include <drover/prefetch/detail/hash.hpp>
#include <drover/prefetch/detail/recipe.hpp>

// A batch as a record of a `cell_cache`: a heading for each field, then the image of its slot.
namespace drover::detail {

struct field_heading {
  std::uint64_t samples = 0;  ///< a hash of which they are
  std::uint32_t type = 0;
  std::uint32_t rank = 0;
  std::array<std::int64_t, 14> sizes{};
};

inline std::size_t headings_bytes(const epoch_plan& plan) noexcept {
  return (plan.offsets.size() - 1) * sizeof(field_heading);
}

/// The most cells that a batch of this epoch takes.
inline std::size_t cells_per_batch(const epoch_plan& plan) noexcept {
  return round_up(headings_bytes(plan) + plan.offsets.back(), cell_cache::cell_bytes) /
         cell_cache::cell_bytes;
}

/// A slot has room after each field to round it up to whole words.
inline cell_cache::piece field_piece(const epoch_plan& plan, std::size_t f, std::byte* slot,
                                     std::size_t bytes) noexcept {
  return {.offset = headings_bytes(plan) + plan.offsets[f],
          .bytes = {slot + plan.offsets[f], round_up(bytes, sizeof(std::uint64_t))}};
}

/// Offers the batch in `slot` to the cache. One with too many dimensions is left out.
inline void store_batch(const cell_cache& cache, cell_cache::address at, const epoch_plan& plan,
                        const host_batch& batch, std::byte* slot) {
  std::vector<field_heading> headings(batch.fields.size());
  std::vector<cell_cache::piece> pieces{{0, std::as_writable_bytes(std::span(headings))}};
  const std::uint64_t samples = hash_of(std::span(*batch.samples));
  for (std::size_t f = 0; f != headings.size(); ++f) {
    const batch_tensor& values = batch.fields[f];
    if (values.rank() > headings[f].sizes.size()) return;
    headings[f] = {.samples = samples,
                   .type = static_cast<std::uint32_t>(values.dtype()),
                   .rank = static_cast<std::uint32_t>(values.rank())};
    std::ranges::copy(values.shape(), headings[f].sizes.begin());
    pieces.push_back(field_piece(plan, f, slot, values.nbytes()));
  }
  cache.write(at, pieces);
}

/// Copies the batch of these samples into `slot`, if the cache has all of it.
inline std::optional<host_batch> load_batch(const cell_cache& cache, cell_cache::address at,
                                            const epoch_plan& plan,
                                            std::vector<std::int64_t> samples,
                                            const std::shared_ptr<std::byte>& slot) {
  std::vector<field_heading> headings(plan.offsets.size() - 1);
  std::uint64_t edition = 0;
  if (!cache.read(at, {0, std::as_writable_bytes(std::span(headings))}, edition) ||
      headings.front().samples != hash_of(std::span(samples))) {
    return std::nullopt;
  }
  host_batch batch{
      .fields = {},
      .samples = std::make_shared<const std::vector<std::int64_t>>(std::move(samples))};
  for (std::size_t f = 0; f != headings.size(); ++f) {
    const auto type = static_cast<dtype>(headings[f].type);
    const std::span sizes = std::span(headings[f].sizes).first(headings[f].rank);
    const std::size_t bytes = dense_bytes(type, sizes);
    if (bytes > plan.offsets[f + 1] - plan.offsets[f] ||
        !cache.read(at, field_piece(plan, f, slot.get(), bytes), edition)) {
      return std::nullopt;
    }
    batch.fields.push_back(tensor_access::make<batch_tensor>(
        slot, slot.get() + plan.offsets[f], dense_layout(type, {sizes.begin(), sizes.end()})));
  }
  return batch;
}

}  // namespace drover::detail
