#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include <drover/arena/tensor_ref.hpp>
#include <drover/generator.hpp>
#include <drover/os/linkage.hpp>
#include <drover/prefetch/field.hpp>

namespace drover::detail {

/// All of `concatenated` that does not depend on its parts' type: which part has a sample, and how
/// their pieces make one batch.
class concatenation {
 public:
  struct column {
    field layout;
    /// As `padding_of` gives it.
    std::vector<std::byte> padding;
  };

  /// Has a part, given by number, fill some rows with samples that it numbers from 0.
  using part_reader =
      std::function<void(std::size_t, std::span<const std::int64_t>, field_refs, generator&)>;

  /// Adds a part at the end. Throws `error` if it has samples whose columns differ from the rest.
  DROVER_RUNTIME void append(std::int64_t samples, std::span<const column> columns);

  [[nodiscard]] std::int64_t size() const noexcept { return starts_.back(); }
  [[nodiscard]] const std::vector<column>& columns() const noexcept { return columns_; }

  DROVER_RUNTIME void fill(std::span<const std::int64_t> samples, field_refs out, generator& random,
                           const part_reader& read) const;

 private:
  /// Neighbouring rows of a batch that one part filled, each padded to `length`.
  struct padded_run {
    std::int64_t begin = 0;
    std::int64_t end = 0;
    std::int64_t length = 0;
  };

  /// Checks a part's columns, and makes room for its longest row.
  DROVER_RUNTIME void admit(std::size_t part, std::span<const column> columns);

  /// Pads every run to the length of the longest, and makes `batch` a view of the result.
  DROVER_RUNTIME static void even_out(mutable_tensor_ref& batch, std::span<const padded_run> runs,
                                      std::span<const std::byte> padding);

  std::vector<std::int64_t> starts_{0};  // of each part, and then the end
  std::vector<column> columns_;
};

}  // namespace drover::detail

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/prefetch/detail/impl/concatenation.ipp>
#endif
