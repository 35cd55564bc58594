#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <variant>
#include <vector>

#include <drover/generator.hpp>
#include <drover/os/error.hpp>
#include <drover/prefetch/detail/hash.hpp>
#include <drover/prefetch/rows.hpp>

namespace drover::detail {

column_set::column_set(std::initializer_list<column> columns)
    : columns_(std::make_shared<const std::vector<column>>(columns)) {
  for (const column& each : columns) {
    const auto* const ragged = std::get_if<padded>(&each);
    const std::int64_t count =
        ragged != nullptr ? ragged->rows() : std::get<row_gather>(each).rows();
    if (&each == columns.begin()) rows_ = count;
    if (count != rows_) {
      fail("each tensor needs one row for each sample, but the first has ", rows_,
           " rows and another has ", count);
    }
  }
}

void column_set::describe(std::span<field> fields) const {
  for (const column& each : *columns_) {
    if (const auto* const ragged = std::get_if<padded>(&each)) {
      ragged->describe(fields.first(2));
      fields = fields.subspan(2);
    } else {
      fields[0] = std::get<row_gather>(each).row();
      fields = fields.subspan(1);
    }
  }
}

std::vector<std::byte> column_set::padding(std::size_t field) const {
  std::size_t next = 0;
  for (const column& each : *columns_) {
    const auto* const ragged = std::get_if<padded>(&each);
    if (next == field && ragged != nullptr && !ragged->options_.length) return ragged->filler_;
    next += ragged != nullptr ? 2 : 1;
  }
  return {};
}

std::uint64_t column_set::digest() const {
  generator all(static_cast<std::uint64_t>(rows_));
  for (const column& each : *columns_) {
    const auto* const dense = std::get_if<row_gather>(&each);
    if (dense == nullptr || rows_ == 0 || dense->row_bytes() == 0) continue;
    std::vector<std::byte> row(dense->row_bytes());
    dense->copy(rows_ / 2, (rows_ / 2) + 1, row.data());
    all = all.fork(static_cast<std::int64_t>(hash_of(std::span(row))));
  }
  return all();
}

void column_set::copy(std::span<const std::int64_t> samples, field_refs out) const {
  for (const column& each : *columns_) {
    if (const auto* const ragged = std::get_if<padded>(&each)) {
      ragged->copy(samples, out);
      out = out.subspan(2);
    } else {
      std::get<row_gather>(each).copy(samples, out[0].data());
      out = out.subspan(1);
    }
  }
}

}  // namespace drover::detail
