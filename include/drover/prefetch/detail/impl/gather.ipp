#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <ranges>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include <drover/arena/tensor_ref.hpp>
#include <drover/io/shape.hpp>
#include <drover/os/error.hpp>
#include <drover/prefetch/detail/copiers.hpp>
#include <drover/prefetch/detail/gather.hpp>

namespace drover::detail {

template <std::size_t Bytes>
using fixed_size = std::integral_constant<std::size_t, Bytes>;

/// A size known at compile time turns the call to memcpy into one move.
template <class Rows>
void row_gather::copy_each(const Rows& rows, std::byte* out) const noexcept {
  /// A batch this large has left the cache before the loop reads it.
  constexpr std::size_t beyond_cache = std::size_t{16} << 20U;
  constexpr std::size_t long_run = 2048;
  constexpr plain_copier plain;
  switch (run_bytes_) {
    case 0:
      break;
    case 1:
      copy_runs(rows, out, fixed_size<1>{}, plain);
      break;
    case 4:
      copy_runs(rows, out, fixed_size<4>{}, plain);
      break;
    case 8:
      copy_runs(rows, out, fixed_size<8>{}, plain);
      break;
    default:
      if (run_bytes_ >= long_run &&
          static_cast<std::size_t>(rows.end() - rows.begin()) * row_bytes() >= beyond_cache) {
        copy_runs(rows, out, run_bytes_, stream_copier{});
      } else {
        copy_runs(rows, out, run_bytes_, plain);
      }
  }
}

template <class Rows, class Size, class Copier>
void row_gather::copy_runs(const Rows& rows, std::byte* out, Size bytes,
                           const Copier& copier) const noexcept {
  // The hardware cannot guess where a shuffled row starts, but follows it once shown.
  constexpr std::ptrdiff_t rows_ahead = 2;
  constexpr std::size_t cache_line = 64;
  const std::size_t hinted = std::min<std::size_t>(bytes, 4 * cache_line);
  const std::span runs = runs_;
  const std::byte* const first = first_;
  const std::int64_t step = step_;
  for (auto row = rows.begin(); row != rows.end(); ++row) {
    if (rows.end() - row > rows_ahead) {
      const std::byte* const later = first + (row[rows_ahead] * step);
      for (std::size_t at = 0; at < hinted; at += cache_line) __builtin_prefetch(later + at);
    }
    const std::byte* const from = first + (*row * step);
    for (const std::ptrdiff_t run : runs) {
      copier(out, from + run, bytes);
      out += bytes;
    }
  }
}

inline tensor_ref rows_of_series(const tensor_ref& series, const sliding& slide) {
  const tensor_ref all = series.slice(0, slide.first, series.size(0));
  shape sizes = all.shape();
  std::vector<std::int64_t> strides = all.strides();
  if (slide.length) {
    sizes.insert(sizes.begin() + 1, *slide.length);
    strides.insert(strides.begin() + 1, all.strides()[0]);
  }
  sizes[0] = slide.count;
  if (slide.count > 1) strides[0] *= slide.stride;
  return {all.data(), all.dtype(), std::move(sizes), std::move(strides)};
}

row_gather::row_gather(held_tensor tensor, std::optional<sliding> slide)
    : whole_(std::move(tensor)), slide_(slide) {
  const tensor_ref all = slide ? rows_of_series(whole_.view, *slide) : whole_.view;
  if (all.rank() == 0) fail("a scalar has no rows: give a tensor with one row for each sample");
  rows_ = all.size(0);
  row_ = {.type = all.dtype(), .sample_shape = {all.shape().begin() + 1, all.shape().end()}};
  first_ = all.data();
  step_ = all.strides()[0] * static_cast<std::int64_t>(size_of(all.dtype()));
  row_bytes_ = dense_bytes(row_.type, row_.sample_shape);
  if (rows_ == 0) return;
  for_each_run(all[0], [&](const std::byte* run, std::size_t bytes) {
    runs_.push_back(run - first_);
    run_bytes_ = bytes;
  });
}

void row_gather::copy(std::span<const std::int64_t> rows, std::byte* out) const noexcept {
  copy_each(rows, out);
}

void row_gather::copy(std::int64_t begin, std::int64_t end, std::byte* out) const noexcept {
  if (begin == end) return;
  if (runs_.size() == 1 && std::cmp_equal(step_, run_bytes_)) {
    std::memcpy(out, first_ + (begin * step_), static_cast<std::size_t>((end - begin) * step_));
  } else {
    copy_each(std::views::iota(begin, end), out);
  }
}

}  // namespace drover::detail
