#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include <drover/arena/tensor_ref.hpp>
#include <drover/io/dtype.hpp>
#include <drover/io/shape.hpp>
#include <drover/os/error.hpp>
#include <drover/prefetch/concatenated.hpp>
#include <drover/prefetch/detail/copiers.hpp>
#include <drover/prefetch/source.hpp>

namespace drover::detail {

void concatenation::append(std::int64_t samples, std::span<const column> columns) {
  const std::size_t part = starts_.size() - 1;
  if (part == 0 || (size() == 0 && samples > 0)) columns_.assign(columns.begin(), columns.end());
  if (samples > 0) admit(part, columns);
  std::int64_t end = 0;
  if (__builtin_add_overflow(size(), samples, &end)) {
    fail("cannot concatenate part ", part, ": there would be over 2^63 - 1 samples");
  }
  starts_.push_back(end);
}

void concatenation::admit(std::size_t part, std::span<const column> columns) {
  for (std::size_t f = 0; f != columns.size(); ++f) {
    field& all = columns_[f].layout;
    field added = columns[f].layout;
    if (columns[f].padding != columns_[f].padding && added.type == all.type) {
      fail("cannot concatenate part ", part, ": it pads field ", f,
           " differently from the parts before it. Give them all the same padding_options");
    }
    if (!columns[f].padding.empty() && !columns_[f].padding.empty()) {
      all.sample_shape[0] = std::max(all.sample_shape[0], added.sample_shape[0]);
      added.sample_shape[0] = all.sample_shape[0];
    }
    if (added.type != all.type || added.sample_shape != all.sample_shape) {
      fail("cannot concatenate part ", part, ": its field ", f, " is ", to_string(added.type), ' ',
           shape_text(added.sample_shape), ", but that of the parts before it is ",
           to_string(all.type), ' ', shape_text(all.sample_shape), ". Convert it to match");
    }
    all.on_host = all.on_host || added.on_host;
  }
}

/// Whether `filled` is still the `rows` rows of `batch` that start at `first`.
inline bool is_unchanged(const mutable_tensor_ref& filled, const mutable_tensor_ref& batch,
                         const std::byte* first, std::int64_t rows) {
  return filled.data() == first && filled.dtype() == batch.dtype() && filled.is_contiguous() &&
         filled.rank() == batch.rank() && filled.shape()[0] == rows &&
         std::equal(batch.shape().begin() + 1, batch.shape().end(), filled.shape().begin() + 1);
}

void concatenation::fill(std::span<const std::int64_t> samples, field_refs out, generator& random,
                         const part_reader& read) const {
  std::vector<std::int64_t> own;
  std::vector<mutable_tensor_ref> rows(out.size());
  std::vector<std::byte*> firsts(out.size());
  std::vector<std::vector<padded_run>> runs(out.size());
  for (std::size_t done = 0; done != samples.size(); done += own.size()) {
    const auto next = std::ranges::upper_bound(starts_, samples[done]);
    const auto part = static_cast<std::size_t>(next - starts_.begin() - 1);
    own.clear();
    for (const std::int64_t sample : samples.subspan(done)) {
      if (sample < starts_[part] || sample >= *next) break;
      own.push_back(sample - starts_[part]);
    }

    const auto begin = static_cast<std::int64_t>(done);
    const std::int64_t end = begin + std::ssize(own);
    for (std::size_t f = 0; f != out.size(); ++f) {
      rows[f] = out[f].slice(0, begin, end);
      firsts[f] = rows[f].data();
    }
    try {
      generator forked = random.fork(begin);
      read(part, own, rows, forked);
    } catch (const sample_error& e) {
      throw sample_error(samples.subspan(done, own.size()),
                         concat("in part ", part, ", ", e.what()));
    }
    for (std::size_t f = 0; f != out.size(); ++f) {
      if (!columns_[f].padding.empty()) {
        runs[f].push_back({.begin = begin, .end = end, .length = rows[f].size(1)});
      } else if (!is_unchanged(rows[f], out[f], firsts[f], end - begin)) {
        fail("part ", part, " replaced its view of field ", f,
             ". A source that is concatenated must fill the whole shape that its fields() gives");
      }
    }
  }
  for (std::size_t f = 0; f != out.size(); ++f) {
    if (!runs[f].empty()) even_out(out[f], runs[f], columns_[f].padding);
  }
}

void concatenation::even_out(mutable_tensor_ref& batch, std::span<const padded_run> runs,
                             std::span<const std::byte> padding) {
  shape sizes = batch.shape();
  const auto step =
      static_cast<std::int64_t>(dense_bytes(batch.dtype(), std::span(sizes).subspan(2)));
  const std::int64_t room = sizes[1] * step;
  sizes[1] = std::ranges::max(runs, {}, &padded_run::length).length;
  const std::int64_t width = sizes[1] * step;
  batch = {batch.data(), batch.dtype(), sizes};
  if (width == 0) return;
  // A run lies packed at the start of its rows' room. It moves down to its place, and then spreads
  // from its last row, so that nothing is overwritten before it has moved.
  for (const padded_run& run : runs) {
    std::byte* const first = batch.data() + (run.begin * width);
    const std::int64_t used = run.length * step;
    std::memmove(first, batch.data() + (run.begin * room),
                 static_cast<std::size_t>((run.end - run.begin) * used));
    for (std::int64_t row = run.end - run.begin; row-- > 0;) {
      std::byte* const to = first + (row * width);
      std::memmove(to, first + (row * used), static_cast<std::size_t>(used));
      fill_with(padding, {to + used, to + width});
    }
  }
}

}  // namespace drover::detail
