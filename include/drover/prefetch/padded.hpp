#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include <drover/arena/ragged_tensor.hpp>
#include <drover/os/linkage.hpp>
#include <drover/prefetch/detail/gather.hpp>
#include <drover/prefetch/field.hpp>

namespace drover {

namespace detail {
class column_set;
}

/// How `padded` makes the rows of a batch equally long.
struct padding_options {
  /// What fills each row beyond its length.
  double value = 0;
  /// Pads every batch to this length and cuts longer rows. Unset, a batch is as long as its
  /// longest row.
  std::optional<std::int64_t> length{};
  /// Keeps the lengths in host memory when the batch goes to a device. Packing sequences for a
  /// recurrent network needs them there.
  bool lengths_on_host = true;
};

/// A ragged tensor with its padding, as an argument of `rows`. It gives two fields: the rows,
/// [batch, length, ...], and their lengths, int64 [batch]. Bad options throw `error`.
class padded {
 public:
  /// Shares the tensor's memory, and pads only when a batch is made.
  DROVER_RUNTIME explicit padded(ragged_tensor tensor, padding_options options = {});

 private:
  friend detail::column_set;

  [[nodiscard]] std::int64_t rows() const noexcept { return rows_.size(); }

  DROVER_RUNTIME void describe(std::span<field> fields) const;

  DROVER_RUNTIME void copy(std::span<const std::int64_t> samples, field_refs out) const;

  ragged_tensor rows_;
  detail::row_gather steps_;
  padding_options options_;
  std::vector<std::byte> filler_;  // one element
};

}  // namespace drover

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/prefetch/impl/padded.ipp>
#endif
