#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <drover/arena/arena.hpp>
#include <drover/prefetch.hpp>

namespace helpers {

using indices = std::vector<std::int64_t>;

/// `first`, `first + 1`, ... before `end`.
inline indices count_up(std::int64_t first, std::int64_t end) {
  indices values(static_cast<std::size_t>(end - first));
  std::iota(values.begin(), values.end(), first);
  return values;
}

/// A tensor whose elements count from 0.
template <class T>
drover::shared_tensor counting(drover::shape sizes) {
  const drover::writable_tensor tensor = drover::arena().allocate<T>(std::move(sizes));
  const auto values = tensor.values<T>();
  std::iota(values.begin(), values.end(), T{});
  return tensor.freeze();
}

template <class T>
std::vector<T> elements(const drover::tensor_ref& tensor) {
  const auto values = tensor.values<T>();
  return {values.begin(), values.end()};
}

inline std::string bytes_of(const drover::tensor_ref& tensor) {
  return {reinterpret_cast<const char*>(tensor.data()), tensor.nbytes()};
}

/// The bytes of each batch.
template <std::size_t Fields>
std::vector<std::string> contents(drover::batch_range<drover::batch<Fields>> batches) {
  std::vector<std::string> all;
  for (const auto& batch : batches) {
    std::string& bytes = all.emplace_back();
    for (std::size_t f = 0; f != Fields; ++f) bytes += bytes_of(batch[f]);
  }
  return all;
}

/// One field of every batch, end to end.
template <class T, class Range>
std::vector<T> column(Range batches, std::size_t field = 0) {
  std::vector<T> all;
  for (const auto& batch : batches) {
    for (const T value : elements<T>(batch[field])) all.push_back(value);
  }
  return all;
}

/// The whole of a source as one batch.
template <class Source, class... Transforms>
auto whole(Source source, Transforms... transforms) {
  drover::prefetch_queue queue{
      std::move(source), {.batch_size = 1 << 30, .threads = 0}, std::move(transforms)...};
  auto batches = queue.epoch(0);
  auto batch = *batches.begin();
  return batch;
}

/// Sample `i` is the number `i`. Reading it calls `before(i)`.
struct numbers {
  std::int64_t count = 0;
  std::function<void(std::int64_t)> before = [](std::int64_t /*index*/) {};

  [[nodiscard]] std::int64_t size() const { return count; }
  static std::array<drover::field, 1> fields() { return {{{.type = drover::dtype::int64}}}; }
  void fill_sample(std::int64_t index, drover::field_refs out,
                   drover::generator& /*random*/) const {
    before(index);
    out[0].values<std::int64_t>()[0] = index;
  }
};

}  // namespace helpers
